//! The scheduler's default spread, and the kinds from which it takes a pod's selector.

use plimsoll_model::{DefaultSpread, Labels, PodShape, Preference, Text};
use serde::Deserialize;

use super::pod_rules::SpreadConstraint;
use super::{Meta, Parts, Read, parse};

/// A Service or a ReplicationController.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Selecting {
    #[serde(deserialize_with = "Text::map")]
    pub selector: Labels,
}

impl Read for Selecting {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        parse::<Parts<Option<Self>>>(json).map(|parts| (parts.metadata, parts.spec.unwrap_or_default()))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Configuration {
    pod_topology_spread: Plugin,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Plugin {
    default_constraints: Vec<SpreadConstraint>,
}

/// From YAML with `podTopologySpread.defaultConstraints`.
pub fn read_default_spread(text: &str) -> Result<Vec<DefaultSpread>, String> {
    let written: Option<Configuration> = serde_saphyr::from_str(text).map_err(|error| error.to_string())?;
    let mut shape = PodShape::default();
    for constraint in written.unwrap_or_default().pod_topology_spread.default_constraints {
        if constraint.has_selector() {
            return Err("a default constraint takes no labelSelector, since each pod's is worked out".into());
        }
        constraint.add_to(&mut shape);
    }
    let preferred = shape.preferences.into_iter().filter_map(|preference| match preference {
        Preference::Spread(rule) => Some(DefaultSpread { rule, is_required: false }),
        _ => None,
    });
    Ok(shape.spread.into_iter().map(|rule| DefaultSpread { rule, is_required: true }).chain(preferred).collect())
}
