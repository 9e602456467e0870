//! Finds the fields of a manifest that have no effect, and guesses what was meant.

use serde_json::Value;

use super::shapes::{Field, SHAPES, Shape};
use crate::Kind;

/// One sentence for each field that is misspelt or misplaced.
pub fn remarks(kind: Kind, object: &Value) -> Vec<String> {
    let mut strays = findings(kind, &object["spec"]).strays;
    let outer = object.as_object().into_iter().flat_map(|fields| fields.keys());
    for name in outer.filter(|name| !["apiVersion", "kind", "metadata", "spec", "status"].contains(&name.as_str())) {
        strays.extend(
            SHAPES.get(&kind).and_then(|root| place_of(name, root, "spec")).map(|place| misplaced(name, &place)),
        );
    }
    strays
}

struct Findings<'a> {
    root: &'a Shape,
    /// Kubernetes' kinds have more fields than are described, so there only a likely slip is worth a remark.
    complete: bool,
    strays: Vec<String>,
}

fn findings(kind: Kind, spec: &Value) -> Findings<'static> {
    let root = SHAPES.get(&kind).unwrap_or(&Shape::Any);
    let mut findings = Findings { root, complete: kind.api_version().starts_with("karpenter"), strays: Vec::new() };
    findings.walk(spec, root, "spec");
    findings
}

impl Findings<'_> {
    fn walk(&mut self, value: &Value, shape: &Shape, path: &str) {
        match (value, shape) {
            (Value::Array(items), Shape::List(item)) => {
                for (index, each) in items.iter().enumerate() {
                    self.walk(each, item, &format!("{path}[{index}]"));
                }
            }
            (Value::Object(written), Shape::Fields(known)) => {
                for (name, inner) in written.iter().filter(|(_, inner)| !inner.is_null()) {
                    match known.iter().find(|field| field.name == name) {
                        Some(field) if inner.is_object() || inner.is_array() => {
                            self.walk(inner, &field.shape, &format!("{path}.{name}"))
                        }
                        Some(_) => {}
                        None => self.note_stray(name, known.iter().map(|field| field.name), &format!("{path}.{name}")),
                    }
                }
            }
            _ => {}
        }
    }

    fn note_stray(&mut self, name: &str, siblings: impl Iterator<Item = &'static str>, path: &str) {
        let distance = |known: &str| strsim::damerau_levenshtein(&known.to_lowercase(), &name.to_lowercase());
        let near = siblings.filter(|known| name.len() <= known.len() + 3).map(|known| (distance(known), known)).min();
        let near =
            near.filter(|&(edits, known)| edits <= if self.complete { known.len() / 3 } else { known.len() / 6 });
        self.strays.extend(match (near, place_of(name, self.root, "spec")) {
            (Some((_, known)), _) => Some(format!("{path}: there is no such field; did you mean {known}?")),
            (None, Some(place)) => Some(misplaced(path, &place)),
            (None, None) if self.complete && name == "kubelet" => {
                Some(misplaced(path, "spec.kubelet of the EC2NodeClass"))
            }
            (None, None) => self.complete.then(|| format!("{path}: there is no such field")),
        });
    }
}

fn misplaced(path: &str, place: &str) -> String {
    format!("{path}: it has no effect here; did you mean {place}?")
}

/// The shallowest path at which a field of this name is read.
fn place_of(name: &str, shape: &Shape, path: &str) -> Option<String> {
    match shape {
        Shape::List(item) => place_of(name, item, &format!("{path}[]")),
        Shape::Fields(known) => {
            let inner = |field: &Field| match field.name == name {
                true => Some(format!("{path}.{name}")),
                false if matches!(field.shape, Shape::Fields(_) | Shape::List(_)) => {
                    place_of(name, &field.shape, &format!("{path}.{}", field.name))
                }
                false => None,
            };
            known.iter().filter_map(inner).min_by_key(|place| place.matches('.').count())
        }
        _ => None,
    }
}
