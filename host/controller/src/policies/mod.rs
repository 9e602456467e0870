//! Keeps the NodePolicies in force current. A change is compiled beside the core and swapped in between plans, and
//! one that fails, then or in its first real calls, leaves the last good version to answer.

mod last_good;
mod loader;
mod state;

pub use loader::PolicyLoader;
pub use state::PolicyState;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Action;
    use crate::testing::*;

    fn spread(settings: Value) -> Value {
        policy("even", json!({"builtin": "zone-spread"}), settings)
    }

    fn harness() -> Harness {
        let objects = [pool("default", &["m5"]).with_policies("even"), spread(json!({"maxSkew": 1}))];
        Harness::new(PolicyLoader::new(SANDBOX.0.clone(), SANDBOX.1.clone()), objects)
    }

    #[test]
    fn a_policy_is_compiled_put_in_force_and_copied() {
        let mut harness = harness();
        let copy = "CreateConfigMap ConfigMap kube-system/plimsoll-policy-even";
        assert_eq!(harness.run(2), ["FollowConfigMaps", "Compile NodePolicy even", copy]);
        assert!(harness.world().policies.readiness(&["even".into()]).is_ok());
    }

    #[test]
    fn a_pool_is_in_doubt_while_its_policy_compiles() {
        let mut harness = harness();
        harness.hanging = vec![Action::Compile];
        harness.run(2);
        assert!(!harness.world().policies.are_as_written(&["even".into()]));
        assert!(harness.world().planning_snapshot(&mut Vec::new()).pools.is_empty());
    }

    #[test]
    fn a_version_that_fails_to_load_leaves_the_last_one_and_is_tried_once() {
        let mut harness = harness();
        harness.run(2);
        harness.apply(spread(json!({"maxSkew": "wide"})));
        assert_eq!(harness.run(30), ["Compile NodePolicy even"]);
        assert_eq!(harness.events, ["Loaded", "LoadFailed"]);
        assert!(harness.world().policies.set.named.contains_key("even"));
    }
}
