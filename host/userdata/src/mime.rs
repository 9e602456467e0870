//! User data as a MIME multipart message.

use mail_parser::{MessageParser, MimeHeaders};

use crate::UserDataError;

pub const NODE_CONFIG: &str = "application/node.eks.aws";
pub const SHELL_SCRIPT: &str = "text/x-shellscript";

pub struct Part {
    pub content_type: String,
    pub body: String,
    /// As it was written. cloud-init acts on headers such as `Merge-Type`, and a body need not be text.
    source: String,
}

impl Part {
    pub fn new(content_type: &str, body: &str) -> Self {
        Self {
            content_type: content_type.into(),
            body: body.into(),
            source: format!("Content-Type: {content_type}\n\n{body}"),
        }
    }
}

/// The parts of a message, or anything else as one part whose type is told from its first line.
pub fn split(user_data: &str) -> Result<Vec<Part>, UserDataError> {
    let text = user_data.trim_start();
    let starts = |header: &str| text.get(..header.len()).is_some_and(|start| start.eq_ignore_ascii_case(header));
    if text.is_empty() {
        return Ok(Vec::new());
    }
    if !starts("MIME-Version:") && !starts("Content-Type:") {
        let content_type = match () {
            () if starts("#cloud-config") => "text/cloud-config",
            () if !starts("#!") && text.contains("node.eks.aws/") => NODE_CONFIG,
            () => SHELL_SCRIPT,
        };
        let body = if content_type == NODE_CONFIG { user_data } else { text };
        return Ok(vec![Part::new(content_type, body)]);
    }
    let message = MessageParser::default().parse(text).ok_or(UserDataError::Mime)?;
    let parts = message.parts.iter().filter(|part| !part.is_multipart()).map(|part| Part {
        content_type: part
            .content_type()
            .map_or("text/plain".into(), |kind| format!("{}/{}", kind.ctype(), kind.subtype().unwrap_or("plain"))),
        body: String::from_utf8_lossy(part.contents()).into_owned(),
        source: text.get(part.raw_header_offset() as usize..part.raw_end_offset() as usize).unwrap_or_default().into(),
    });
    let parts: Vec<Part> = parts.collect();
    match parts.iter().any(|part| part.content_type.starts_with("multipart/")) {
        true => Err(UserDataError::Mime),
        false => Ok(parts),
    }
}

pub fn join(parts: &[Part]) -> String {
    let mut boundary = String::from("plimsoll");
    while parts.iter().any(|part| part.source.contains(&format!("--{boundary}"))) {
        boundary.push('x');
    }
    let mut text = format!("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"{boundary}\"\n");
    for part in parts {
        text += &format!("\n--{boundary}\n{}", part.source);
    }
    text + &format!("\n--{boundary}--\n")
}
