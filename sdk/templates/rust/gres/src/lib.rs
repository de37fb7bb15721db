use muster_sdk::gres::{Device, Facts, Gres, Inventory};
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
        let device = |index| Device { index, id: format!("dev{index}"), model: None };
        Inventory { devices: (0..self.count).map(device).collect(), features: Vec::new() }
    }

    fn pick(&mut self, free: &[Device], count: usize) -> Vec<u32> {
        free.iter().take(count).map(|device| device.index).collect()
    }

    fn environment(&mut self, devices: &[Device]) -> Vec<(String, Option<String>)> {
        let ids: Vec<_> = devices.iter().map(|device| device.id.as_str()).collect();
        vec![(self.variable.clone(), (!ids.is_empty()).then(|| ids.join(",")))]
    }
}

muster_sdk::export_gres!(Numbered::default(), Manifest::new().settings(&Numbered::default()));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_with_no_device_has_no_variable() {
        assert_eq!(Numbered::default().environment(&[]), [("MY_DEVICES".into(), None)]);
    }
}
