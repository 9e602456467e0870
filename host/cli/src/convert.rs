//! `plimsoll convert`.

use std::path::PathBuf;

use plimsoll_cluster::{Decoded, Kind, convert, manifest};

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Manifests: a file, a folder, or - for stdin. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true)]
    files: Vec<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut notices = Vec::new();
    let documents = convert::to_v1(manifest::read(&args.files)?, &mut notices)?;
    for notice in notices.iter() {
        output::note("notice", notice);
    }
    for document in &documents {
        let kind =
            Kind::of(&document.api_version, &document.kind).filter(|kind| kind.api_version().starts_with("karpenter"));
        if let Some(error) = kind.and_then(|kind| Decoded::from_json(kind, &document.json).error().map(String::from)) {
            return Err(document.error(error).into());
        }
    }
    output::print_documents(documents.iter().map(manifest::Document::value))
}
