//! What a NodePool or a NodeClaim must satisfy beyond its types. An API server takes a rule only if it can bound its
//! cost, which is what the generous limits on lengths are for.

use plimsoll_model::names;
use schemars::Schema;
use serde_json::json;

use super::scalars::{LABEL_KEY, LABEL_VALUE};
use super::{RULES, constrain, rule};

/// A CEL test that a label is outside Karpenter's domains, or is one that it defines.
fn is_defined(key: &str) -> String {
    let outside = names::RESERVED_DOMAINS.map(|domain| format!("!{key}.startsWith('{domain}')")).join(" && ");
    format!("({outside}) || {key} in {}", json!(names::reserved_labels().collect::<Vec<_>>()))
}

pub fn pool(schema: &mut Schema) {
    let fixed = [
        rule("!has(self.replicas) || !has(self.weight)", "a pool with replicas has no weight"),
        rule(
            "!has(self.replicas) || !has(self.limits) || self.limits.all(name, name == 'nodes')",
            "a pool with replicas can limit only nodes",
        ),
    ];
    constrain(schema, json!({}), json!({"properties": {"weight": {"minimum": 1, "maximum": 100}}, RULES: fixed}));
}

pub fn template(schema: &mut Schema) {
    let own = format!("self.all(each, each.key != '{}')", names::NODE_POOL);
    let requirements = json!({RULES: [rule(own, "a pool can't require the label that names it")]});
    constrain(
        schema,
        json!({"properties": {"resources": null}}),
        json!({"properties": {"requirements": requirements}}),
    );
}

pub fn node(schema: &mut Schema) {
    let named = json!({"minLength": 1});
    let class = json!({"required": ["group", "kind"], "properties": {"kind": named, "group": {"pattern": "^[^/]+$"}}});
    let grace = json!({"pattern": "^([0-9]+[hms])+$"});
    constrain(
        schema,
        json!({"properties": {"nodeClassRef": {"properties": {"name": named}}}}),
        json!({"required": ["requirements"], "properties": {"nodeClassRef": class, "terminationGracePeriod": grace}}),
    );
}

pub fn labels(schema: &mut Schema) {
    let own = format!("!('{}' in self) && !('{}' in self)", names::NODE_POOL, names::HOSTNAME);
    let defined =
        rule(format!("self.all(key, {})", is_defined("key")), "a label in Karpenter's domains must be one of its own");
    constrain(
        schema,
        json!({
            "additionalProperties": {"maxLength": 63, "pattern": LABEL_VALUE},
            RULES: [rule(own, "karpenter.sh/nodepool and kubernetes.io/hostname are set for each node")],
        }),
        json!({"maxProperties": 100, RULES: [defined]}),
    );
}

pub fn requirements(schema: &mut Schema) {
    let key = json!({
        "maxLength": 317,
        "pattern": LABEL_KEY,
        RULES: [rule(is_defined("self"), "it is not a label that nodes have")],
    });
    let hostname = format!("self.key != '{}'", names::HOSTNAME);
    let always = [
        rule("self.operator != 'In' || (has(self.values) && size(self.values) > 0)", "In needs at least one value"),
        rule(
            "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))",
            "a comparison needs exactly one whole number",
        ),
        rule(format!("{hostname} || self.operator != 'In'"), "a node's hostname can't be chosen"),
    ];
    let stricter = [
        rule(hostname, "a requirement can't name kubernetes.io/hostname"),
        rule(
            "self.operator != 'In' || !has(self.minValues) || !has(self.values) || size(self.values) >= self.minValues",
            "there are fewer values than minValues",
        ),
    ];
    let values = json!({"items": {"maxLength": 63}});
    constrain(
        schema,
        json!({"maxItems": 200, "items": {"properties": {"key": key, "values": values}, RULES: always}}),
        json!({"maxItems": 100, "items": {"properties": {"minValues": {"minimum": 1, "maximum": 50}}, RULES: stricter}}),
    );
}

pub fn taints(schema: &mut Schema) {
    let value = json!({"maxLength": 63, "pattern": LABEL_VALUE});
    constrain(
        schema,
        json!({"items": {"properties": {"key": {"pattern": LABEL_KEY}, "value": value}}}),
        json!({"items": {"properties": {"value": {"minLength": 1}}}}),
    );
}

pub fn disruption(schema: &mut Schema) {
    constrain(schema, json!({}), json!({"required": ["consolidateAfter"]}));
}

pub fn budgets(schema: &mut Schema) {
    let fields = json!({
        "reasons": {"items": {"enum": ["Empty", "Underutilized", "Drifted"]}},
        "schedule": {"pattern": r"^(@[A-Za-z]+|\s*\S+(\s+\S+){4})\s*$"},
    });
    let paired = rule("has(self.schedule) == has(self.duration)", "schedule and duration go together");
    let in_minutes = json!({"duration": {"pattern": "^([0-9]+h|([0-9]+h)?[0-9]+m)(0s)?$"}});
    constrain(
        schema,
        json!({"items": {"properties": fields, RULES: [paired]}}),
        json!({"maxItems": 50, "items": {"properties": in_minutes}}),
    );
}
