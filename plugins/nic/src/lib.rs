//! InfiniBand and RoCE ports: their features, and which of them are nearest a job's GPUs.

use muster_sdk::gres::{Choice, Contradiction, Device, Facts, Grant, Gres, Inventory, Port, Variables};
use muster_sdk::{Manifest, Settings};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

const RESOURCE: &str = "nic";

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    /// Keeps NCCL and UCX to the nearest ports, even in a job that has not asked for any.
    steer: bool,
}

#[derive(Default)]
struct Nics {
    options: Options,
    /// Those in service, each with its rate.
    ports: Vec<(Device, u32)>,
}

impl Gres for Nics {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.parse().map(|options| self.options = options)
    }

    fn discover(&mut self, facts: &Facts) -> Inventory {
        let mut inventory = Inventory::default();
        self.ports.clear();
        if facts.emulated {
            for (index, declared) in facts.numbered(RESOURCE) {
                let device = Device::new(RESOURCE, index, format!("emulated_{index}:1"));
                inventory.devices.push(Device { model: declared.model.clone(), ..device });
            }
            return inventory;
        }
        for port in facts.ports.iter().filter(|port| port.has_been_active) {
            let fault = (port.state != "ACTIVE").then(|| format!("its link is {}", port.state));
            let device = Device {
                model: Some(kind(port).into()),
                fault,
                ..Device::new(RESOURCE, port.index, name(port)).in_slot(&port.slot)
            };
            self.ports.extend(device.fault.is_none().then(|| (device.clone(), port.megabits)));
            inventory.devices.push(device);
        }
        for family in ["ib", "roce"] {
            let ports = || facts.ports.iter().filter(|port| kind(port) == family);
            let Some(fastest) =
                ports().filter(|port| port.state == "ACTIVE").max_by_key(|port| port.megabits)
            else {
                if facts.features.iter().any(|feature| feature == family) {
                    let states: Vec<_> =
                        ports().map(|port| format!("{} {}", name(port), port.state)).collect();
                    inventory.overrule(
                        family,
                        if states.is_empty() { "no such port".into() } else { states.join(", ") },
                    );
                }
                continue;
            };
            let rate = format!("{family}_rate={}", f64::from(fastest.megabits) / 1000.0);
            let generation = (family == "ib" && !fastest.generation.is_empty())
                .then(|| format!("ib_{}", fastest.generation.to_lowercase()));
            for declared in &facts.features {
                let is_generation =
                    declared.strip_prefix("ib_").is_some_and(|rest| rest.len() == 3 && rest.ends_with("dr"));
                match &generation {
                    Some(found) if is_generation && declared != found => inventory.overrule(declared, found),
                    _ if declared.starts_with(&format!("{family}_rate=")) && *declared != rate => {
                        inventory.overrule(declared, &rate)
                    }
                    _ => {}
                }
            }
            [family.into(), rate]
                .into_iter()
                .chain(generation)
                .for_each(|feature| inventory.feature(feature));
        }
        let declared = facts.declared(RESOURCE).map(|declared| declared.count).sum::<u64>();
        let found = self.ports.len();
        if declared > found as u64 {
            inventory.unfit = Some(format!("{declared} ports declared, and {found} active"));
            inventory
                .contradictions
                .push(Contradiction { declared: format!("nic:{declared}"), found: format!("nic:{found}") });
        }
        inventory
    }

    /// The nearest to each of the job's other devices in turn.
    fn pick(&mut self, choice: &Choice) -> Vec<u32> {
        let (mut free, mut turns): (Vec<_>, _) = (choice.free.iter().collect(), choice.beside.iter().cycle());
        let next = || {
            let beside = turns.next();
            let at =
                (0..free.len()).min_by_key(|&at| Reverse(beside.map(|device| free[at].nearness(device))))?;
            Some(free.remove(at).index)
        };
        std::iter::from_fn(next).take(choice.count as usize).collect()
    }

    fn environment(&mut self, grant: &Grant) -> Variables {
        if self.ports.is_empty() && grant.devices.is_empty() {
            return Vec::new();
        }
        let asked = grant.devices.iter().map(|device| device.id.as_str());
        let names = if grant.devices.is_empty() { self.nearest(&grant.others) } else { asked.collect() };
        let list = Some(names.join(",")).filter(|list| !list.is_empty());
        let mut variables = vec![("MUSTER_NICS".into(), list.clone())];
        if let Some(list) = list.filter(|_| self.options.steer || !grant.devices.is_empty()) {
            // Without the `=`, NCCL takes each as a prefix, and mlx5_1 would match mlx5_10.
            variables.push(("NCCL_IB_HCA".into(), Some(format!("={list}"))));
            variables.push(("UCX_NET_DEVICES".into(), Some(list)));
        }
        variables
    }
}

impl Nics {
    /// One for each GPU. Among ports that are as near and as fast, the GPUs get different ones.
    fn nearest(&self, gpus: &[Device]) -> Vec<&str> {
        let mut names = Vec::new();
        for gpu in gpus.iter().filter(|device| !device.pci_path.is_empty()) {
            let rank = |(port, rate): &&(Device, u32)| {
                Reverse((port.nearness(gpu), *rate, !names.contains(&port.id.as_str())))
            };
            let best = self.ports.iter().min_by_key(rank).map(|(port, _)| port.id.as_str());
            names.extend(best.filter(|name| !names.contains(name)));
        }
        names
    }
}

fn kind(port: &Port) -> &'static str {
    if port.link_layer == "InfiniBand" { "ib" } else { "roce" }
}

fn name(port: &Port) -> String {
    format!("{}:{}", port.adapter, port.number)
}

muster_sdk::export_gres!(Nics::default(), Manifest::new().settings(&Options::default()));

#[cfg(test)]
mod tests {
    use super::*;
    use muster_sdk::gres::Slot;

    fn slot(path: &str) -> Slot {
        Slot { path: path.into(), ..Slot::default() }
    }

    fn port(index: u32, path: &str, state: &str) -> Port {
        let (adapter, link_layer, generation) = (format!("mlx5_{index}"), "InfiniBand".into(), "HDR".into());
        Port {
            index,
            adapter,
            number: 1,
            link_layer,
            state: state.into(),
            has_been_active: true,
            megabits: 200_000,
            generation,
            slot: slot(path),
        }
    }

    #[test]
    fn a_job_is_told_of_the_port_that_shares_most_bridges_with_each_gpu() {
        let ports = vec![port(0, "a/b/1", "ACTIVE"), port(1, "a/c/1", "ACTIVE"), port(2, "d/e/1", "ACTIVE")];
        let mut nics = Nics::default();
        let found = nics.discover(&Facts { ports, ..Facts::default() });
        assert_eq!(found.features, ["ib", "ib_rate=200", "ib_hdr"]);
        let gpus = ["d/f/2", "a/c/2"].map(|path| Device::new("gpu", 0, "").in_slot(&slot(path))).to_vec();
        let told = nics.environment(&Grant { others: gpus.clone(), ..Grant::default() });
        assert_eq!(told, [("MUSTER_NICS".into(), Some("mlx5_2:1,mlx5_1:1".into()))]);
        assert_eq!(nics.pick(&Choice { beside: gpus, ..Choice::of(found.devices, 2) }), [2, 1]);
    }

    #[test]
    fn a_link_that_went_down_is_a_fault_and_a_port_with_no_cable_is_not() {
        let ports = vec![port(0, "", "DOWN"), Port { has_been_active: false, ..port(1, "", "DOWN") }];
        let found =
            Nics::default().discover(&Facts { ports, features: vec!["ib".into()], ..Facts::default() });
        let faults: Vec<_> = found.devices.iter().map(|device| device.fault.as_deref()).collect();
        assert_eq!(faults, [Some("its link is DOWN")]);
        assert_eq!((found.features.len(), found.overruled), (0, vec!["ib".to_owned()]));
    }
}
