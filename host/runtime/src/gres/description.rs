//! A node as all its gres plugins together describe it.

use super::{Facts, GresPlugin};
use crate::PluginError;
use crate::bindings::guest::devices;
use muster_model::{Contradiction, Device, DeviceFault, Gres, GresShare, Hardware, OptionSupport};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Description {
    pub hardware: Hardware,
    /// Those out of service too, since a job may still have one.
    pub devices: Vec<NodeDevice>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeDevice {
    pub plugin: String,
    pub resource: String,
    pub model: Option<String>,
    pub device: Device,
    pub files: Vec<String>,
    pub fault: Option<String>,
}

impl Description {
    /// A plugin that fails adds nothing, and is given with its error.
    pub fn of<'a>(
        plugins: impl IntoIterator<Item = &'a GresPlugin>,
        facts: &Facts,
    ) -> (Self, Vec<(String, PluginError)>) {
        let (mut inventories, mut failures, mut owners) = (Vec::new(), Vec::new(), Vec::new());
        for plugin in plugins {
            let name = plugin.name();
            owners.insert(0, (name.to_owned(), name));
            match plugin.discover(facts) {
                Ok(inventory) => {
                    owners.extend(inventory.claims.iter().map(|claim| (claim.clone(), name)));
                    inventories.push((name, inventory));
                }
                Err(error) => failures.push((name.to_owned(), error)),
            }
        }
        for (name, inventory) in &inventories {
            let of_counts = inventory.counts.iter().map(|count| &count.name);
            let mut listed: Vec<_> =
                inventory.devices.iter().map(|device| &device.name).chain(of_counts).collect();
            listed.dedup();
            owners.extend(listed.into_iter().map(|resource| (resource.clone(), *name)));
        }

        let mut this = Self { hardware: bare(facts), devices: Vec::new() };
        for (name, mut inventory) in inventories {
            let owns = |resource: &str| {
                owners.iter().find(|(known, _)| known == resource).is_some_and(|it| it.1 == name)
            };
            inventory.devices.retain(|device| owns(&device.name));
            inventory.counts.retain(|count| owns(&count.name));
            this.add(name, inventory);
        }
        this.hardware.give_features(&facts.declared.features, &facts.declared.features);
        (this, failures)
    }

    /// The devices that these shares name. The error says which the node lacks.
    pub fn devices_of(&self, shares: &[GresShare]) -> Result<Vec<&NodeDevice>, String> {
        let find = |name: &str, index: u32| {
            let found = self.devices.iter().find(|it| it.resource == name && it.device.index == index);
            found.ok_or_else(|| format!("the job was given {name} {index}, which the node lacks"))
        };
        shares.iter().flat_map(|share| share.devices.iter().map(|&index| find(&share.name, index))).collect()
    }

    /// The files that a process with only these devices must not open.
    pub fn closed_files(&self, own: &[&NodeDevice]) -> Vec<&str> {
        let all = self.devices.iter().flat_map(|device| &device.files);
        let mut closed: Vec<_> =
            all.filter(|file| !own.iter().any(|it| it.files.contains(file))).map(String::as_str).collect();
        closed.sort_unstable();
        closed.dedup();
        closed
    }

    fn add(&mut self, plugin: &str, inventory: devices::Inventory) {
        for devices::Device { name, index, id, model, files, cpus, pci_path, links, part_of, fault } in
            inventory.devices
        {
            let device = Device { index, id, cpus, pci_path, links, part_of };
            match fault.clone() {
                // One line for a GPU is enough, however many shares it has.
                Some(_) if device.part_of.is_some() => {}
                Some(reason) => {
                    let fault = DeviceFault { resource: name.clone(), index, id: device.id.clone(), reason };
                    self.hardware.health.out_of_service.push(fault);
                }
                None => {
                    let gres = self.gres(plugin, &name, &model);
                    gres.count += 1;
                    gres.devices.push(device.clone());
                }
            }
            self.devices.push(NodeDevice {
                plugin: plugin.into(),
                resource: name,
                model,
                device,
                files,
                fault,
            });
        }
        for devices::Count { name, model, count } in inventory.counts {
            let gres = self.gres(plugin, &name, &model);
            if gres.devices.is_empty() {
                gres.count = gres.count.saturating_add(count);
            }
        }
        let Hardware { features, options, health, .. } = &mut self.hardware;
        for feature in inventory.features {
            if !features.contains(&feature) {
                features.push(feature);
            }
        }
        options.extend(inventory.options.into_iter().map(
            |devices::OptionSupport { name, accepted, refused, otherwise }| OptionSupport {
                option: name,
                accepted,
                refused,
                otherwise,
            },
        ));
        health.overruled.extend(inventory.overruled);
        let contradiction = |devices::Contradiction { declared, found }| Contradiction { declared, found };
        health.contradictions.extend(inventory.contradictions.into_iter().map(contradiction));
        health.unfit = health.unfit.take().or(inventory.unfit);
    }

    fn gres(&mut self, plugin: &str, name: &str, model: &Option<String>) -> &mut Gres {
        let all = &mut self.hardware.gres;
        let at =
            all.iter().position(|known| known.name == name && known.model == *model).unwrap_or_else(|| {
                all.push(Gres {
                    name: name.into(),
                    model: model.clone(),
                    plugin: plugin.into(),
                    ..Gres::default()
                });
                all.len() - 1
            });
        &mut all[at]
    }
}

/// Processors, memory and scratch space.
fn bare(Facts { declared, machine, .. }: &Facts) -> Hardware {
    if declared.emulate.is_some() {
        return Hardware { gres: Vec::new(), ..declared.declared_hardware() };
    }
    let (sockets, cores_per_socket, threads_per_core) = machine.grid();
    let mut hardware = Hardware {
        cpus: machine.cpus.len() as u32,
        sockets,
        cores_per_socket,
        threads_per_core,
        memory_mib: machine.memory_mib,
        tmp_mib: machine.tmp_mib,
        ..Hardware::default()
    };
    hardware.health.warnings.clone_from(&machine.problems);
    hardware
}

impl NodeDevice {
    /// As the controller knows it.
    pub fn of(gres: &Gres, device: &Device) -> Self {
        let (plugin, resource, model) = (gres.plugin.clone(), gres.name.clone(), gres.model.clone());
        Self { plugin, resource, model, device: device.clone(), files: Vec::new(), fault: None }
    }

    pub(super) fn to_wit(&self) -> devices::Device {
        let Self { resource: name, model, device, files, fault, .. } = self.clone();
        let Device { index, id, cpus, pci_path, links, part_of } = device;
        devices::Device { name, index, id, model, files, cpus, pci_path, links, part_of, fault }
    }
}
