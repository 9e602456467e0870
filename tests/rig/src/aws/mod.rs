//! The simulator's EC2 over HTTP, so that the real SDK client is exercised, with a little of SQS, SSM, EKS, zonal shift
//! and the Price List. Every call must be allowed by the shipped IAM policy.

mod describe;
mod iam;
mod launch;
mod products;
mod queue;
mod xml;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use plimsoll_model::Labels;
use plimsoll_simulator::ec2::Ec2;
use serde_json::{Value, json};

use crate::cluster::{SharedState, State};
pub use describe::Image;
use iam::Request;
use launch::Template;
use xml::{Form, element};

/// An error code and its message.
type Refusal = (&'static str, String);

/// What the simulator's EC2 has no need of.
#[derive(Default)]
pub struct Account {
    pub templates: BTreeMap<String, Template>,
    /// An action that gets no answer.
    pub hanging: Option<&'static str>,
    /// With one, only calls that have this among their values hang.
    pub hanging_for: Option<&'static str>,
    /// How long CreateFleet takes to answer.
    pub fleet_time: Duration,
    /// So many more fleets answer that they are throttled.
    pub throttled_fleets: u32,
    /// The bodies of the messages in the interruption queue.
    pub queue: Vec<String>,
    /// An instance that can't be terminated.
    pub protected: Option<String>,
    /// The most instances that one call has named.
    pub largest_termination: usize,
    /// More x86 images, oldest first.
    pub images: Vec<Image>,
    /// SSM's, by name.
    pub parameters: Labels,
    /// An organisation's policy denies making anything without this tag.
    pub required_tag: Option<&'static str>,
    /// An action that is left out of the IAM policy.
    pub withheld: Option<&'static str>,
    /// Instances get their tags in their metadata unless their template says otherwise.
    pub defaults_to_metadata_tags: bool,
    /// On-demand launches that would have used up an open capacity reservation.
    pub open_reservations_used: u32,
    /// The actions that were denied. A test that leaves any here fails, unless it expects denials.
    pub denied: Vec<String>,
    pub expects_denials: bool,
    /// By action.
    pub calls: BTreeMap<String, usize>,
    /// Those whose ENIs have been listed.
    pub subnets_listed: std::collections::BTreeSet<String>,
}

impl Account {
    /// Whether the call hangs, and how long it takes otherwise.
    fn delay(&self, form: &Form) -> (bool, Duration) {
        let action = form.get("Action");
        let hangs = self.hanging == Some(action) && self.hanging_for.is_none_or(|value| form.has_value(value));
        (hangs, if action == "CreateFleet" { self.fleet_time } else { Duration::ZERO })
    }

    fn count_call(&mut self, action: &str) {
        *self.calls.entry(action.into()).or_default() += 1;
    }

    fn authorize(&mut self, requests: impl IntoIterator<Item = Request>) -> Result<(), Refusal> {
        for request in requests {
            let lacks_tag = request.creates && self.required_tag.is_some_and(|key| !request.has_request_tag(key));
            if lacks_tag || self.withheld == Some(&request.action) || !iam::allows(&request) {
                let denial = format!("{} on resource: {}", request.action, request.resource);
                self.denied.push(denial.clone());
                let encoded = "Encoded authorization failure message: AAAA";
                return Err((
                    "UnauthorizedOperation",
                    format!("You are not authorized to perform: {denial}. {encoded}"),
                ));
            }
        }
        Ok(())
    }
}

/// Returns its URL.
pub async fn serve(state: SharedState) -> String {
    let answer = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
        if uri.path() != "/" {
            return json_reply(rest_call(&mut state.lock(), uri.path()));
        }
        if let Some((_, action)) = headers.get("x-amz-target").and_then(|target| target.to_str().ok()?.split_once('.'))
        {
            return json_reply(json_call(&state, action, serde_json::from_slice(&body).unwrap_or_default()).await);
        }
        let form = Form::parse(&body);
        let (hangs, takes) = state.lock().account.delay(&form);
        if hangs {
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(takes).await;
        let State { ec2, account, .. } = &mut *state.lock();
        ec2.now = SystemTime::now().into();
        match ec2_call(ec2, account, &form) {
            Ok(reply) => (StatusCode::OK, element(&format!("{}Response", form.get("Action")), &reply)),
            Err((code, message)) => (
                StatusCode::BAD_REQUEST,
                element("Response", &json!({"Errors": {"Error": {"Code": code, "Message": message}}})),
            ),
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a loopback port");
    let url = format!("http://{}", listener.local_addr().expect("its address"));
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    url
}

fn json_reply(answer: Result<Value, Refusal>) -> (StatusCode, String) {
    match answer {
        Ok(reply) => (StatusCode::OK, reply.to_string()),
        Err((code, message)) => (StatusCode::BAD_REQUEST, json!({"__type": code, "message": message}).to_string()),
    }
}

fn rest_call(State { ec2, account, .. }: &mut State, path: &str) -> Result<Value, Refusal> {
    if let Some(name) = path.strip_prefix("/clusters/") {
        let arn = format!("arn:aws:eks:{}:{}:cluster/{name}", iam::REGION, iam::ACCOUNT);
        account.authorize([Request::new("eks:DescribeCluster", arn.clone())])?;
        return Ok(json!({"cluster": {"arn": arn}}));
    }
    let encoded = path.strip_prefix("/managedresources/").ok_or(("UnknownOperationException", path.into()))?;
    let arn = encoded.replace("%3A", ":").replace("%2F", "/");
    let request = Request::new("arc-zonal-shift:GetManagedResource", "*".into());
    account.authorize([request.with("arc-zonal-shift:ResourceIdentifier", &arn)])?;
    let shift =
        |zone: &str, status| json!({"awayFrom": zone, "appliedStatus": status, "startTime": 1, "expiryTime": 4e9});
    let applied: Vec<Value> = ec2.zonal_shifts().iter().map(|each| shift(&each.zone_id, "APPLIED")).collect();
    // One that another takes precedence over stays listed.
    let overruled = ec2.subnets.iter().filter_map(|live| Some(shift(live.subnet.zone_id.as_ref()?, "NOT_APPLIED")));
    Ok(json!({"appliedWeights": {}, "zonalShifts": applied, "autoshifts": overruled.collect::<Value>()}))
}

async fn json_call(state: &SharedState, action: &str, input: Value) -> Result<Value, Refusal> {
    state.lock().account.count_call(action);
    match action {
        "GetProducts" => {
            let State { ec2, account, .. } = &mut *state.lock();
            account.authorize([Request::new("pricing:GetProducts", "*".into())])?;
            Ok(products::page(&ec2.catalog, &input))
        }
        "GetParameter" => {
            let (name, account) = (input["Name"].as_str().unwrap_or_default(), &mut state.lock().account);
            let owner = if name.starts_with("/aws/") { "" } else { iam::ACCOUNT };
            account.authorize([Request::new(
                "ssm:GetParameter",
                format!("arn:aws:ssm:{}:{owner}:parameter{name}", iam::REGION),
            )])?;
            let value = account.parameters.get(name).ok_or(("ParameterNotFound", name.into()))?;
            Ok(json!({"Parameter": {"Name": name, "Value": value}}))
        }
        _ => {
            let queue =
                input["QueueName"].as_str().or(input["QueueUrl"].as_str()).and_then(|url| url.rsplit('/').next());
            let queue = format!("arn:aws:sqs:{}:{}:{}", iam::REGION, iam::ACCOUNT, queue.unwrap_or_default());
            state.lock().account.authorize([Request::new(&format!("sqs:{action}"), queue)])?;
            Ok(queue::answer(state, action).await)
        }
    }
}

fn ec2_call(ec2: &mut Ec2, account: &mut Account, form: &Form) -> Result<Value, Refusal> {
    let action = form.get("Action");
    account.count_call(action);
    match action {
        "CreateLaunchTemplate" => launch::create_template(account, form),
        "CreateFleet" => launch::create_fleet(ec2, account, form),
        "RunInstances" => launch::dry_run_instance(account, form),
        "TerminateInstances" => terminate(ec2, account, form),
        _ => {
            account.authorize([Request::new(&format!("ec2:{action}"), "*".into())])?;
            describe::page(ec2, account, form)
        }
    }
}

/// An instance that EC2 has forgotten has no tags for the policy to go by.
fn terminate(ec2: &mut Ec2, account: &mut Account, form: &Form) -> Result<Value, Refusal> {
    let ids = form.values("InstanceId");
    account.largest_termination = account.largest_termination.max(ids.len());
    account.authorize(ids.iter().map(|id| {
        let tags = ec2.machines.get(id).map(|machine| machine.tags.clone()).unwrap_or_default();
        Request::on("ec2:TerminateInstances", "instance", id).with_tags("aws:ResourceTag", &tags)
    }))?;
    if account.protected.as_ref().is_some_and(|protected| ids.contains(protected)) {
        return Err(("OperationNotPermitted", "an instance is protected".into()));
    }
    let change = |id: &String| {
        let [before, now] = if ec2.terminate(id) { ["terminated"; 2] } else { ["running", "shutting-down"] };
        json!({"instanceId": id, "previousState": {"name": before}, "currentState": {"name": now}})
    };
    Ok(json!({"instancesSet": ids.iter().map(change).collect::<Vec<_>>()}))
}
