//! What is in `deploy`, held against the code.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use plimsoll_cluster::manifest;
use plimsoll_cluster::schema::{crds, gated_crds};
use plimsoll_rig::{repository, tool};
use serde_json::Value;

use crate::plimsoll;

/// What AWS checks as part of a call that the code makes.
const IMPLIED: [(&str, &str); 5] = [
    ("ecr:GetAuthorizationToken", "ecr:BatchGetImage"),
    ("ecr:GetAuthorizationToken", "ecr:GetDownloadUrlForLayer"),
    ("ec2:CreateFleet", "ec2:CreateTags"),
    ("ec2:CreateFleet", "iam:PassRole"),
    ("iam:CreateInstanceProfile", "iam:TagInstanceProfile"),
];

fn text(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(repository("").join(path)).unwrap()
}

#[test]
fn the_iam_policy_allows_the_calls_that_the_code_makes_and_no_others() {
    let files = std::fs::read_dir(repository("host/aws/src")).unwrap();
    let source: String = files.map(|file| text(file.unwrap().path())).collect::<String>().split_whitespace().collect();
    let mut needed = BTreeSet::new();
    // Each client is named after its service, and each of its methods after an action.
    for service in
        text("host/aws/Cargo.toml").lines().filter_map(|line| line.strip_prefix("aws-sdk-")?.split('.').next())
    {
        let prefix = format!("{service}.");
        let calls = source.split(&prefix).skip(1).filter_map(|rest| rest.split_once("()")).map(|(method, _)| method);
        let methods =
            calls.filter(|method| method.contains('_') && method.chars().all(|c| c.is_ascii_lowercase() || c == '_'));
        let camel =
            |method: &str| method.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect::<String>();
        let in_iam = service.replace("arczonalshift", "arc-zonal-shift");
        let actions: Vec<String> = methods.map(|method| format!("{in_iam}:{}", camel(method))).collect();
        assert!(!actions.is_empty(), "no call was found on a client named {service}");
        needed.extend(actions);
    }
    needed.extend(
        IMPLIED
            .iter()
            .filter(|(call, _)| needed.contains(*call))
            .map(|(_, implied)| implied.to_string())
            .collect::<Vec<_>>(),
    );

    let template: Value = serde_saphyr::from_str(&text("deploy/cloudformation.yaml")).unwrap();
    let statements =
        template["Resources"]["ControllerPolicy"]["Properties"]["PolicyDocument"]["Statement"].as_array().unwrap();
    let actions = |statement: &Value| {
        statement["Action"]
            .as_array()
            .unwrap()
            .iter()
            .map(|action| action.as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(statements.iter().flat_map(actions).collect::<BTreeSet<_>>(), needed);
    for action in statements.iter().filter(|statement| statement["Resource"] == "*").flat_map(actions) {
        assert!(
            [":Describe", ":Get", ":List"].iter().any(|read| action.contains(read)),
            "{action} is allowed on everything"
        );
    }
}

/// `PLIMSOLL_BLESS=1` rewrites them.
#[test]
fn the_charts_crds_are_those_that_the_schema_generates() {
    for (folder, (kind, crd)) in crds().map(|crd| ("chart/files", crd)).chain(gated_crds().map(|crd| ("crds", crd))) {
        let file = repository(&format!("deploy/{folder}/{}.yaml", kind.plural()));
        let generated = format!(
            "# Generated from the types in host/cluster/src/objects.\n{}",
            serde_saphyr::to_string(&crd).unwrap()
        );
        if std::env::var_os("PLIMSOLL_BLESS").is_some() {
            std::fs::write(&file, &generated).unwrap();
        }
        assert_eq!(text(file), generated);
    }
}

#[test]
fn every_field_of_the_crds_is_described() {
    fn undescribed(schema: &Value, path: &str) -> Vec<String> {
        let fields = schema["properties"].as_object().or(schema["items"]["properties"].as_object());
        let check = |(name, field): (&String, &Value)| {
            let path = format!("{path}.{name}");
            [undescribed(field, &path), Vec::from_iter(field["description"].is_null().then_some(path))].concat()
        };
        fields.into_iter().flatten().flat_map(check).collect()
    }
    for (kind, crd) in crds().chain(gated_crds()) {
        assert_eq!(undescribed(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], kind.name()), [""; 0]);
    }
}

fn render(arguments: &[&str]) -> std::process::Output {
    let mut helm = Command::new(tool("kubernetes/bin/helm"));
    helm.args(["template", "--kube-version=1.34.0"]).args(arguments).arg(repository("deploy/chart")).output().unwrap()
}

#[test]
fn the_values_schema_knows_every_flag_and_names_an_unknown_key() {
    let schema: Value = serde_json::from_str(&text("deploy/chart/values.schema.json")).unwrap();
    let known: Vec<String> = schema["properties"]["settings"]["properties"]
        .as_object()
        .unwrap()
        .keys()
        .map(|key| key.to_lowercase())
        .collect();
    let help = plimsoll(&["run", "--help"], "").stdout;
    for flag in help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next()) {
        assert!(known.contains(&flag.replace('-', "")), "{flag}");
    }
    for key in ["settings.clusterNmae", "hostNetwrok", "controller.sidecars"] {
        let rendered = render(&["--set", &format!("image.repository=plimsoll,settings.clusterName=demo,{key}=1")]);
        assert!(String::from_utf8_lossy(&rendered.stderr).contains(key.rsplit('.').next().unwrap()), "{key}");
    }
}

#[test]
fn the_binary_takes_the_arguments_that_the_chart_gives_it() {
    let values = "image.repository=plimsoll,serviceMonitor.enabled=true,policies.mounts={team},settings.clusterName=demo,settings.isolatedVPC=true,\
        settings.clusterCABundle=Y2E=,settings.reservedENIs=1,settings.vmMemoryOverheadPercent=0.075,settings.featureGates.nodeRepair=true,\
        settings.ignoreDRARequests=false,settings.enableZonalShift=true";
    let spread = r#"settings.schedulerConfig={"podTopologySpread": {"defaultConstraints": []}}"#;
    for more in [&[][..], &["--set-json", spread]] {
        starts_with(&[&["--set", values], more].concat());
    }
}

fn starts_with(values: &[&str]) {
    let rendered = render(values);
    assert!(rendered.status.success(), "{}", String::from_utf8_lossy(&rendered.stderr));
    let documents = manifest::parse("chart.yaml".as_ref(), &rendered.stdout).unwrap();
    assert!(documents.iter().any(|document| document.kind == "ServiceMonitor"));
    let pod =
        &documents.iter().find(|document| document.kind == "Deployment").unwrap().value()["spec"]["template"]["spec"];
    let arguments: Vec<&str> =
        pod["containers"][0]["args"].as_array().unwrap().iter().map(|each| each.as_str().unwrap()).collect();
    assert!(arguments.contains(&"--isolated-vpc") && arguments.concat().contains("NodeRepair=true"), "{arguments:?}");
    // It gets as far as looking for a cluster only if every argument is understood.
    let output = Command::new(env!("CARGO_BIN_EXE_plimsoll"))
        .env_clear()
        .env("KUBECONFIG", repository("LICENSE"))
        .args(arguments)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("can't find a cluster"), "{said}");
}

#[test]
fn the_dashboard_and_the_docs_name_only_metrics_that_exist() {
    let files = std::fs::read_dir(repository("host/controller/src/reporting/metrics")).unwrap();
    let source: String = files.map(|file| text(file.unwrap().path())).collect();
    for file in ["deploy/dashboard.json", "docs/metrics.md"] {
        let content = text(file);
        let words = content.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        let named: Vec<&str> =
            words.filter(|word| word.starts_with("karpenter_") || word.starts_with("plimsoll_")).collect();
        assert!(named.len() > 10);
        for name in named {
            let registered = name.trim_end_matches("_bucket").trim_end_matches("_total");
            assert!(
                [name, registered].iter().any(|name| source.contains(&format!("\"{name}\""))),
                "{file} names {name}"
            );
        }
    }
}

#[test]
fn completions_cover_the_commands() {
    assert!(plimsoll(&["completions", "bash"], "").stdout.contains("--terminate-first"));
}

/// Stand-ins for the build's tools print what they are asked, since no image can be built here.
#[test]
fn the_image_is_cross_compiled_for_each_architecture() {
    let file = text("deploy/Dockerfile").replace("\\\n", "");
    let build = file.lines().find_map(|line| line.strip_prefix("RUN ")).unwrap();
    let tools =
        ["apt-get", "rustup", "cargo", "cp"].map(|name| format!("{name}() {{ echo {name} \"$@\"; }}; ")).concat();
    for (architecture, target) in [("amd64", "x86_64"), ("arm64", "aarch64")] {
        let mut shell = Command::new("bash");
        let output = shell.args(["-ec", &format!("{tools}{build}")]).env("TARGETARCH", architecture).output().unwrap();
        let asked = String::from_utf8(output.stdout).unwrap();
        for words in ["add @-unknown-linux-gnu", "--target @-unknown-linux-gnu", "'@-linux-gnu-gcc'", "cp target/@-"] {
            assert!(asked.contains(&words.replace('@', target)), "no {words} for {target} in: {asked}");
        }
    }
    assert!(file.contains("FROM --platform=$BUILDPLATFORM") && file.contains("\nARG TARGETARCH\n"));
}
