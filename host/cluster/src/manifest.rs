//! Reads manifests as kubectl does: YAML or JSON, several documents or a List, from files, folders and stdin.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

pub const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_LIST_NESTING: usize = 4;

/// Input that can't be used. The message names the file and, where there is one, the object and the field.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InputError(pub String);

impl InputError {
    fn in_file(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self(format!("{}: {cause}", path.display()))
    }
}

/// One object of any kind.
#[derive(Clone, Debug)]
pub struct Document {
    pub file: Arc<Path>,
    pub api_version: String,
    pub kind: String,
    pub json: String,
}

impl Document {
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> InputError {
        let metadata = &self.value()["metadata"];
        let name: Vec<&str> = ["namespace", "name"].iter().filter_map(|field| metadata[field].as_str()).collect();
        let name = if metadata["name"].is_string() { name.join("/") } else { "without a name".into() };
        InputError::in_file(&self.file, format_args!("{} {name}: {cause}", self.kind))
    }
}

/// `-` is stdin. A folder stands for the .yaml, .yml and .json files directly in it.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Document>, InputError> {
    let mut documents = Vec::new();
    for path in paths {
        for file in files(path).map_err(|error| InputError::in_file(path, error))? {
            let bytes = read_bytes(&file).map_err(|error| InputError::in_file(&file, error))?;
            documents.extend(parse(&file, &bytes)?);
        }
    }
    Ok(documents)
}

/// The folders within these that `read` leaves out.
pub fn subfolders(paths: &[PathBuf]) -> Vec<PathBuf> {
    let entries = paths.iter().filter_map(|path| std::fs::read_dir(path).ok()).flatten().flatten();
    let mut folders: Vec<PathBuf> =
        entries.map(|entry| entry.path()).filter(|path| files(path).is_ok() && path.is_dir()).collect();
    folders.sort();
    folders
}

fn files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = std::fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    let is_manifest =
        |extension: &std::ffi::OsStr| ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known));
    files.retain(|file| file.is_file() && file.extension().is_some_and(is_manifest));
    files.sort();
    if files.is_empty() { Err(std::io::Error::other("the folder has no .yaml, .yml or .json file")) } else { Ok(files) }
}

fn read_bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    let too_large = || std::io::Error::other(format!("it is larger than {} GiB", MAX_FILE_BYTES >> 30));
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else if path.metadata()?.len() > MAX_FILE_BYTES {
        return Err(too_large());
    } else {
        Box::new(std::fs::File::open(path)?)
    };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES { Err(too_large()) } else { Ok(bytes) }
}

/// The objects in one file's contents.
pub fn parse(path: &Path, bytes: &[u8]) -> Result<Vec<Document>, InputError> {
    let file: Arc<Path> = if path == Path::new("-") { Path::new("stdin") } else { path }.into();
    let fail = |cause: String| InputError::in_file(&file, cause);
    let text = decode(bytes).map_err(fail)?;
    let mut documents = Vec::new();
    let mut add = |number: usize, json: &str| {
        collect(&file, json, None, 0, &mut documents).map_err(|cause| fail(format!("document {}: {cause}", number + 1)))
    };
    // JSON is also YAML, but its own parser is many times faster.
    let as_json: Result<Vec<&RawValue>, _> = serde_json::Deserializer::from_str(&text).into_iter().collect();
    match as_json {
        Ok(values) => values.iter().enumerate().try_for_each(|(number, value)| add(number, value.get()))?,
        Err(json_error) => {
            let named_json = path.extension().is_some_and(|extension| extension == "json");
            let values =
                parse_yaml(&text).map_err(|error| fail(if named_json { json_error.to_string() } else { error }))?;
            values.iter().enumerate().try_for_each(|(number, value)| add(number, &value.to_string()))?;
        }
    }
    Ok(documents)
}

/// UTF-8 or, as PowerShell redirects output, UTF-16.
fn decode(bytes: &[u8]) -> Result<std::borrow::Cow<'_, str>, String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks::<2>();
        let text: Option<String> = char::decode_utf16(pairs.iter().map(|&pair| unit(pair))).map(Result::ok).collect();
        text.filter(|_| odd.is_empty()).map(Into::into).ok_or_else(|| "it is not valid UTF-16".to_owned())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] | rest @ [1..=255, 0, ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] | rest @ [0, 1..=255, ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => std::str::from_utf8(rest).map(Into::into).map_err(|error| {
            let line = rest[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count() + 1;
            format!("line {line} is not UTF-8; save the file as UTF-8")
        }),
    }
}

fn parse_yaml(text: &str) -> Result<Vec<Value>, String> {
    // These grow with the file, so a large cluster's dump is read while aliases can't blow a small file up.
    let most = text.len() + 1_000_000;
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        budget: serde_saphyr::budget! {
            max_events: 2 * most,
            max_nodes: most,
            max_documents: most,
            max_total_scalar_bytes: 16 * most,
            max_total_comment_bytes: most,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| error.to_string())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header<'a> {
    api_version: Option<String>,
    kind: Option<String>,
    #[serde(borrow)]
    items: Option<&'a RawValue>,
}

/// `listed_as` is the version and kind that a typed list, such as a PodList, implies for its items.
fn collect(
    file: &Arc<Path>,
    json: &str,
    listed_as: Option<(&str, &str)>,
    depth: usize,
    documents: &mut Vec<Document>,
) -> Result<(), String> {
    let mut add_items = |items: &str, listed_as| {
        if depth >= MAX_LIST_NESTING {
            return Err(format!("lists are nested more than {MAX_LIST_NESTING} deep"));
        }
        let items: Option<Vec<&RawValue>> = serde_json::from_str(items).map_err(|_| "items: it is not a list")?;
        items.iter().flatten().enumerate().try_for_each(|(index, item)| {
            collect(file, item.get(), listed_as, depth + 1, documents)
                .map_err(|cause| format!("items[{index}]: {cause}"))
        })
    };
    match json.trim_start().as_bytes().first() {
        _ if json == "null" || json == "{}" => return Ok(()),
        Some(b'[') => return add_items(json, None),
        Some(b'{') => {}
        _ => return Err("it is not a Kubernetes object".into()),
    }
    let header: Header =
        serde_json::from_str(json).map_err(|_| "kind and apiVersion must each be given once, as text")?;
    let api_version = header.api_version.or(listed_as.map(|(version, _)| version.into())).unwrap_or_default();
    let kind = header.kind.or(listed_as.map(|(_, kind)| kind.into())).ok_or("kind: it is missing")?;
    match kind.strip_suffix("List").zip(header.items) {
        Some((of, items)) => add_items(items.get(), (!of.is_empty()).then_some((&api_version, of))),
        None => {
            documents.push(Document { file: file.clone(), api_version, kind, json: json.into() });
            Ok(())
        }
    }
}
