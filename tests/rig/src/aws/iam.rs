//! Evaluates the IAM policy in deploy/cloudformation.yaml. It panics on anything there that it doesn't understand.

use std::sync::LazyLock;

use plimsoll_model::Labels;
use serde_json::Value;

pub const ACCOUNT: &str = "123456789012";
pub const REGION: &str = "us-east-1";
pub const NODE_ROLE: &str = "arn:aws:iam::123456789012:role/node";
const PARAMETERS: [(&str, &str); 6] = [
    ("AWS::AccountId", ACCOUNT),
    ("AWS::Partition", "aws"),
    ("AWS::Region", REGION),
    ("ClusterName", "rig"),
    ("ExistingQueueName", "interruptions"),
    ("NodeRoleArns", NODE_ROLE),
];

static TEMPLATE: LazyLock<Value> = LazyLock::new(|| {
    let text = std::fs::read_to_string(crate::repository("deploy/cloudformation.yaml")).expect("the template");
    serde_saphyr::from_str(&text).expect("YAML")
});

/// One action on one resource. A call may need many.
pub struct Request {
    pub action: String,
    pub resource: String,
    /// The call makes the resource.
    pub creates: bool,
    context: Labels,
}

impl Request {
    pub fn new(action: &str, resource: String) -> Self {
        Self { action: action.into(), resource, creates: false, context: Labels::new() }
            .with("aws:RequestedRegion", REGION)
    }

    /// On a resource of EC2's.
    pub fn on(action: &str, kind: &str, id: &str) -> Self {
        Self::new(action, format!("arn:aws:ec2:{REGION}:{}:{kind}/{id}", if kind == "image" { "" } else { ACCOUNT }))
    }

    /// What it takes to make a resource of EC2's with these tags.
    pub fn to_create(call: &str, kind: &str, tags: &Labels) -> Vec<Self> {
        let tagged = |action: &str| Self::on(action, kind, "*").with_tags("aws:RequestTag", tags);
        let tagging = (!tags.is_empty()).then(|| tagged("ec2:CreateTags").with("ec2:CreateAction", call));
        [Self { creates: true, ..tagged(&format!("ec2:{call}")) }].into_iter().chain(tagging).collect()
    }

    pub fn with(mut self, key: &str, value: &str) -> Self {
        self.context.insert(key.into(), value.into());
        self
    }

    pub fn with_tags(self, prefix: &str, tags: &Labels) -> Self {
        tags.iter().fold(self, |request, (key, value)| request.with(&format!("{prefix}/{key}"), value))
    }

    pub fn has_request_tag(&self, key: &str) -> bool {
        self.context.contains_key(&format!("aws:RequestTag/{key}"))
    }
}

pub fn allows(request: &Request) -> bool {
    let statements = &TEMPLATE["Resources"]["ControllerPolicy"]["Properties"]["PolicyDocument"]["Statement"];
    statements.as_array().expect("statements").iter().any(|statement| {
        assert_eq!(statement["Effect"], "Allow");
        let mut conditions = statement["Condition"].as_object().into_iter().flatten();
        strings(&statement["Action"]).contains(&request.action)
            && strings(&statement["Resource"]).iter().any(|pattern| is_like(pattern, &request.resource))
            && conditions.all(|(operator, keys)| holds(operator, keys, request))
    })
}

fn holds(operator: &str, keys: &Value, request: &Request) -> bool {
    let test: fn(&str, &str) -> bool = match operator {
        "StringEquals" => |wanted, given| wanted == given,
        "StringLike" => is_like,
        other => panic!("{other} is not evaluated"),
    };
    keys.as_object().expect("condition keys").iter().all(|(key, wanted)| {
        request.context.get(key).is_some_and(|given| strings(wanted).iter().any(|wanted| test(wanted, given)))
    })
}

fn is_like(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    text.strip_prefix(start)
        .is_some_and(|text| (0..=text.len()).filter_map(|at| text.get(at..)).any(|end| is_like(rest, end)))
}

/// A string or a list of them, with CloudFormation's functions worked out.
fn strings(value: &Value) -> Vec<String> {
    let fill = |text: &str| {
        PARAMETERS.iter().fold(text.to_owned(), |text, (name, own)| text.replace(&format!("${{{name}}}"), own))
    };
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(values) => values.iter().flat_map(strings).collect(),
        _ => match value.as_object().and_then(|call| call.iter().next()).map(|(name, input)| (name.as_str(), input)) {
            Some(("Fn::Sub", Value::String(text))) => vec![fill(text)],
            Some(("Ref", Value::String(name))) => vec![fill(&format!("${{{name}}}"))],
            Some(("Fn::GetAtt", parts)) => vec![format!("the stack's own {}", parts[0])],
            Some(("Fn::If", parts)) => {
                let sides = &TEMPLATE["Conditions"][parts[0].as_str().expect("a condition")]["Fn::Equals"];
                strings(&parts[if strings(&sides[0]) == strings(&sides[1]) { 1 } else { 2 }])
            }
            _ => panic!("{value} is not evaluated"),
        },
    }
}

#[test]
fn only_the_clusters_own_instances_may_be_terminated_and_none_may_be_made_untagged() {
    let tags = |cluster: &str| {
        Labels::from([("eks:eks-cluster-name".into(), cluster.into()), ("karpenter.sh/nodepool".into(), "a".into())])
    };
    let may_terminate = |tags: Labels| {
        allows(&Request::on("ec2:TerminateInstances", "instance", "i-1").with_tags("aws:ResourceTag", &tags))
    };
    let may_launch = |tags: Labels| Request::to_create("RunInstances", "instance", &tags).iter().all(allows);
    assert_eq!([tags("rig"), tags("other"), Labels::new()].map(may_terminate), [true, false, false]);
    assert_eq!([tags("rig"), tags("other"), Labels::new()].map(may_launch), [true, false, false]);
}

#[test]
fn the_queue_that_is_there_already_may_be_read_and_no_other() {
    let may_read = |name| allows(&Request::new("sqs:ReceiveMessage", format!("arn:aws:sqs:{REGION}:{ACCOUNT}:{name}")));
    assert_eq!(["interruptions", "another"].map(may_read), [true, false]);
}
