//! Turn a node's facts into resources and features, and deal its devices out.
//!
//! Everything here is plain data, so a native test builds its own [`Facts`], [`Choice`] or [`Grant`].

mod facts;

use crate::Settings;
use crate::bindings::Exported;
use crate::bindings::gres::exports::muster::plugin::devices;
use crate::bindings::host::hardware;

pub use devices::{Choice, Contradiction, Count, Device, Grant, Inventory, OptionSupport};
pub use facts::{Declared, Facts, Gpu, Instance, Port, Slot};

/// `None` unsets a variable.
pub type Variables = Vec<(String, Option<String>)>;

pub trait Gres {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.expect_none()
    }

    /// On the node, and again whenever its facts change.
    fn discover(&mut self, facts: &Facts) -> Inventory;

    /// On the controller: the indices of `choice.count` of one node's free devices.
    fn pick(&mut self, choice: &Choice) -> Vec<u32> {
        choice.free.iter().take(choice.count as usize).map(|device| device.index).collect()
    }

    /// On the node, for every job, even one with no device.
    fn environment(&mut self, grant: &Grant) -> Variables;
}

impl Device {
    /// One of the resource `name`, of which nothing else is known.
    pub fn new(name: &str, index: u32, id: impl Into<String>) -> Self {
        Self { name: name.into(), index, id: id.into(), ..Self::default() }
    }

    pub fn in_slot(self, slot: &Slot) -> Self {
        Self { cpus: slot.cpus.clone(), pci_path: slot.path.clone(), ..self }
    }

    /// Higher for a device that is nearer: 1 for the same CPUs, and 1 more for each PCI bridge that they share.
    pub fn nearness(&self, other: &Self) -> usize {
        let bridges = self.pci_path.split('/').zip(other.pci_path.split('/'));
        usize::from(self.cpus == other.cpus) + bridges.take_while(|(a, b)| a == b && !a.is_empty()).count()
    }
}

impl Choice {
    /// Of these free devices, with no CPU busy.
    pub fn of(free: Vec<Device>, count: u32) -> Self {
        Self { free, count, ..Self::default() }
    }

    /// How many of the CPUs beside a device no job has.
    pub fn idle_cpus(&self, device: &Device) -> usize {
        let is_idle =
            |cpu: &u32| self.busy_cpus.get(*cpu as usize / 64).is_none_or(|word| word >> (cpu % 64) & 1 == 0);
        device.cpus.iter().flat_map(|&(first, last)| first..=last).filter(is_idle).count()
    }
}

impl Grant {
    /// Of these devices alone, on a node that does not fence them.
    pub fn of(devices: Vec<Device>) -> Self {
        Self { devices, ..Self::default() }
    }
}

impl Inventory {
    /// Adds a feature, unless it is there already.
    pub fn feature(&mut self, feature: impl Into<String>) {
        let feature = feature.into();
        if !self.features.contains(&feature) {
            self.features.push(feature);
        }
    }

    /// Takes a declared feature from the node, and has `muster doctor` say what was found instead.
    pub fn overrule(&mut self, feature: &str, found: impl Into<String>) {
        self.overruled.push(feature.into());
        self.contradictions
            .push(Contradiction { declared: format!("the feature {feature}"), found: found.into() });
    }
}

/// The bindings cannot derive it for some records and not others.
macro_rules! defaults {
    ($($record:ident { $($field:ident),* })*) => {
        $(impl Default for $record {
            fn default() -> Self {
                Self { $($field: Default::default()),* }
            }
        })*
    };
}

defaults! {
    Device { name, index, id, model, files, cpus, pci_path, links, part_of, fault }
    Inventory { claims, devices, counts, features, overruled, contradictions, options, unfit }
    Choice { free, count, beside, busy_cpus }
    Grant { devices, others, reachable }
    Declared { name, model, count, indices, files }
    Slot { address, path, cpus }
}

impl<E: Exported<dyn Gres>> devices::Guest for E {
    fn discover(facts: &hardware::Facts) -> Inventory {
        E::with(|plugin| plugin.discover(&facts.into()))
    }

    fn pick(choice: Choice) -> Vec<u32> {
        E::with(|plugin| plugin.pick(&choice))
    }

    fn environment(grant: Grant) -> Variables {
        E::with(|plugin| plugin.environment(&grant))
    }
}

#[macro_export]
macro_rules! export_gres {
    ($($plugin_and_manifest:tt)*) => {
        $crate::export_world!(gres, Gres, $($plugin_and_manifest)*);
    };
}
