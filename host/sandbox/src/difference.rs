//! Says in one line how two answers differ.

use serde::Serialize;
use serde_json::Value;

use crate::limits;

/// The first place where `other` departs from `base`, with both values.
pub fn difference(base: &impl Serialize, other: &impl Serialize) -> String {
    let (base, other) =
        (serde_json::to_value(base).unwrap_or_default(), serde_json::to_value(other).unwrap_or_default());
    let (mut path, mut pair) = (String::new(), (&base, &other));
    // Short values are shown whole, since a ranking makes sense only in full.
    while pair.0.to_string().len().max(pair.1.to_string().len()) > 100 {
        let step = match pair {
            (Value::Array(a), Value::Array(b)) => {
                a.iter().zip(b).enumerate().find(|(_, (a, b))| a != b).map(|(index, pair)| (format!("[{index}]"), pair))
            }
            (Value::Object(a), Value::Object(b)) => {
                a.iter().find_map(|(key, a)| b.get(key).filter(|b| a != *b).map(|b| (format!(".{key}"), (a, b))))
            }
            _ => None,
        };
        let Some((segment, inner)) = step else { break };
        path += &segment;
        pair = inner;
    }
    let show = |value: &Value| limits::tidy(&value.to_string(), 150);
    let place = if path.is_empty() { path } else { format!("at {path}, ") };
    format!("{place}{} instead of {}", show(pair.1), show(pair.0))
}
