//! Label requirements, and the selectors built from them.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Labels, Text};

/// Stands for a node's name in a requirement that came from `matchFields`.
pub const NODE_NAME_FIELD: &str = "metadata.name";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Gte,
    Lte,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", from = "WrittenRequirement")]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub values: BTreeSet<String>,
    /// In a NodePool: the fewest distinct values that a launch must leave EC2 to choose from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_values: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct WrittenRequirement {
    /// A node label.
    key: String,
    /// How the label is compared with the values.
    operator: Operator,
    /// At least one for In, and one whole number for Gt, Lt, Gte and Lte.
    #[serde(default)]
    values: Vec<Text>,
    /// The fewest distinct values that a launch must leave EC2 to choose from.
    min_values: Option<u32>,
}

impl From<WrittenRequirement> for Requirement {
    fn from(WrittenRequirement { key, operator, values, min_values }: WrittenRequirement) -> Self {
        Self { key, operator, values: values.into_iter().map(|text| text.0).collect(), min_values }
    }
}

impl Requirement {
    pub fn new(key: &str, operator: Operator, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: key.into(), operator, values: values.into_iter().map(Into::into).collect(), min_values: None }
    }

    pub fn equals(key: &str, value: &str) -> Self {
        Self::new(key, Operator::In, [value])
    }

    /// Whether a label with this value, or without one, passes.
    pub fn allows(&self, value: Option<&str>) -> bool {
        let compare = |holds: fn(&i64, &i64) -> bool| {
            value
                .and_then(|value| value.parse().ok())
                .zip(self.bound())
                .is_some_and(|(value, bound)| holds(&value, &bound))
        };
        match self.operator {
            Operator::In => value.is_some_and(|value| self.values.contains(value)),
            Operator::NotIn => value.is_none_or(|value| !self.values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => compare(i64::gt),
            Operator::Lt => compare(i64::lt),
            Operator::Gte => compare(i64::ge),
            Operator::Lte => compare(i64::le),
        }
    }

    /// The API server takes a pod that compares with a word, and no node then matches.
    pub fn is_broken_comparison(&self) -> bool {
        let compares = matches!(self.operator, Operator::Gt | Operator::Lt | Operator::Gte | Operator::Lte);
        compares && (self.values.len() != 1 || self.bound().is_none())
    }

    /// The number that a comparison compares with.
    pub fn bound(&self) -> Option<i64> {
        self.values.first()?.parse().ok()
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {:?}", self.key, self.operator)?;
        let mut shown: Vec<&str> = self.values.iter().take(5).map(String::as_str).collect();
        if self.values.len() > shown.len() {
            shown.push("...");
        }
        if shown.is_empty() { Ok(()) } else { write!(formatter, " [{}]", shown.join(", ")) }
    }
}

/// Requirements that must all hold. An empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "LabelSelector")]
pub struct Selector(pub Vec<Requirement>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LabelSelector {
    #[serde(deserialize_with = "Text::map")]
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl From<LabelSelector> for Selector {
    fn from(written: LabelSelector) -> Self {
        let mut selector = Self::of_labels(&written.match_labels);
        selector.0.extend(written.match_expressions);
        selector
    }
}

impl Selector {
    pub fn of_labels(labels: &Labels) -> Self {
        Self(labels.iter().map(|(key, value)| Requirement::equals(key, value)).collect())
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.matches_with(|key| labels.get(key).map(String::as_str))
    }

    pub fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|requirement| requirement.allows(label(&requirement.key)))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.iter().map(Requirement::to_string).collect::<Vec<_>>().join(" and "))
    }
}

/// Selectors of which a node must match one. With none, no node does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeTerms(pub Vec<Selector>);

impl NodeTerms {
    pub fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().any(|term| term.matches_with(&label))
    }
}

impl fmt::Display for NodeTerms {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.0.is_empty() {
            return formatter.write_str("an empty node selector term, which matches no node");
        }
        formatter.write_str(&self.0.iter().map(Selector::to_string).collect::<Vec<_>>().join(", or "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absent_label_passes_only_the_negative_operators() {
        use Operator::*;
        let passing: Vec<_> = [In, NotIn, Exists, DoesNotExist, Gt, Lt, Gte, Lte]
            .into_iter()
            .filter(|&operator| Requirement::new("k", operator, ["4"]).allows(None))
            .collect();
        assert_eq!(passing, [NotIn, DoesNotExist]);
    }

    #[test]
    fn bounds_compare_as_numbers() {
        assert!(Requirement::new("k", Operator::Gt, ["9"]).allows(Some("10")));
        assert!(!Requirement::new("k", Operator::Lt, ["9"]).allows(Some("9")));
        assert!(Requirement::new("k", Operator::Lte, ["9"]).allows(Some("9")));
        assert!(!Requirement::new("k", Operator::Gte, ["9"]).allows(Some("ten")));
    }
}
