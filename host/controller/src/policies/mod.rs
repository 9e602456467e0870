//! Keeps the NodePolicies in force current. A change is compiled beside the core and swapped in between plans, and
//! one that fails, then or in its first real calls, leaves the last good version to answer.

mod data;
mod images;
mod last_good;
mod loader;
mod sources;
mod state;

pub use images::ImageChooser;
pub use last_good::spec_of_copy;
pub use loader::PolicyLoader;
pub use state::PolicyState;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Action;
    use crate::provisioning::Provisioner;
    use crate::reconciler::register;
    use crate::reporting::Statuses;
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
    fn every_swap_is_told_and_counted_a_rollback_too() {
        let mut harness = harness();
        for skew in [1, 2, 1] {
            harness.apply(spread(json!({"maxSkew": skew})));
            harness.run(2);
        }
        assert_eq!(harness.events, ["Loaded"; 3]);
        assert!(harness.world().metrics.render().contains(r#"plimsoll_policy_swaps_total{policy="even"} 3"#));
    }

    #[test]
    fn a_pool_waits_for_its_first_pull_and_no_longer() {
        let mut harness = harness();
        harness.apply(policy("even", json!({"oci": "registry.example/even:v1"}), json!({})));
        harness.run(2);
        assert!(harness.world().policies.is_pending("even"));
        harness.answer(Action::Pull, lost());
        assert_eq!(harness.run(5), NOTHING);
        assert!(
            !harness.world().policies.is_pending("even") && !harness.world().policies.are_as_written(&["even".into()])
        );
        assert_eq!(harness.run(10), ["Pull"]);
    }

    #[test]
    fn a_pool_launches_nothing_until_its_image_is_chosen() {
        let loader = PolicyLoader::new(SANDBOX.0.clone(), SANDBOX.1.clone());
        let objects = [
            pool("default", &["m5"]).with_policies("soak"),
            policy("soak", json!({"builtin": "image-soak"}), json!({"hours": 1})),
        ];
        let mut harness =
            Harness::of(vec![register(loader), register(ImageChooser::default())], Default::default(), objects);
        harness.hanging = vec![Action::ChooseImages];
        harness.run(2);
        assert!(harness.world().awaits_images() && harness.world().view().pools().0.is_empty());
        harness.answer_late(Action::ChooseImages, |_| {});
        harness.run(1);
        assert!(harness.world().view().pools().0[0].image_policy.as_ref().unwrap().starts_with("soak@"));
    }

    #[test]
    fn a_policy_says_when_it_is_overridden_and_a_shadow_when_it_fails() {
        let loader = PolicyLoader::new(SANDBOX.0.clone(), SANDBOX.1.clone());
        let later = policy("later", json!({"builtin": "zone-spread"}), json!({}));
        let module = json!({"file": plimsoll_rig::repository("tests/modules/unruly.wasm")});
        let shadow = policy("shadow", module, json!({"vice": "panic"})).with(json!({"spec": {"mode": "Shadow"}}));
        let objects = [
            pool("default", &["m5"]).with_policies("even,later,shadow"),
            spread(json!({})),
            later,
            shadow,
            pending("web", 500),
        ];
        let reconcilers =
            vec![register(loader), register(Provisioner::new(&Default::default())), register(Statuses::default())];
        let mut harness = Harness::of(reconcilers, Default::default(), objects);
        harness.run(30);
        let holds = |name: &str, kind| harness.store.index.policies[name].conditions.is_true(kind);
        assert_eq!([holds("even", "Effective"), holds("later", "Effective")], [false, true]);
        assert_eq!([holds("even", "Ready"), holds("shadow", "Ready")], [true, false]);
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
