//! The settings that every command which plans shares. Their names are Karpenter's, where it has them.

use std::path::PathBuf;

use clap::ValueEnum;
use plimsoll_sandbox::{PolicySet, Runtime, Settings};

#[derive(clap::Args)]
#[command(next_help_heading = "Planning")]
pub struct Planning {
    /// Where pods get their addresses
    #[arg(long, env = "POD_NETWORK", value_enum, default_value_t = PodNetwork::Vpc)]
    pod_network: PodNetwork,

    /// A flat share of memory lost to the hypervisor, as a fraction (0.075), in place of the memory model
    #[arg(long, env = "VM_MEMORY_OVERHEAD_PERCENT", value_name = "FRACTION", value_parser = fraction)]
    vm_memory_overhead_percent: Option<f64>,

    /// ENIs that carry no pod addresses
    #[arg(long, env = "RESERVED_ENIS", value_name = "COUNT")]
    reserved_enis: Option<u32>,

    /// Whether to launch nodes for pods' preferred affinity and ScheduleAnyway spread
    #[arg(long, env = "PREFERENCE_POLICY", value_enum, ignore_case = true, default_value_t = PreferencePolicy::Respect)]
    preference_policy: PreferencePolicy,

    /// Where compiled policy modules are kept [default: ~/.cache/plimsoll]
    #[arg(long, env = "PLIMSOLL_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum PodNetwork {
    /// From the VPC, as the aws-node DaemonSet's settings say
    Vpc,
    /// From a network of their own, so that a node takes one address
    Overlay,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum PreferencePolicy {
    Respect,
    Ignore,
}

fn fraction(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|share| (0.0..1.0).contains(share))
        .ok_or_else(|| "write a fraction below 1, such as 0.075 for 7.5%".into())
}

impl Planning {
    pub fn overlay(&self) -> bool {
        self.pod_network == PodNetwork::Overlay
    }

    pub fn options(&self) -> plimsoll_planner::Options {
        plimsoll_planner::Options { ignore_preferences: self.preference_policy == PreferencePolicy::Ignore }
    }

    /// The compiler and the built-in policies.
    pub fn sandbox(&self) -> anyhow::Result<(Runtime, PolicySet)> {
        let user_cache = || {
            std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")))
        };
        let cache = self.cache_dir.clone().or_else(|| Some(user_cache()?.join("plimsoll")));
        let runtime = Runtime::new(cache.and_then(|folder| std::path::absolute(folder).ok()).as_deref())?;
        let mut defaults = Settings::new();
        defaults.extend(
            self.vm_memory_overhead_percent.map(|share| ("memoryOverheadPercent".into(), (share * 100.0).into())),
        );
        defaults.extend(self.reserved_enis.map(|count| ("reservedENIs".into(), count.into())));
        let policies = PolicySet::new(&runtime, defaults)?;
        Ok((runtime, policies))
    }
}
