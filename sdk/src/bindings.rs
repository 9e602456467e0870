//! Generated bindings. Each hook is a world of its own, so that a module can export any subset.

pub mod module {
    wit_bindgen::generate!({
        world: "module",
        pub_export_macro: true,
        export_macro_name: "export_module",
        generate_unused_types: true,
        additional_derives: [PartialEq],
    });
}

macro_rules! hook {
    ($name:ident, $world:tt, $export:tt) => {
        pub mod $name {
            wit_bindgen::generate!({
                world: $world,
                pub_export_macro: true,
                export_macro_name: $export,
                additional_derives: [PartialEq],
                with: { "plimsoll:policy/types@1.0.0": crate::bindings::module::plimsoll::policy::types },
            });
        }
    };
}

hook!(overhead, "overhead-hook", "export_overhead");
hook!(ip_headroom, "ip-headroom-hook", "export_ip_headroom");
hook!(zone_spread, "zone-spread-hook", "export_zone_spread");
hook!(subnet_rank, "subnet-rank-hook", "export_subnet_rank");
hook!(offering_price, "offering-price-hook", "export_offering_price");
hook!(disruption_veto, "disruption-veto-hook", "export_disruption_veto");
hook!(move_review, "move-review-hook", "export_move_review");
