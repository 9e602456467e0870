//! NodePools.

use std::time::Duration;

use plimsoll_model::{
    Budget, Disruption, Labels, RemovalReason, Requirement, ResourceList, Resources, Share, Taint, names,
};
use serde::Deserialize;
use serde_json::json;

use super::pool_spec::{Template, WrittenBudget, WrittenDisruption};
use super::{Conditions, Meta, NodeSpec, Parts, Period, PoolSpec, Read, parse, short_hash};

const DEFAULT_BUDGET: Share = Share::Percent(10);

#[derive(Clone, Debug)]
pub struct NodePool {
    pub weight: u32,
    pub limits: ResourceList,
    pub labels: Labels,
    pub annotations: Labels,
    pub node: NodeSpec,
    pub disruption: Disruption,
    pub template_hash: String,
    pub replicas: Option<u32>,
    pub policies: Vec<String>,
    pub status: PoolStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PoolStatus {
    pub conditions: Conditions,
    pub resources: Resources,
    #[serde(rename = "nodeClassObservedGeneration")]
    pub class_generation: i64,
}

impl NodePool {
    /// A requirement's key that no node can have, and the label that is most like it.
    /// It may be a slip for the very one that keeps the pool off spot.
    pub fn misspelt_key(&self) -> Option<(&str, String)> {
        let keys = self.node.requirements.iter().map(|requirement| requirement.key.as_str());
        let mut reserved = keys.filter(|key| names::RESERVED_DOMAINS.iter().any(|domain| key.starts_with(domain)));
        let key = reserved.find(|key| names::reserved_labels().all(|label| label != *key))?;
        let name = |key: &str| key.split_once('/').unwrap_or_default().1.to_owned();
        Some((key, names::reserved_labels().min_by_key(|label| strsim::levenshtein(&name(label), &name(key)))?))
    }
}

impl WrittenDisruption {
    fn read(self, meta: &Meta) -> Result<Disruption, String> {
        let budget = |(index, written): (usize, WrittenBudget)| {
            let window = match (written.schedule, written.duration) {
                (Some(schedule), Some(Period(Some(duration)))) => Some((schedule, duration)),
                (None, None) => None,
                _ => return Err(format!("spec.disruption.budgets[{index}]: schedule and duration go together")),
            };
            if written.reasons.iter().any(|reason| !RemovalReason::VOLUNTARY.contains(reason)) {
                return Err(format!("spec.disruption.budgets[{index}].reasons: use Empty, Underutilized or Drifted"));
            }
            Ok(Budget { nodes: written.nodes.unwrap_or(DEFAULT_BUDGET), reasons: written.reasons, window })
        };
        Ok(Disruption {
            policy: self.consolidation_policy,
            consolidate_after: self.consolidate_after.map_or(Some(Duration::ZERO), |period| period.0),
            budgets: match self.budgets {
                Some(budgets) => budgets.into_iter().enumerate().map(budget).collect::<Result<_, _>>()?,
                None => vec![Budget { nodes: DEFAULT_BUDGET, reasons: Vec::new(), window: None }],
            },
            paused: meta.annotation(names::PAUSE_DISRUPTION).is_some_and(|value| value != "false"),
        })
    }
}

impl Read for NodePool {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        let Parts::<PoolSpec, PoolStatus> { metadata: meta, spec, status } = parse(json)?;
        let Template { metadata: template, spec: node } = spec.template;
        check_words(&template.labels, &node)?;
        if let Some((index, each)) = node.requirements.iter().enumerate().find(|(_, each)| each.is_broken_comparison())
        {
            let Requirement { key, operator, .. } = each;
            return Err(format!(
                "spec.template.spec.requirements[{index}]: {operator:?} on {key} takes exactly one whole number"
            ));
        }
        let listed = meta.annotation(names::POLICIES).unwrap_or_default().split(',').map(str::trim);
        let mut limits = spec.limits;
        if let Some(replicas) = spec.replicas.map(i64::from) {
            // So whatever checks a limit also keeps it from overshooting.
            let most = limits.0.entry(names::NODES.into()).or_insert(replicas);
            *most = replicas.min(*most);
        }
        let pool = Self {
            disruption: spec.disruption.read(&meta)?,
            template_hash: template_hash(&template, &node),
            weight: spec.weight,
            limits,
            labels: (*template.labels).clone(),
            annotations: template.annotations,
            node,
            replicas: spec.replicas,
            policies: listed.filter(|name| !name.is_empty()).map(Into::into).collect(),
            status,
        };
        Ok((meta, pool))
    }
}

/// Claims store this, so a change to what is hashed would drift every node.
fn template_hash(template: &Meta, node: &NodeSpec) -> String {
    let sorted = |taints: &[Taint]| {
        let mut taints: Vec<String> =
            taints.iter().map(|taint| json!([taint.key, taint.value, taint.effect]).to_string()).collect();
        taints.sort();
        taints
    };
    let seconds = [node.expire_after, node.termination_grace_period].map(|period| period.0.map(|span| span.as_secs()));
    let taints = [sorted(&node.taints), sorted(&node.startup_taints)];
    short_hash(&json!([template.labels, template.annotations, taints, node.node_class_ref.name, seconds]))
}

/// Labels and taints end up on a kubelet's command line, so they must be what Kubernetes allows and nothing more.
pub(crate) fn check_words(labels: &Labels, node: &NodeSpec) -> Result<(), String> {
    let check = |path: &str, word: &String, also: &str| match word
        .chars()
        .find(|&c| !c.is_ascii_alphanumeric() && !"-_.".contains(c) && !also.contains(c))
    {
        Some(bad) => {
            Err(format!("spec.template.{path}: {word:?} contains {bad:?}, which Kubernetes doesn't allow there"))
        }
        None => Ok(()),
    };
    let labels = labels.iter().map(|(key, value)| ("metadata.labels", key, value));
    let taints = [("spec.taints", &node.taints), ("spec.startupTaints", &node.startup_taints)];
    let taints =
        taints.into_iter().flat_map(|(path, taints)| taints.iter().map(move |taint| (path, &taint.key, &taint.value)));
    let required = node
        .requirements
        .iter()
        .flat_map(|each| each.values.iter().map(|value| ("spec.requirements", &each.key, value)));
    labels
        .chain(taints)
        .chain(required)
        .try_for_each(|(path, key, value)| check(path, key, "/").and(check(path, value, "")))
}
