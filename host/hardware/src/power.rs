//! How much power the machine draws.

use crate::Sample;
use crate::root::Root;
use std::time::Instant;

const METERS: &str = "/sys/bus/acpi/drivers/power_meter";
const ZONES: &str = "/sys/class/powercap";

#[derive(Default)]
pub struct Meter {
    /// Each processor's microjoules at the last reading.
    last: Option<(Instant, Vec<u64>)>,
}

impl Meter {
    /// By the machine's own meter, or else the sum of its processors and GPUs.
    pub fn read(&mut self, root: &Root, gpus: &[Sample]) -> Option<u32> {
        let whole = root
            .names(METERS)
            .iter()
            .find_map(|meter| root.number::<u64>(format!("{METERS}/{meter}/power1_average")));
        let parts = || {
            let gpus =
                gpus.iter().filter_map(|gpu| gpu.milliwatts).map(|milliwatts| u64::from(milliwatts) * 1000);
            gpus.chain(self.processors(root)).reduce(u64::saturating_add)
        };
        whole
            .filter(|&microwatts| microwatts > 0)
            .or_else(parts)
            .map(|microwatts| (microwatts / 1_000_000) as u32)
    }

    /// In microwatts, since the last reading.
    fn processors(&mut self, root: &Root) -> Option<u64> {
        let file = |zone, name| format!("{ZONES}/intel-rapl:{zone}/{name}");
        let mut zones = root.numbered(ZONES, "intel-rapl:");
        zones.retain(|&zone| root.text(file(zone, "name")).is_some_and(|name| name.starts_with("package")));
        let now: Vec<u64> =
            zones.iter().map(|&zone| root.number(file(zone, "energy_uj"))).collect::<Option<_>>()?;
        let (then, before) = self.last.replace((Instant::now(), now.clone()))?;
        let used = |((&zone, now), before): ((&u32, u64), u64)| {
            now.checked_sub(before).or_else(|| {
                (now + root.number::<u64>(file(zone, "max_energy_range_uj"))?).checked_sub(before)
            })
        };
        let used = zones.iter().zip(now).zip(before).filter_map(used).reduce(u64::saturating_add)?;
        Some((used as f64 / then.elapsed().as_secs_f64()) as u64)
    }
}
