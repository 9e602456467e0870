//! The SSM parameters that name the EKS images of a family.

use plimsoll_model::Accelerator::{self, Neuron, Nvidia, Plain};

/// Each parameter, with the instance types that its image is for. `alias` is `family@version`.
pub fn parameters(alias: &str, kubernetes: &str) -> Result<Vec<(String, Vec<Accelerator>)>, String> {
    let refuse = || {
        format!(
            "the alias \"{alias}\" is not al2, al2023, bottlerocket or windows2019, 2022 or 2025, with @latest or @ and a version"
        )
    };
    let (family, version) = alias.split_once('@').filter(|(_, version)| !version.is_empty()).ok_or_else(refuse)?;
    let release = |name: String| {
        if version == "latest" { "recommended".into() } else { format!("{name}-{kubernetes}-{version}") }
    };
    let eks = format!("eks/optimized-ami/{kubernetes}");
    let architectures = ["x86_64", "arm64"];
    let paths: Vec<(String, Vec<Accelerator>)> = match family {
        "al2023" => {
            let variants = [("standard", Plain), ("nvidia", Nvidia), ("neuron", Neuron)];
            let path = |arch, (variant, serves)| {
                (
                    format!(
                        "{eks}/amazon-linux-2023/{arch}/{variant}/{}",
                        release(format!("amazon-eks-node-al2023-{arch}-{variant}"))
                    ),
                    vec![serves],
                )
            };
            architectures.iter().flat_map(|arch| variants.map(|variant| path(arch, variant))).collect()
        }
        "al2" => [("", vec![Plain]), ("-arm64", vec![Plain]), ("-gpu", vec![Nvidia, Neuron])]
            .map(|(variant, serves)| {
                (format!("{eks}/amazon-linux-2{variant}/{}", release(format!("amazon-eks{variant}-node"))), serves)
            })
            .into(),
        "bottlerocket" => {
            let path = |arch, (variant, serves)| {
                (
                    format!("bottlerocket/aws-k8s-{kubernetes}{variant}/{arch}/{}", version.trim_start_matches('v')),
                    serves,
                )
            };
            architectures
                .iter()
                .flat_map(|arch| {
                    [("", vec![Plain, Neuron]), ("-nvidia", vec![Nvidia])].map(|variant| path(arch, variant))
                })
                .collect()
        }
        "windows2019" | "windows2022" | "windows2025" if version == "latest" => {
            let year = family.trim_start_matches("windows");
            vec![(
                format!("ami-windows-latest/Windows_Server-{year}-English-Core-EKS_Optimized-{kubernetes}"),
                Vec::new(),
            )]
        }
        _ => return Err(refuse()),
    };
    Ok(paths.into_iter().map(|(path, serves)| (format!("/aws/service/{path}/image_id"), serves)).collect())
}

#[test]
fn each_family_has_its_paths() {
    for (alias, path) in [
        ("al2023@latest", "eks/optimized-ami/1.33/amazon-linux-2023/arm64/standard/recommended"),
        (
            "al2023@v20260101",
            "eks/optimized-ami/1.33/amazon-linux-2023/x86_64/nvidia/amazon-eks-node-al2023-x86_64-nvidia-1.33-v20260101",
        ),
        ("al2@v20240807", "eks/optimized-ami/1.33/amazon-linux-2-gpu/amazon-eks-gpu-node-1.33-v20240807"),
        ("bottlerocket@v1.20.4", "bottlerocket/aws-k8s-1.33-nvidia/arm64/1.20.4"),
        ("windows2022@latest", "ami-windows-latest/Windows_Server-2022-English-Core-EKS_Optimized-1.33"),
    ] {
        let found = parameters(alias, "1.33").unwrap();
        assert!(found.iter().any(|(name, _)| *name == format!("/aws/service/{path}/image_id")), "{found:?}");
    }
    assert!(
        ["ubuntu@latest", "al2023", "al2023@", "windows2022@v1"].iter().all(|alias| parameters(alias, "1.33").is_err())
    );
}
