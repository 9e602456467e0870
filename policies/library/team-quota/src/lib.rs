//! Holds teams to quotas of dollars and vCPUs. A node is charged to namespaces by their pods' requests.

use std::collections::BTreeMap;

use plimsoll_sdk::LaunchGate;
use plimsoll_sdk::launch_gate::{Offering, Request, Verdict};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct TeamQuota {
    /// By the team's name.
    teams: BTreeMap<String, Team>,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Team {
    /// Its namespaces. By default, the one that has its name.
    namespaces: Option<Vec<String>>,
    /// At list prices.
    dollars_per_hour: Option<f64>,
    vcpus: Option<f64>,
}

/// A team with pods on the planned node.
struct Account<'a> {
    name: &'a str,
    team: &'a Team,
    share: f64,
    dollars: f64,
    vcpus: f64,
}

impl Account<'_> {
    fn overrun(&self, offering: &Offering) -> Option<String> {
        // Shares are fractions, so a sum that should reach the quota may pass it by a hair.
        let passed =
            |quota: Option<f64>, used: f64, adds: f64| quota.filter(|quota| used + adds * self.share > quota + 1e-4);
        let (name, dollars, vcpus) = (self.name, self.dollars, self.vcpus);
        let by_price = passed(self.team.dollars_per_hour, dollars, offering.price as f64 / 1e6);
        by_price.map(|quota| format!("team {name} uses ${dollars:.2} of its ${quota:.2} an hour")).or_else(|| {
            let quota = passed(self.team.vcpus, vcpus, offering.vcpus.into())?;
            Some(format!("team {name} uses {vcpus:.1} of its {quota} vCPUs"))
        })
    }
}

impl LaunchGate for TeamQuota {
    fn gate(&self, request: &Request) -> Verdict {
        let mut accounts = Vec::new();
        for (name, team) in &self.teams {
            let owns = |namespace| team.namespaces.as_ref().map_or(namespace == name, |own| own.contains(namespace));
            let share = request.workloads.iter().filter(|each| owns(&each.namespace)).map(|each| each.share).sum();
            if share > 0.0 {
                let used = request.namespaces.iter().filter(|total| owns(&total.namespace));
                let (price, vcpus) = used.fold((0, 0.0), |sum, total| (sum.0 + total.price, sum.1 + total.vcpus));
                accounts.push(Account { name, team, share, dollars: price as f64 / 1e6, vcpus });
            }
        }
        let overrun = |offering: &Offering| accounts.iter().find_map(|account| account.overrun(offering));
        match request.offerings.iter().find_map(overrun) {
            None => Verdict::Allow,
            Some(why) if request.offerings.iter().all(|offering| overrun(offering).is_some()) => Verdict::Wait(why),
            Some(why) => request.exclude(why, |offering| overrun(offering).is_some()),
        }
    }
}

plimsoll_sdk::export!(TeamQuota: LaunchGate, SettingsSchema);

#[test]
fn a_team_gets_only_the_offerings_that_its_quota_has_room_for() {
    use plimsoll_sdk::launch_gate::NamespaceTotal;
    use plimsoll_sdk::testing::{configured, gate_request};
    let settings = r#"{"teams": {"shop": {"namespaces": ["cart", "pay"], "dollarsPerHour": 1}, "ml": {"vcpus": 9}}}"#;
    let policy: TeamQuota = configured(settings).unwrap();
    let total = |name: &str| NamespaceTotal { namespace: name.into(), vcpus: 8.0, price: 950_000, extra: vec![] };
    let verdict = |name| policy.gate(&Request { namespaces: vec![total("pay"), total("ml")], ..gate_request(name) });
    assert!(matches!(verdict("cart"), Verdict::Exclude(excluded) if excluded.offerings == [1]));
    assert_eq!(verdict("ml"), Verdict::Wait("team ml uses 8.0 of its 9 vCPUs".into()));
    assert_eq!(verdict("other"), Verdict::Allow);
}
