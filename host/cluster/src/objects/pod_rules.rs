//! Affinity, topology spread and tolerations as Kubernetes writes them.

use std::num::NonZeroU32;

use plimsoll_model::{
    AffinityTerm, Effect, NodeTerms, Operator, PodSelector, PodShape, Preference, Requirement, Selector, Spread, Text,
    Toleration,
};
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    node_affinity: Rules<Option<NodeSelector>, NodeTerm>,
    pod_affinity: Rules<Vec<PodTerm>, PodTerm>,
    pod_anti_affinity: Rules<Vec<PodTerm>, PodTerm>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(bound = "Required: Default + Deserialize<'de>, Preferred: Deserialize<'de>")]
struct Rules<Required, Preferred> {
    #[serde(default, rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Required,
    #[serde(default, rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<Weighted<Preferred>>,
}

impl<Required: Default, Preferred> Default for Rules<Required, Preferred> {
    fn default() -> Self {
        Self { required: Required::default(), preferred: Vec::new() }
    }
}

impl<Required, Preferred> Rules<Required, Preferred> {
    /// The order in which they are given up.
    fn lightest_first(&self) -> impl Iterator<Item = &Preferred> {
        let mut preferred: Vec<_> = self.preferred.iter().collect();
        preferred.sort_by_key(|preference| preference.weight);
        preferred.into_iter().map(|preference| &preference.term)
    }
}

#[derive(Clone, Debug, Deserialize)]
struct Weighted<T> {
    weight: i32,
    #[serde(rename = "preference", alias = "podAffinityTerm")]
    term: T,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    node_selector_terms: Vec<NodeTerm>,
}

impl NodeSelector {
    pub fn terms(&self) -> NodeTerms {
        NodeTerms(self.node_selector_terms.iter().filter_map(NodeTerm::selector).collect())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeTerm {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

impl NodeTerm {
    /// An empty term matches no node.
    fn selector(&self) -> Option<Selector> {
        let requirements: Vec<_> = self.match_expressions.iter().chain(&self.match_fields).cloned().collect();
        (!requirements.is_empty()).then_some(Selector(requirements))
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodTerm {
    topology_key: String,
    label_selector: Option<Selector>,
    #[serde(default)]
    namespaces: Vec<String>,
    namespace_selector: Option<Selector>,
    #[serde(default)]
    match_label_keys: Vec<String>,
    #[serde(default)]
    mismatch_label_keys: Vec<String>,
}

impl PodTerm {
    fn read(&self, pod: &PodShape) -> AffinityTerm {
        let labels = narrowed(self.label_selector.clone(), pod, &self.match_label_keys, Operator::In);
        let own_namespace = self.namespaces.is_empty() && self.namespace_selector.is_none();
        let pods = PodSelector {
            labels: narrowed(labels, pod, &self.mismatch_label_keys, Operator::NotIn),
            namespaces: if own_namespace { vec![pod.namespace.clone()] } else { self.namespaces.clone() },
            namespace_selector: self.namespace_selector.clone(),
        };
        AffinityTerm { pods, key: self.topology_key.clone() }
    }
}

/// Adds a requirement for the pod's own value of each key, unless the API server has already.
fn narrowed(selector: Option<Selector>, pod: &PodShape, keys: &[String], operator: Operator) -> Option<Selector> {
    let mut selector = selector?;
    for requirement in keys.iter().filter_map(|key| Some(Requirement::new(key, operator, [pod.labels.get(key)?]))) {
        if !selector.0.contains(&requirement) {
            selector.0.push(requirement);
        }
    }
    Some(selector)
}

impl Affinity {
    pub fn add_to(&self, pod: &mut PodShape) {
        pod.node_terms.extend(self.node_affinity.required.as_ref().map(NodeSelector::terms));
        pod.affinity = self.pod_affinity.required.iter().map(|term| term.read(pod)).collect();
        pod.anti_affinity = self.pod_anti_affinity.required.iter().map(|term| term.read(pod)).collect();
        let near = self.pod_affinity.lightest_first().map(|term| Preference::Affinity(term.read(pod)));
        let apart = self.pod_anti_affinity.lightest_first().map(|term| Preference::AntiAffinity(term.read(pod)));
        let nodes = self.node_affinity.lightest_first().filter_map(NodeTerm::selector);
        pod.preferences = near.chain(apart).chain(nodes.map(|term| Preference::Node(NodeTerms(vec![term])))).collect();
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpreadConstraint {
    max_skew: NonZeroU32,
    topology_key: String,
    when_unsatisfiable: WhenUnsatisfiable,
    label_selector: Option<Selector>,
    min_domains: Option<u32>,
    node_affinity_policy: Option<Inclusion>,
    node_taints_policy: Option<Inclusion>,
    #[serde(default)]
    match_label_keys: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
enum Inclusion {
    Honor,
    Ignore,
}

impl SpreadConstraint {
    pub fn has_selector(&self) -> bool {
        self.label_selector.is_some()
    }

    pub fn add_to(&self, pod: &mut PodShape) {
        // Unlike pod affinity, spread counts no pods for an empty selector.
        let labels = narrowed(self.label_selector.clone(), pod, &self.match_label_keys, Operator::In);
        let labels = labels.filter(|selector| !selector.0.is_empty());
        let spread = Spread {
            pods: PodSelector { labels, namespaces: vec![pod.namespace.clone()], namespace_selector: None },
            key: self.topology_key.clone(),
            max_skew: self.max_skew.get(),
            min_domains: self.min_domains.unwrap_or(1),
            honor_node_affinity: self.node_affinity_policy != Some(Inclusion::Ignore),
            honor_taints: self.node_taints_policy == Some(Inclusion::Honor),
        };
        match self.when_unsatisfiable {
            WhenUnsatisfiable::DoNotSchedule => pod.spread.push(spread),
            WhenUnsatisfiable::ScheduleAnyway => pod.preferences.push(Preference::Spread(spread)),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct WrittenToleration {
    key: String,
    operator: TolerationOperator,
    value: Text,
    effect: TolerationEffect,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
enum TolerationOperator {
    #[default]
    #[serde(alias = "")]
    Equal,
    Exists,
    Gt,
    Lt,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
enum TolerationEffect {
    #[default]
    #[serde(rename = "")]
    Any,
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl WrittenToleration {
    /// A numeric toleration is taken to tolerate nothing, which can only keep a pod off a node that would take it.
    pub fn read(&self) -> Option<Toleration> {
        let value = match self.operator {
            TolerationOperator::Equal => Some(self.value.0.clone()),
            TolerationOperator::Exists => None,
            TolerationOperator::Gt | TolerationOperator::Lt => return None,
        };
        let effect = match self.effect {
            TolerationEffect::Any => None,
            TolerationEffect::NoSchedule => Some(Effect::NoSchedule),
            TolerationEffect::PreferNoSchedule => Some(Effect::PreferNoSchedule),
            TolerationEffect::NoExecute => Some(Effect::NoExecute),
        };
        Some(Toleration { key: self.key.clone(), value, effect })
    }
}
