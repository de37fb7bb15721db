//! Serves every declared resource that no other plugin does: as a count, or with files as devices.

use muster_sdk::gres::{Contradiction, Count, Declared, Device, Facts, Grant, Gres, Inventory, Variables};

struct Counted;

impl Gres for Counted {
    fn discover(&mut self, facts: &Facts) -> Inventory {
        let mut inventory = Inventory::default();
        for declared @ Declared { name, model, count, files, .. } in &facts.declared {
            if files.is_empty() {
                inventory.counts.push(Count { name: name.clone(), model: model.clone(), count: *count });
                continue;
            }
            let indices = facts.numbered(name).into_iter().filter(|(_, of)| std::ptr::eq(*of, declared));
            for ((index, _), (file, exists)) in indices.zip(files) {
                let fault = (!exists).then(|| format!("{file} does not exist"));
                let (model, files) = (model.clone(), vec![file.clone()]);
                inventory.devices.push(Device { model, files, fault, ..Device::new(name, index, file) });
            }
            let found = files.iter().filter(|(_, exists)| *exists).count();
            if found < files.len() {
                inventory.unfit.get_or_insert(format!("{count} of {name} declared, and {found} found"));
                inventory.contradictions.push(Contradiction {
                    declared: format!("{name}:{count}"),
                    found: format!("{name}:{found}"),
                });
            }
        }
        inventory
    }

    /// `MUSTER_FPGA_FILES` for the resource `fpga`.
    fn environment(&mut self, grant: &Grant) -> Variables {
        let variable = |devices: &[Device]| {
            let name =
                devices[0].name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let files: Vec<_> = devices.iter().map(|device| device.id.as_str()).collect();
            (format!("MUSTER_{name}_FILES"), Some(files.join(",")))
        };
        let mut devices = grant.devices.clone();
        devices.sort_by(|a, b| a.name.cmp(&b.name));
        devices.chunk_by(|a, b| a.name == b.name).map(variable).collect()
    }
}

muster_sdk::export_gres!(Counted);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_file_takes_its_device_out_and_makes_the_node_unfit() {
        let files = vec![("/dev/f0".into(), false), ("/dev/f1".into(), true)];
        let fpgas = Declared { name: "fpga".into(), count: 2, files, ..Declared::default() };
        let space = Declared { name: "tmpfs".into(), count: 1 << 40, ..Declared::default() };
        let found = Counted.discover(&Facts { declared: vec![fpgas, space], ..Facts::default() });
        assert_eq!((&*found.counts[0].name, found.counts[0].count), ("tmpfs", 1 << 40));
        assert_eq!(found.devices[0].fault.as_deref(), Some("/dev/f0 does not exist"));
        assert_eq!(found.unfit.as_deref(), Some("2 of fpga declared, and 1 found"));
        let variables = Counted.environment(&Grant::of(found.devices[1..].to_vec()));
        assert_eq!(variables, [("MUSTER_FPGA_FILES".into(), Some("/dev/f1".into()))]);
    }
}
