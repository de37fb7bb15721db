//! A fabric as configuration.

use crate::Fabric;
use muster_model::config::Switch;

impl Fabric {
    /// For `muster.toml`.
    pub fn to_toml(&self) -> String {
        let table = |switch: &Switch| {
            let pairs = [("name", &switch.name), ("nodes", &switch.nodes), ("switches", &switch.switches)];
            // JSON's escapes are TOML's too.
            let lines = pairs
                .iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(key, value)| format!("{key} = {}\n", serde_json::json!(value)));
            format!("{}[[switches]]\n{}", self.comment(switch), lines.collect::<String>())
        };
        self.switches.iter().map(table).collect::<Vec<_>>().join("\n")
    }

    /// For `topology.conf`.
    pub fn to_slurm(&self) -> String {
        let line = |switch: &Switch| {
            let kind = if self.is_blocks && switch.switches.is_empty() { "Block" } else { "Switch" };
            let lists = [("Nodes", &switch.nodes), ("Switches", &switch.switches)];
            let lists =
                lists.iter().filter(|(_, list)| !list.is_empty()).map(|(key, list)| format!(" {key}={list}"));
            format!("{}{kind}Name={}{}\n", self.comment(switch), switch.name, lists.collect::<String>())
        };
        self.switches.iter().map(line).collect()
    }

    fn comment(&self, switch: &Switch) -> String {
        let real = self.real_switches.get(&switch.name).filter(|names| !names.is_empty());
        // Slurm would join the next line to one that ends in a backslash.
        real.map(|names| format!("# {}\n", names.join(", ").replace('\\', "/"))).unwrap_or_default()
    }
}
