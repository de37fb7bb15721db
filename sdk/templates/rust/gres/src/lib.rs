use muster_sdk::gres::{Choice, Device, Facts, Grant, Gres, Inventory, Variables};
use muster_sdk::{Manifest, Settings};
use serde::{Deserialize, Serialize};

/// Gives each node numbered devices, of the resource that has this plugin's name. Its fields are its settings.
#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Numbered {
    count: u32,
    /// It tells a job which devices it has.
    variable: String,
}

impl Default for Numbered {
    fn default() -> Self {
        Self { count: 4, variable: "MY_DEVICES".into() }
    }
}

impl Gres for Numbered {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.parse().map(|parsed| *self = parsed)
    }

    fn discover(&mut self, _facts: &Facts) -> Inventory {
        let device = |index| Device::new(env!("CARGO_PKG_NAME"), index, format!("dev{index}"));
        Inventory { devices: (0..self.count).map(device).collect(), ..Inventory::default() }
    }

    fn pick(&mut self, choice: &Choice) -> Vec<u32> {
        choice.free.iter().take(choice.count as usize).map(|device| device.index).collect()
    }

    fn environment(&mut self, grant: &Grant) -> Variables {
        let ids: Vec<_> = grant.devices.iter().map(|device| device.id.as_str()).collect();
        vec![(self.variable.clone(), (!ids.is_empty()).then(|| ids.join(",")))]
    }
}

muster_sdk::export_gres!(Numbered::default(), Manifest::new().settings(&Numbered::default()));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_with_no_device_has_no_variable() {
        assert_eq!(Numbered::default().environment(&Grant::default()), [("MY_DEVICES".into(), None)]);
    }
}
