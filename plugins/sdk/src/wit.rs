//! The bindings. Each export has a world of its own, so that a plugin exports only what it has.

wit_bindgen::generate!({
    path: "wit",
    inline: "package sortyard:sdk; world imports { import sortyard:plugin/types@0.1.0; import sortyard:plugin/host@0.1.0; }",
    additional_derives: [PartialEq],
    generate_all,
});

macro_rules! export_world {
    ($module:ident, $macro_name:tt, $wit:tt) => {
        pub mod $module {
            wit_bindgen::generate!({
                path: "wit",
                inline: $wit,
                with: { "sortyard:plugin/types@0.1.0": crate::wit::sortyard::plugin::types },
                generate_all,
                additional_derives: [PartialEq],
                pub_export_macro: true,
                export_macro_name: $macro_name,
            });
            pub use self::exports::sortyard::plugin::$module as api;
        }
    };
}

export_world!(
    publish,
    "export_publish",
    "package sortyard:sdk; world publish { export sortyard:plugin/publish@0.1.0; }"
);
export_world!(dedup, "export_dedup", "package sortyard:sdk; world dedup { export sortyard:plugin/dedup@0.1.0; }");
export_world!(route, "export_route", "package sortyard:sdk; world route { export sortyard:plugin/route@0.1.0; }");
export_world!(
    exhausted,
    "export_exhausted",
    "package sortyard:sdk; world exhausted { export sortyard:plugin/exhausted@0.1.0; }"
);
export_world!(
    dead_letter,
    "export_dead_letter",
    "package sortyard:sdk; world dead-letter { export sortyard:plugin/dead-letter@0.1.0; }"
);
export_world!(
    configure,
    "export_configure",
    "package sortyard:sdk; world configure { import sortyard:plugin/types@0.1.0; export sortyard:plugin/configure@0.1.0; }"
);
