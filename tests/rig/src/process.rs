//! A child process that ends with the test.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use std::time::Duration;

use crate::{TIMEOUT, poll};

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// `signal` is a name such as `TERM`.
    pub fn signal(&self, signal: &str) {
        let sent = Command::new("bash").args(["-c", &format!("kill -{signal} {}", self.child.id())]).status();
        assert!(sent.expect("bash").success());
    }

    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let file = File::create(log).expect("a log file");
        let child = command.stdin(Stdio::null()).stdout(file.try_clone().expect("a log file")).stderr(file).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("can't start {command:?}: {error}")), log: log.into() }
    }

    /// Its stdout is a pipe, on which it blocks once the caller has stopped reading.
    pub fn spawn_piped(command: &mut Command, log: &Path) -> (Self, ChildStdout) {
        let file = File::create(log).expect("a log file");
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(file).spawn().expect("a child process");
        let stdout = child.stdout.take().expect("its stdout");
        (Self { child, log: log.into() }, stdout)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// The first loopback address that it logs, once it has.
    pub fn address(&self) -> String {
        let find = || {
            let log = self.log();
            let rest = &log[log.find("127.0.0.1:")?..];
            Some(rest[..rest.find(|c: char| !c.is_ascii_digit() && c != '.' && c != ':')?].to_owned())
        };
        poll(TIMEOUT, find).unwrap_or_else(|| panic!("it never listened:\n{}", self.log()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- the end of {}\n{}", self.log.display(), lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

/// Its stdout or, if it fails, its stderr.
pub fn attempt(command: &mut Command, input: &str) -> Result<String, String> {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("a child process");
    child.stdin.take().expect("its stdin").write_all(input.as_bytes()).expect("its input");
    let output = child.wait_with_output().expect("its output");
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

#[track_caller]
pub fn succeed(command: &mut Command, input: &str) -> String {
    attempt(command, input).unwrap_or_else(|error| panic!("{command:?}: {error}"))
}

/// What a process has used, by the kernel's count.
pub struct Usage {
    pub resident_bytes: u64,
    /// The part of that which is the program's own code, and which the kernel can take back.
    pub file_bytes: u64,
    pub peak_bytes: u64,
    pub cpu: Duration,
}

impl Usage {
    pub fn of(process: u32) -> Self {
        let read = |file: &str| std::fs::read_to_string(format!("/proc/{process}/{file}")).expect("a running process");
        let (status, stat) = (read("status"), read("stat"));
        let bytes = |field: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(field));
            1024 * line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok()).expect("its memory")
        };
        // User and system time follow the name, in hundredths of a second.
        let ticks = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
        let ticks: u64 = ticks.map(|ticks| ticks.parse::<u64>().expect("its time")).sum();
        Self {
            resident_bytes: bytes("VmRSS:"),
            file_bytes: bytes("RssFile:"),
            peak_bytes: bytes("VmHWM:"),
            cpu: Duration::from_millis(10 * ticks),
        }
    }
}

/// The status code with which a server on loopback answers.
pub fn status(url: &str) -> String {
    succeed(
        Command::new("curl").args([
            "--silent",
            "--noproxy",
            "*",
            "--output",
            "/dev/null",
            "--write-out",
            "%{http_code}",
            url,
        ]),
        "",
    )
}

/// The body of a reply from a server on loopback. A form comes with the AWS service that it is for.
pub fn http(url: &str, form: Option<(&str, &str)>, headers: &[String]) -> String {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--show-error", "--fail-with-body", "--noproxy", "*", url]);
    curl.args(headers.iter().flat_map(|header| ["--header", header]));
    if let Some((service, form)) = form {
        // moto routes a request by the service named in its signature, and checks nothing else of it.
        let scope = format!(
            "AWS4-HMAC-SHA256 Credential=testing/20260101/us-east-1/{service}/aws4_request, SignedHeaders=host, Signature=0"
        );
        curl.args(["--header", &format!("Authorization: {scope}"), "--data", form]);
    }
    let output = curl.output().expect("curl");
    let body = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{url}: {}{body}", String::from_utf8_lossy(&output.stderr));
    body
}
