//! Writes to the terminal without panicking when it has gone away.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use comfy_table::{Table, presets};
use serde::Serialize;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
}

/// A line on stderr.
pub fn note(kind: &str, message: impl Display) {
    let coloured = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let (start, end) =
        if coloured { (if kind == "error" { "\x1b[1;31m" } else { "\x1b[33m" }, "\x1b[0m") } else { ("", "") };
    let _ = writeln!(io::stderr(), "{start}{kind}:{end} {message}");
}

/// A line on a terminal that is rewritten as work goes on, and erased at the end. Short work shows none.
pub struct Progress {
    next: Instant,
    shown: bool,
}

impl Default for Progress {
    fn default() -> Self {
        Self { next: Instant::now() + Duration::from_secs(1), shown: false }
    }
}

impl Progress {
    pub fn show(&mut self, state: impl Display) {
        if Instant::now() >= self.next && io::stderr().is_terminal() {
            (self.next, self.shown) = (Instant::now() + Duration::from_millis(200), true);
            let _ = write!(io::stderr(), "\r{state}\x1b[K");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}

pub fn write_file(path: &Path, contents: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let make_folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    make_folder.and_then(|()| std::fs::write(path, contents)).with_context(|| format!("can't write {}", path.display()))
}

pub fn print(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes())
}

pub fn print_as(format: Format, data: &impl Serialize, for_people: impl FnOnce() -> String) -> anyhow::Result<()> {
    let text = match format {
        Format::Table => for_people(),
        Format::Json => serde_json::to_string_pretty(data)? + "\n",
        Format::Yaml => serde_saphyr::to_string(data)?,
    };
    Ok(print(&text)?)
}

/// As one YAML stream.
pub fn print_documents(objects: impl IntoIterator<Item = serde_json::Value>) -> anyhow::Result<()> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    for (index, object) in objects.into_iter().enumerate() {
        write!(stdout, "{}{}", if index > 0 { "---\n" } else { "" }, serde_saphyr::to_string(&object)?)?;
    }
    Ok(stdout.flush()?)
}

/// Aligned columns, as kubectl prints them.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
