//! Every field of the kinds that people write. The CRDs are generated from this, and manifests are checked against it.

mod check;
mod crds;
mod kinds;

pub use check::{ignored_fields, remarks};
pub use crds::crds;

#[derive(Clone)]
enum Shape {
    Text,
    Integer,
    Boolean,
    /// A quantity, or a count that may be a percentage.
    Amount,
    Choice(&'static [&'static str]),
    List(Box<Shape>),
    Map(Box<Shape>),
    Fields(Vec<Field>),
    /// Whoever reads it checks it.
    Any,
}

#[derive(Clone)]
struct Field {
    name: &'static str,
    shape: Shape,
    required: bool,
    /// It is valid for Karpenter, but Plimsoll doesn't act on it.
    ignored: bool,
}

/// Each entry lists names that share a shape. A name ends in `!` if it is required, and in `?` if it is ignored.
fn fields<const N: usize>(entries: [(&'static str, Shape); N]) -> Shape {
    let field = |written: &'static str, shape: &Shape| Field {
        name: written.trim_end_matches(['!', '?']),
        shape: shape.clone(),
        required: written.ends_with('!'),
        ignored: written.ends_with('?'),
    };
    Shape::Fields(
        entries.iter().flat_map(|(names, shape)| names.split_whitespace().map(|name| field(name, shape))).collect(),
    )
}

fn list(item: Shape) -> Shape {
    Shape::List(item.into())
}

fn map(value: Shape) -> Shape {
    Shape::Map(value.into())
}
