//! The `floors` setting.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::Percent;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Floor {
    minimum_available: Minimum,
    #[serde(default)]
    topology_key: Scope,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    #[default]
    Subnet,
    Zone,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Spelling")]
enum Minimum {
    Addresses(u32),
    Share(Percent),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "minimumAvailable must be a number of addresses or a percentage such as \"10%\"")]
enum Spelling {
    Number(u32),
    Text(String),
}

impl TryFrom<Spelling> for Minimum {
    type Error = String;

    fn try_from(spelling: Spelling) -> Result<Self, String> {
        let text = match spelling {
            Spelling::Number(addresses) => return Ok(Self::Addresses(addresses)),
            Spelling::Text(text) => text,
        };
        let minimum = match text.strip_suffix('%') {
            Some(number) => number.parse::<f64>().ok().and_then(|share| share.try_into().ok()).map(Self::Share),
            None => text.parse().ok().map(Self::Addresses),
        };
        minimum.ok_or_else(|| format!("minimumAvailable \"{text}\" is neither a number nor a percentage up to 100%"))
    }
}

/// The highest of the floors on a subnet or zone with this many usable addresses.
pub fn highest(floors: &[Floor], scope: Scope, usable: u64) -> u64 {
    let addresses = |floor: &Floor| match floor.minimum_available {
        Minimum::Addresses(addresses) => addresses.into(),
        Minimum::Share(share) => share.of(usable),
    };
    floors.iter().filter(|floor| floor.topology_key == scope).map(addresses).max().unwrap_or(0)
}
