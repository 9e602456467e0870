//! Generated bindings. Each hook is a world of its own, so that a module can export any subset.

pub mod module {
    wit_bindgen::generate!({
        world: "module",
        pub_export_macro: true,
        export_macro_name: "export_module",
        generate_unused_types: true,
        additional_derives: [PartialEq, serde::Deserialize],
    });
}

#[allow(non_snake_case)]
pub mod SettingsSchema {
    wit_bindgen::generate!({ world: "settings-schema-export", pub_export_macro: true, export_macro_name: "export" });
}

/// Makes a module that is named after the trait, which is how `export!` finds it.
macro_rules! worlds {
    ($($name:ident $world:tt [$($derive:path)?],)+) => {$(
        #[allow(non_snake_case)]
        pub mod $name {
            wit_bindgen::generate!({
                world: $world,
                pub_export_macro: true,
                export_macro_name: "export",
                additional_derives: [PartialEq, $($derive)?],
                with: { "plimsoll:policy/types@1.0.0": crate::bindings::module::plimsoll::policy::types },
            });
        }
    )+};
}

worlds! {
    Overhead "overhead-hook" [serde::Deserialize],
    IpHeadroom "ip-headroom-hook" [],
    ZoneSpread "zone-spread-hook" [],
    SubnetRank "subnet-rank-hook" [],
    OfferingPrice "offering-price-hook" [],
    DisruptionVeto "disruption-veto-hook" [],
    MoveReview "move-review-hook" [],
    LaunchGate "launch-gate-hook" [],
    ImageChoice "image-choice-hook" [],
    DrainOrder "drain-order-hook" [],
    Data "data-export" [],
}
