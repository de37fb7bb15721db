//! The generated host side of `wit/`.
//!
//! One world holds every interface. A plugin's exports are looked up one interface at a time, so
//! that it may leave out the optional ones.
#![allow(unsafe_code, reason = "the generated code crosses the component boundary")]

pub const WIT_VERSION: &str = "1.0.0";

wasmtime::component::bindgen!({
    path: "../../wit",
    inline: "
        package muster:host;
        world host {
            include muster:plugin/basics@1.0.0;
            import muster:plugin/site@1.0.0;
            import muster:plugin/placement@1.0.0;
            export muster:plugin/lifecycle@1.0.0;
            export muster:plugin/admit@1.0.0;
            export muster:plugin/prioritize@1.0.0;
            export muster:plugin/choose-nodes@1.0.0;
            export muster:plugin/schedule@1.0.0;
            export muster:plugin/devices@1.0.0;
            export muster:plugin/subscribe@1.0.0;
            export muster:plugin/around-job@1.0.0;
            export muster:plugin/task-set-up@1.0.0;
            export muster:plugin/health@1.0.0;
            export muster:plugin/job-events@1.0.0;
        }
    ",
    world: "muster:host/host",
    imports: { default: trappable },
    with: {
        "muster:plugin/jobs.job": crate::imports::JobHandle,
        "muster:plugin/runs.run": crate::HookJob,
        "muster:plugin/launches.launch": crate::HookLaunch,
        "muster:plugin/hardware.facts": crate::Facts,
        "muster:plugin/hardware.gpu": crate::gres::GpuHandle,
        "muster:plugin/hardware.port": crate::gres::PortHandle,
    },
});

pub use exports::muster::plugin as guest;
pub use muster::plugin as host;
