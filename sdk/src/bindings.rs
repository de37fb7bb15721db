//! The generated bindings, and the glue that every world shares.
#![allow(
    unsafe_code,
    clippy::undocumented_unsafe_blocks,
    reason = "the generated code crosses the component boundary"
)]

// What worlds share is generated once. A component imports only what its code calls.
wit_bindgen::generate!({
    path: "../wit",
    inline: "
        package muster:sdk;
        world shared {
            include muster:plugin/basics@1.0.0;
            import muster:plugin/launches@1.0.0;
            import muster:plugin/site@1.0.0;
            import muster:plugin/placement@1.0.0;
            import muster:plugin/hardware@1.0.0;
            import muster:plugin/runs@1.0.0;
            export muster:plugin/lifecycle@1.0.0;
        }
    ",
    world: "muster:sdk/shared",
    pub_export_macro: true,
    default_bindings_module: "muster_sdk::bindings",
    generate_all,
});

pub use muster::plugin as host;

macro_rules! world {
    ($module:ident, $path:tt, { $($name:tt: $shared:ident),* }, $exports:tt) => {
        pub mod $module {
            wit_bindgen::generate!({
                path: "../wit",
                inline: $exports,
                pub_export_macro: true,
                default_bindings_module: $path,
                generate_all,
                with: { $($name: crate::bindings::host::$shared,)* },
            });
        }
    };
}

world!(admission, "muster_sdk::bindings::admission", { "muster:plugin/jobs@1.0.0": jobs },
    "package muster:admission; world admission { export muster:plugin/admit@1.0.0; }");
world!(
    priority,
    "muster_sdk::bindings::priority",
    {},
    "package muster:priority; world priority { export muster:plugin/prioritize@1.0.0; }"
);
world!(topology, "muster_sdk::bindings::topology", { "muster:plugin/counts@1.0.0": counts },
    "package muster:topology; world topology { export muster:plugin/choose-nodes@1.0.0; }");
world!(scheduler, "muster_sdk::bindings::scheduler", { "muster:plugin/counts@1.0.0": counts },
    "package muster:scheduler; world scheduler { export muster:plugin/schedule@1.0.0; }");
world!(gres, "muster_sdk::bindings::gres", { "muster:plugin/hardware@1.0.0": hardware },
    "package muster:gres; world gres { export muster:plugin/devices@1.0.0; }");
world!(hooks, "muster_sdk::bindings::hooks", { "muster:plugin/jobs@1.0.0": jobs, "muster:plugin/runs@1.0.0": runs, "muster:plugin/launches@1.0.0": launches },
    "package muster:hooks; world hooks { export muster:plugin/subscribe@1.0.0; export muster:plugin/around-job@1.0.0; export muster:plugin/task-set-up@1.0.0; export muster:plugin/health@1.0.0; export muster:plugin/job-events@1.0.0; }");

/// Implemented by the `export_*!` macros. `P` is the world's trait.
pub trait Exported<P: ?Sized> {
    fn with<T>(call: impl FnOnce(&mut P) -> T) -> T;
}

pub fn manifest(mut manifest: crate::Manifest, [name, version, description]: [&'static str; 3]) -> String {
    manifest.name = name.strip_prefix("muster-plugin-").unwrap_or(name);
    (manifest.version, manifest.description) = (version, description);
    manifest.to_json()
}

/// Also has panics reported, since `configure` is a plugin's first call.
pub fn begin(json: String) -> crate::Settings {
    std::panic::set_hook(Box::new(|panic| host::log::write(host::log::Level::Panic, &panic.to_string())));
    crate::Settings::new(json)
}

#[doc(hidden)]
#[macro_export]
macro_rules! export_world {
    ($world:ident, $trait:ident, $plugin:expr) => {
        $crate::export_world!($world, $trait, $plugin, $crate::Manifest::new());
    };
    ($world:ident, $trait:ident, $plugin:expr, $manifest:expr $(,)?) => {
        #[doc(hidden)]
        pub struct MusterPlugin;

        impl $crate::bindings::Exported<dyn $crate::$world::$trait> for MusterPlugin {
            fn with<T>(call: impl FnOnce(&mut (dyn $crate::$world::$trait + 'static)) -> T) -> T {
                thread_local! {
                    static PLUGIN: std::cell::RefCell<Box<dyn $crate::$world::$trait>> = std::cell::RefCell::new(Box::new($plugin));
                }
                PLUGIN.with_borrow_mut(|plugin| call(plugin.as_mut()))
            }
        }

        impl $crate::bindings::exports::muster::plugin::lifecycle::Guest for MusterPlugin {
            fn manifest() -> String {
                $crate::bindings::manifest($manifest, [env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION")])
            }

            fn configure(json: String) -> Result<(), String> {
                let settings = $crate::bindings::begin(json);
                <Self as $crate::bindings::Exported<_>>::with(|plugin| plugin.configure(&settings))
            }
        }

        // A native linker refuses the exports' names, and native builds are only for unit tests.
        #[cfg(target_arch = "wasm32")]
        const _: () = {
            $crate::bindings::export!(MusterPlugin);
            $crate::bindings::$world::export!(MusterPlugin);
        };
    };
}
