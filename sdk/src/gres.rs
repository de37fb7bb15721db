//! Manage the devices of the generic resource that has the plugin's name.

use crate::Settings;
use crate::bindings::Exported;
use crate::bindings::gres::exports::muster::plugin::devices;

pub use crate::bindings::host::hardware::{Declared, Facts, Gpu};
pub use devices::{Device, Inventory};

pub trait Gres {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.expect_none()
    }

    /// On the node.
    fn discover(&mut self, facts: &Facts) -> Inventory;

    /// On the controller: the indices of `count` of one node's free devices.
    fn pick(&mut self, free: &[Device], count: usize) -> Vec<u32>;

    /// On the node, for every job, even one with no device. `None` unsets a variable.
    fn environment(&mut self, devices: &[Device]) -> Vec<(String, Option<String>)>;
}

impl<E: Exported<dyn Gres>> devices::Guest for E {
    fn discover(facts: &Facts) -> Inventory {
        E::with(|plugin| plugin.discover(facts))
    }

    fn pick(free: Vec<Device>, count: u32) -> Vec<u32> {
        E::with(|plugin| plugin.pick(&free, count as usize))
    }

    fn environment(devices: Vec<Device>) -> Vec<(String, Option<String>)> {
        E::with(|plugin| plugin.environment(&devices))
    }
}

#[macro_export]
macro_rules! export_gres {
    ($($plugin_and_manifest:tt)*) => {
        $crate::export_world!(gres, Gres, $($plugin_and_manifest)*);
    };
}
