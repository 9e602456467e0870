//! What an EC2NodeClass must satisfy beyond its types.

use schemars::Schema;
use serde_json::{Value, json};

use super::scalars::QUANTITY;
use super::{RULES, constrain, rule};

const FAMILIES: [&str; 7] = ["AL2", "AL2023", "Bottlerocket", "Windows2019", "Windows2022", "Windows2025", "Custom"];

pub fn class(schema: &mut Schema) {
    let given = |field: &str| format!("(has(self.{field}) && self.{field} != '')");
    let agrees = |family: &str| {
        let prefix = family.to_lowercase();
        format!("(self.amiFamily in ['{family}', '{prefix}'] && term.alias.startsWith('{prefix}@'))")
    };
    let agreement = FAMILIES[..6].iter().map(|family| agrees(family)).collect::<Vec<_>>().join(" || ");
    let always = [
        rule(
            format!("{} != {}", given("role"), given("instanceProfile")),
            "exactly one of role and instanceProfile is needed",
        ),
        rule(
            "has(self.amiFamily) || self.amiSelectorTerms.exists(term, has(term.alias))",
            "amiFamily is needed unless amiSelectorTerms has an alias",
        ),
        rule(
            format!(
                "!has(self.amiFamily) || self.amiFamily in ['Custom', 'custom'] || self.amiSelectorTerms.all(term, !has(term.alias) || {agreement})"
            ),
            "amiFamily must be the alias's family, or Custom",
        ),
    ];
    let pattern = format!("^(?i:{})$", FAMILIES.join("|"));
    let named = json!({"minLength": 1});
    constrain(
        schema,
        json!({
            "required": ["amiSelectorTerms", "securityGroupSelectorTerms", "subnetSelectorTerms"],
            "properties": {"amiFamily": {"maxLength": 20, "pattern": pattern}},
            RULES: always,
        }),
        json!({"properties": {"amiFamily": {"enum": FAMILIES}, "role": named, "instanceProfile": named}}),
    );
}

/// A CEL test that a term has any of these fields.
fn has_any(term: &str, fields: &[&str]) -> String {
    fields.iter().map(|field| format!("has({term}.{field})")).collect::<Vec<_>>().join(" || ")
}

fn needs_one_of(fields: &[&str]) -> Value {
    rule(has_any("self", fields), &format!("it needs one of {}", fields.join(", ")))
}

fn alone(field: &str, others: &[&str]) -> Value {
    let message = format!("{field} can't go with {}", others.join(" or "));
    rule(format!("!has(self.{field}) || !({})", has_any("self", others)), &message)
}

/// What Karpenter asks of any list of terms, whose IDs start with `prefix`.
fn stricter_terms(prefix: &str, rules: &[Value]) -> Value {
    let tags = json!({
        "maxProperties": 20,
        RULES: [rule("self.all(key, key != '' && self[key] != '')", "a tag's key or value is empty")],
    });
    json!({"maxItems": 30, "items": {"properties": {"id": {"pattern": format!("{prefix}-[0-9a-z]+")}, "tags": tags}, RULES: rules}})
}

pub fn subnet_terms(schema: &mut Schema) {
    let fields = ["id", "tags"];
    let selects = rule(format!("self.exists(term, {})", has_any("term", &fields)), "no term has an id or tags");
    let stricter = stricter_terms("subnet", &[needs_one_of(&fields), alone("id", &["tags"])]);
    constrain(schema, json!({"maxItems": 200, RULES: [selects]}), stricter);
}

pub fn group_terms(schema: &mut Schema) {
    constrain(
        schema,
        json!({"minItems": 1, "maxItems": 200, "items": {RULES: [needs_one_of(&["id", "name", "tags"])]}}),
        stricter_terms("sg", &[alone("id", &["name", "tags"]), alone("name", &["tags"])]),
    );
}

pub fn image_terms(schema: &mut Schema) {
    let alias = json!({"maxLength": 63, "pattern": "^(al2|al2023|bottlerocket|windows20(19|22|25))@.+$"});
    let selects = needs_one_of(&["id", "name", "tags", "alias", "ssmParameter"]);
    let mut stricter = stricter_terms(
        "ami",
        &[alone("id", &["name", "tags", "owner"]), alone("alias", &["id", "name", "tags", "owner"])],
    );
    stricter[RULES] =
        json!([rule("size(self) == 1 || !self.exists(term, has(term.alias))", "an alias must be the only term")]);
    stricter["items"]["properties"]["alias"] = json!({
        "maxLength": 30,
        RULES: [rule("!self.startsWith('windows') || self.endsWith('@latest')", "a Windows alias takes only @latest")],
    });
    constrain(
        schema,
        json!({"minItems": 1, "maxItems": 200, "items": {"properties": {"alias": alias}, RULES: [selects]}}),
        stricter,
    );
}

pub fn reservation_terms(schema: &mut Schema) {
    let mut stricter = stricter_terms(
        "cr",
        &[
            needs_one_of(&["id", "tags", "instanceMatchCriteria"]),
            alone("id", &["tags", "ownerID", "instanceMatchCriteria"]),
        ],
    );
    stricter["items"]["properties"]["ownerID"] = json!({"pattern": "^[0-9]{12}$"});
    stricter["items"]["properties"]["instanceMatchCriteria"] = json!({"enum": ["open", "targeted"]});
    constrain(schema, json!({}), stricter);
}

pub fn mappings(schema: &mut Schema) {
    let types = ["gp2", "gp3", "io1", "io2", "sc1", "st1", "standard"];
    let always = json!({"volumeSize": {"pattern": QUANTITY}, "volumeType": {"enum": types}});
    let size = "^([1-9][0-9]{0,3}Gi?|[1-5][0-9]{4}Gi?|6[0-4][0-9]{3}G|[1-5]?[0-9]Ti?|6[0-4]T)$";
    let volume = json!({
        "properties": {"volumeSize": {"pattern": size}, "volumeInitializationRate": {"minimum": 100, "maximum": 300}},
        RULES: [
            needs_one_of(&["volumeSize", "snapshotID"]),
            rule("!has(self.volumeInitializationRate) || has(self.snapshotID)", "volumeInitializationRate needs snapshotID"),
        ],
    });
    let one_root =
        rule("size(self.filter(each, has(each.rootVolume) && each.rootVolume)) <= 1", "only one can be the rootVolume");
    constrain(
        schema,
        json!({"items": {"properties": {"ebs": {"properties": always}}}}),
        json!({"maxItems": 50, "items": {"properties": {"ebs": volume}}, RULES: [one_root]}),
    );
}

pub fn tags(schema: &mut Schema) {
    let own = "['', 'eks:eks-cluster-name', 'karpenter.sh/nodepool', 'karpenter.sh/nodeclaim', 'karpenter.k8s.aws/ec2nodeclass']";
    let free = format!("self.all(key, !(key in {own}) && !key.startsWith('kubernetes.io/cluster'))");
    constrain(
        schema,
        json!({}),
        json!({RULES: [rule(free, "a tag's key is empty, or is one that the controller sets")]}),
    );
}

pub fn metadata_options(schema: &mut Schema) {
    let switch = json!({"enum": ["enabled", "disabled"]});
    let fields = json!({
        "httpEndpoint": switch,
        "httpProtocolIPv6": switch,
        "httpPutResponseHopLimit": {"minimum": 1, "maximum": 64},
        "httpTokens": {"enum": ["required", "optional"]},
    });
    constrain(schema, json!({"properties": fields}), json!({}));
}

pub fn placement_group(schema: &mut Schema) {
    let fields = json!({"id": {"pattern": "^pg-[0-9a-z]+$"}, "name": {"minLength": 1}});
    constrain(
        schema,
        json!({}),
        json!({"properties": fields, RULES: [needs_one_of(&["id", "name"]), alone("id", &["name"])]}),
    );
}

pub fn connection_tracking(schema: &mut Schema) {
    let seconds = |least: u32, most: u32| json!({"type": "integer", "minimum": least, "maximum": most});
    let fields = json!({"tcpEstablishedTimeout": seconds(60, 432_000), "udpStreamTimeout": seconds(60, 180), "udpTimeout": seconds(30, 60)});
    let any = needs_one_of(&["tcpEstablishedTimeout", "udpStreamTimeout", "udpTimeout"]);
    constrain(schema, json!({}), json!({"properties": fields, RULES: [any]}));
}

pub fn cpu_options(schema: &mut Schema) {
    constrain(schema, json!({}), json!({"properties": {"nestedVirtualization": {"enum": ["enabled", "disabled"]}}}));
}

pub fn interfaces(schema: &mut Schema) {
    let index = json!({"type": "integer", "minimum": 0});
    let interface = json!({
        "required": ["deviceIndex", "interfaceType", "networkCardIndex"],
        "properties": {"deviceIndex": index, "networkCardIndex": index, "interfaceType": {"enum": ["interface", "efa-only"]}},
    });
    let clashes = "one.networkCardIndex == other.networkCardIndex && (one.deviceIndex == other.deviceIndex || (one.interfaceType == 'efa-only' && other.interfaceType == 'efa-only'))";
    let rules = [
        rule(
            "size(self) == 0 || self.exists(each, each.networkCardIndex == 0 && each.deviceIndex == 0 && each.interfaceType == 'interface')",
            "device 0 of card 0 must be an ordinary interface",
        ),
        rule(
            format!("self.all(one, self.exists_one(other, {clashes}))"),
            "a card has a device index twice, or two EFAs",
        ),
    ];
    constrain(schema, json!({}), json!({"maxItems": 150, "items": interface, RULES: rules}));
}
