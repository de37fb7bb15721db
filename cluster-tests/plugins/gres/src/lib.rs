//! Gives each node eight devices. It fails to pick seven, and to describe six.

use muster_sdk::Settings;
use muster_sdk::gres::{Choice, Device, Facts, Grant, Gres, Inventory, Variables};
use muster_test_faults::Faulty;

struct Plugin(Faulty);

impl Gres for Plugin {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        self.0.configure(settings)
    }

    fn discover(&mut self, _: &Facts) -> Inventory {
        let devices = (0..8).map(|index| Device::new("faulty-gres", index, format!("w{index}")));
        Inventory { devices: devices.collect(), features: vec!["widgets".into()], ..Inventory::default() }
    }

    fn pick(&mut self, Choice { free, count, .. }: &Choice) -> Vec<u32> {
        let count = *count as usize;
        let astray = self.0.meet(count == 7);
        free.iter()
            .rev()
            .cycle()
            .take(if astray { count * self.0.bulk() } else { count })
            .map(|device| device.index + 1000 * u32::from(astray))
            .collect()
    }

    fn environment(&mut self, Grant { devices, .. }: &Grant) -> Variables {
        let name = if self.0.meet(devices.len() == 6) { "A=B" } else { "WIDGETS" };
        vec![(name.into(), Some(devices.iter().map(|device| device.id.as_str()).collect()))]
    }
}

muster_sdk::export_gres!(Plugin(Faulty::default()), muster_test_faults::manifest());
