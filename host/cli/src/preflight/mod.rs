//! `plimsoll preflight`.

mod access;

use anyhow::Context;
use plimsoll_aws::Aws;
use plimsoll_cluster::{Kind, Resolved};
use plimsoll_controller::{Rehearsal, Settings};
use plimsoll_model::Phase;
use plimsoll_model::cloud::Cloud;
use plimsoll_planner::disrupt::drift;
use plimsoll_sandbox::Session;
use serde::Serialize;

use crate::capture::Capture;
use crate::offline::{Loaded, Source};
use crate::output::{self, Format};
use crate::run::discover;

#[derive(clap::Args)]
#[command(mut_arg("files", |files| files.required(false).hide(true)))]
pub struct Args {
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,

    /// Check the rights of this ServiceAccount in --namespace, and not your own
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,

    /// The name or URL of the SQS queue that gets spot warnings
    #[arg(long, env = "INTERRUPTION_QUEUE", value_name = "QUEUE")]
    interruption_queue: Option<String>,

    /// The Lease's name
    #[arg(long, env = "LEADER_ELECTION_NAME", value_name = "NAME", default_value = "karpenter-leader-election")]
    leader_election_name: String,

    /// The Lease's namespace [default: --namespace]
    #[arg(long, env = "LEADER_ELECTION_NAMESPACE", value_name = "NAMESPACE")]
    leader_election_namespace: Option<String>,

    #[command(flatten)]
    identity: discover::Identity,

    #[command(flatten)]
    capture: Capture,

    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Check {
    Crds,
    Rights,
    Iam,
    Queue,
    Invalid,
    Class,
    Pool,
    Policy,
    Drift,
    Unsupported,
}

impl Check {
    fn remedy(self) -> &'static str {
        match self {
            Self::Crds => "Install the chart, which adds any that are missing.",
            Self::Rights => "Install or upgrade the chart with settings.dryRun=false, and check --service-account.",
            Self::Iam => {
                "Attach the policy from deploy/cloudformation.yaml to the role, with every node role in NodeRoleArns."
            }
            Self::Queue => "Give the stack's InterruptionQueue, or name yours in its ExistingQueueName.",
            Self::Invalid => "Correct the field. Until then, whatever depends on the object is left alone.",
            Self::Class => {
                "Correct the EC2NodeClass, or tag the subnets, security groups and images that it should select."
            }
            Self::Pool => "Widen the NodePool's requirements, or delete it.",
            Self::Policy => "Correct the NodePolicy, or take it out of the pool's plimsoll.sh/policies annotation.",
            Self::Drift => {
                "These nodes would be replaced. To hold that back, annotate their pool plimsoll.sh/pause-disruption=true."
            }
            Self::Unsupported => "Remove it or turn its gate on, unless your nodes can do without it.",
        }
    }
}

#[derive(Serialize)]
struct Finding {
    check: Check,
    subject: String,
    message: String,
    remedy: &'static str,
}

#[derive(Default, Serialize)]
struct Findings {
    findings: Vec<Finding>,
}

impl Findings {
    fn add(&mut self, check: Check, subject: impl ToString, message: impl ToString) {
        self.findings.push(Finding {
            check,
            subject: subject.to_string(),
            message: message.to_string(),
            remedy: check.remedy(),
        });
    }

    fn for_people(&self) -> String {
        let group = |alike: &[Finding]| {
            let lines = plimsoll_model::some_of(
                alike.iter().map(|each| format!("{}: {}", each.subject, each.message)),
                10,
                "\n  ",
            );
            format!("{:?}\n  {lines}\n  Remedy: {}\n", alike[0].check, alike[0].remedy)
        };
        match self.findings.is_empty() {
            true => "The cluster and the account are ready for Plimsoll.\n".into(),
            false => self.findings.chunk_by(|a, b| a.check == b.check).map(group).collect(),
        }
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut findings = Findings::default();
    let outcome = check(args, &mut findings);
    findings.findings.sort_by_key(|finding| finding.check);
    if outcome.is_ok() || !findings.findings.is_empty() {
        output::print_as(args.output, &findings, || findings.for_people())?;
    }
    outcome.context("not everything could be checked")?;
    anyhow::ensure!(findings.findings.is_empty(), "found {}", output::count(findings.findings.len(), "problem"));
    Ok(())
}

fn check(args: &Args, findings: &mut Findings) -> anyhow::Result<()> {
    let (runtime, planning) = (tokio::runtime::Runtime::new()?, &args.source.planning);
    let mut settings = Settings {
        namespace: args.capture.namespace.clone(),
        overlay: planning.overlay(),
        features: planning.features(),
        planner: planning.options(),
        ..Settings::default()
    };
    let cloud = runtime.block_on(async {
        let client = crate::run::connect().await?;
        let namespace = args.leader_election_namespace.as_ref().unwrap_or(&settings.namespace);
        let lease = (namespace.as_str(), args.leader_election_name.as_str());
        let rights = access::check_rights(&client, args.service_account.as_deref(), lease, &settings, findings).await;
        rights.context("can't ask the cluster about rights")?;
        access::check_crds(&client, findings).await;
        let mut version = discover::kubernetes_version(client.clone());
        let _ = version.wait_for(Option::is_some).await;
        let interruption_queue = args.interruption_queue.clone().filter(|queue| !queue.is_empty());
        let cloud = Aws::from_environment(plimsoll_aws::Options {
            interruption_queue,
            isolated_vpc: true,
            kubernetes_version: Some(version),
        })
        .await?;
        if let Err(error) = cloud.check_queue().await {
            findings.add(Check::Queue, args.interruption_queue.as_deref().unwrap_or_default(), error);
        }
        settings.cluster = args.identity.discover(&cloud, &client).await?;
        if let Err(error) = cloud.instances(&settings.cluster.name).await {
            findings.add(Check::Iam, "instances", error);
        }
        anyhow::Ok(cloud)
    })?;
    let Loaded { input, policies, refused_policies, now, .. } = args.source.load_or_capture(&args.capture)?;
    let mut rehearsal = Rehearsal::new(input.index, input.region, policies.clone(), settings, now);
    runtime.block_on(check_classes(&mut rehearsal, &cloud, findings));
    for (name, why) in &refused_policies {
        findings.add(Check::Policy, name, why);
    }
    check_objects(&rehearsal, &Session::new(&policies, now), findings);
    Ok(())
}

async fn check_classes(rehearsal: &mut Rehearsal, cloud: &Aws, findings: &mut Findings) {
    let classes: Vec<_> = rehearsal
        .index()
        .classes
        .values()
        .map(|class| (class.unresolved.clone(), class.status.instance_profile.clone()))
        .collect();
    for (class, profile) in classes {
        let found =
            futures::try_join!(cloud.images(&class, &[]), cloud.security_groups(&class), cloud.placement_group(&class));
        let answer = match found {
            Ok((images, ..)) if images.is_empty() => Err("selects no image".into()),
            Ok((_, groups, _)) if groups.is_empty() => Err("selects no security group".into()),
            Ok((images, groups, placement_group)) => Ok(Resolved {
                placement_group,
                ..Resolved::new(images, groups, profile.filter(|_| class.role.is_some()))
            }),
            Err(error) => Err(format!("can't be resolved: {error}")),
        };
        match rehearsal.resolve(&class.name, answer) {
            Err(why) => findings.add(Check::Class, &class.name, format!("it {why}")),
            Ok(None) => {}
            Ok(Some(request)) => match cloud.check_permissions(&request).await {
                Ok(None) => {}
                Ok(Some(denial)) => findings.add(Check::Iam, &class.name, denial),
                Err(error) => {
                    findings.add(Check::Class, &class.name, format!("a dry run of its launch failed: {error}"))
                }
            },
        }
    }
}

fn check_objects(rehearsal: &Rehearsal, session: &Session, findings: &mut Findings) {
    let (index, snapshot) = (rehearsal.index(), rehearsal.snapshot());
    for ((kind, key), invalid) in &index.invalid {
        findings.add(Check::Invalid, format_args!("{} {key}", kind.name()), &invalid.error);
    }
    for (kind, key, why) in rehearsal.unsupported() {
        findings.add(Check::Unsupported, format_args!("{} {key}", kind.name()), why);
    }
    for (pool, why) in &snapshot.broken_pools {
        findings.add(Check::Pool, pool, why);
    }
    for pool in &snapshot.pools {
        if let Some(why) = snapshot.why_no_offering(pool) {
            findings.add(Check::Pool, &pool.name, why);
        }
        for missing in pool.policies.iter().filter(|name| index.meta(Kind::NodePolicy, name).is_none()) {
            findings.add(Check::Policy, missing, format!("NodePool {} names it, and it doesn't exist", pool.name));
        }
    }
    for node in snapshot.nodes.iter().filter(|node| node.phase != Phase::Leaving) {
        if let Some(found) = snapshot.pool_of(node).and_then(|pool| drift(&snapshot, node, pool, session)) {
            findings.add(Check::Drift, &node.name, found.message);
        }
    }
}
