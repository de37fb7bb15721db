//! What every seed shares: the compiled plugins, and the cluster's shape.

use crate::fate::Fate;
use muster_model::config::{Config, PluginConfig, PreemptMode};
use muster_model::{Hardware, PluginSetup};
use muster_runtime::{Compiled, Description, Facts, GresPlugin, Lineup, Runtime};
use std::collections::BTreeMap;
use std::path::Path;

pub const NODES: [&str; 4] = ["n1", "n2", "n3", "n4"];
pub const CPUS: u32 = 4;
pub const MEMORY_MIB: u64 = 4000;
/// The time limit, in seconds, on which the faulty plugins trap.
pub const MARK: u32 = 7 * 60;

const CONFIG: &str = r#"
cluster = "test"
state_dir = "state"
controller = { address = "127.0.0.1:1" }
settings = { node_timeout_seconds = 10, kill_wait_seconds = 3, keep_finished_seconds = 60 }
licenses = { solver = 1 }
[[nodes]]
names = "n[1-3]"
emulate = { sockets = 1, cores_per_socket = 4, threads_per_core = 1, memory_mib = 4000 }
[[nodes]]
names = "n4"
gres = [{ name = "gpu", model = "a100", count = 2 }]
emulate = { sockets = 2, cores_per_socket = 2, threads_per_core = 1, memory_mib = 4000 }
[[partitions]]
name = "low"
nodes = "ALL"
default = true
[[partitions]]
name = "high"
nodes = "ALL"
priority_tier = 2
"#;

pub struct Kit {
    plugins: BTreeMap<&'static str, Compiled>,
    config: Config,
    pub hardware: Vec<Hardware>,
}

impl Kit {
    pub fn new() -> Self {
        let runtime = Runtime::new(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("simulation")).unwrap();
        let built_in = ["defaults", "age", "multifactor", "backfill", "fifo", "tree", "gpu"];
        let built_in = built_in.map(|name| (name, runtime.built_in_named(name).unwrap().unwrap()));
        let faulty =
            ["faulty-admission", "faulty-priority", "faulty-scheduler", "faulty-topology"].map(|name| {
                let bytes =
                    std::fs::read(Path::new(env!("OUT_DIR")).join(name).with_extension("wasm")).unwrap();
                (name, runtime.compile(&bytes).unwrap())
            });
        let config = Config::parse(CONFIG, "/".as_ref()).unwrap();
        let mut kit =
            Self { plugins: built_in.into_iter().chain(faulty).collect(), config, hardware: Vec::new() };
        let describe = |group: usize| {
            let facts = Facts { declared: kit.config.nodes[group].clone(), ..Facts::default() };
            Description::of([&kit.gpu()], &facts).0.hardware
        };
        kit.hardware = [0, 0, 0, 1].map(describe).into();
        kit
    }

    pub fn config(&self, fate: &mut Fate) -> Config {
        let mut config = self.config.clone();
        let modes = [PreemptMode::Off, PreemptMode::Requeue, PreemptMode::Cancel, PreemptMode::Suspend];
        config.partitions[0].preempt_mode = Some(fate.pick(&modes));
        config.partitions[0].grace_seconds = fate.pick(&[0, 3]);
        config
    }

    /// With a store of its own, and a deadline that no busy machine will meet.
    pub fn plugin(&self, name: &str) -> (Compiled, PluginSetup) {
        let compiled = self.plugins[name].on_scratch();
        let config = PluginConfig { deadline_ms: Some(600_000), ..PluginConfig::default() };
        let setup = PluginSetup { plugin: compiled.plugin.clone(), config };
        (compiled, setup)
    }

    pub fn gpu(&self) -> GresPlugin {
        let (compiled, setup) = self.plugin("gpu");
        GresPlugin::start(&compiled, &setup).unwrap()
    }

    pub fn sound_lineup(&self, fate: &mut Fate) -> Lineup {
        Lineup {
            priority: self.plugin(fate.pick(&["age", "multifactor"])),
            scheduler: self.plugin(fate.pick(&["backfill", "backfill", "fifo"])),
            topology: self.plugin("tree"),
        }
    }

    /// One of them traps on marked jobs, and may soon trap on any.
    pub fn faulty_lineup(&self, fate: &mut Fate) -> Lineup {
        let mut lineup = self.sound_lineup(fate);
        let (place, name) = match fate.random.u8(..3) {
            0 => (&mut lineup.priority, "faulty-priority"),
            1 => (&mut lineup.scheduler, "faulty-scheduler"),
            _ => (&mut lineup.topology, "faulty-topology"),
        };
        *place = self.plugin(name);
        if fate.one_in(2) {
            place.1.config.settings.insert("after".into(), 3.into());
        }
        lineup
    }
}
