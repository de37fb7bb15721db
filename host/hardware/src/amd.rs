//! AMD's GPUs, as the kernel's compute driver lists them.

use crate::root::{Root, value_of};
use crate::{Sample, Sighting};
use muster_model::Gpu;

const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";
const XGMI: u32 = 11;

pub fn look(root: &Root) -> Sighting {
    let properties = |node| (node, root.text(format!("{NODES}/{node}/properties")).unwrap_or_default());
    let mut nodes: Vec<(u32, String)> = root.numbered(NODES, "").into_iter().map(properties).collect();
    // The others are processors.
    nodes.retain(|(_, text)| value_of::<u64>(text, "simd_count") > Some(0));

    let mut sighting = Sighting::default();
    for (driver_index, (node, text)) in (0..).zip(&nodes) {
        let number = |key| value_of::<u64>(text, key).unwrap_or(0);
        let render = format!("renderD{}", number("drm_render_minor"));
        let file = |name| format!("/sys/class/drm/{render}/device/{name}");
        // The partitions of one card may share an id, and consumer cards have none.
        let is_unique = nodes
            .iter()
            .filter(|(_, other)| value_of(other, "unique_id") == Some(number("unique_id")))
            .count()
            == 1;
        let uuid = match number("unique_id") {
            id if id > 0 && is_unique => format!("GPU-{id:016x}"),
            _ => format!("amd-{render}"),
        };
        let target = number("gfx_target_version");
        let capability = format!("gfx{}{:x}{:x}", target / 10_000, target / 100 % 100, target % 100);
        let peer = |link| {
            let link = root.text(format!("{NODES}/{node}/io_links/{link}/properties"))?;
            let peer = nodes.iter().find(|(other, _)| value_of(&link, "node_to") == Some(*other))?;
            (value_of(&link, "type") == Some(XGMI)).then(|| address(&peer.1))
        };
        let mib = |name| root.number::<u64>(file(name)).unwrap_or(0) >> 20;
        let power = root.names(file("hwmon")).into_iter().find_map(|meter| {
            ["average", "input"]
                .iter()
                .find_map(|kind| root.number::<u64>(format!("{}/{meter}/power1_{kind}", file("hwmon"))))
        });
        sighting.samples.push(Sample {
            uuid: uuid.clone(),
            busy_percent: root.number(file("gpu_busy_percent")),
            used_mib: mib("mem_info_vram_used"),
            memory_mib: mib("mem_info_vram_total"),
            milliwatts: power.map(|microwatts| (microwatts / 1000) as u32),
        });
        sighting.gpus.push(Gpu {
            vendor: "amd".into(),
            model: root
                .text(file("product_name"))
                .filter(|name| !name.is_empty())
                .unwrap_or(capability.clone()),
            uuid,
            memory_mib: mib("mem_info_vram_total"),
            capability,
            // Only AMD's own build of the module has one.
            driver: root.text("/sys/module/amdgpu/version").unwrap_or_default(),
            driver_index,
            file: format!("/dev/dri/{render}"),
            slot: root.slot(&address(text)),
            links: root
                .numbered(format!("{NODES}/{node}/io_links"), "")
                .into_iter()
                .filter_map(peer)
                .collect(),
            uncorrectable_errors: root
                .text(file("ras/umc_err_count"))
                .and_then(|counts| value_of(&counts, "ue:"))
                .unwrap_or(0),
            ..Gpu::default()
        });
    }
    sighting
}

fn address(properties: &str) -> String {
    let [domain, location] =
        ["domain", "location_id"].map(|key| value_of::<u32>(properties, key).unwrap_or(0));
    format!("{domain:04x}:{:02x}:{:02x}.{}", location >> 8, location >> 3 & 31, location & 7)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_is_read_from_its_compute_node_and_its_render_device() {
        let node = |minor, bus: u32, id| {
            format!(
                "simd_count 416\ngfx_target_version 90010\nlocation_id {}\ndomain 0\ndrm_render_minor {minor}\nunique_id {id}",
                bus << 8
            )
        };
        let (_folder, root) = crate::root::sample(&[
            (format!("{NODES}/0/properties"), "cpu_cores_count 64\nsimd_count 0".to_owned()),
            (format!("{NODES}/1/properties"), node(129, 0xc3, 255)),
            (format!("{NODES}/1/io_links/0/properties"), "type 2\nnode_from 1\nnode_to 0".into()),
            (format!("{NODES}/1/io_links/1/properties"), "type 11\nnode_from 1\nnode_to 2".into()),
            (format!("{NODES}/2/properties"), node(128, 0x03, 0)),
            ("/sys/class/drm/renderD129/device/product_name".into(), "AMD Instinct MI210".into()),
            ("/sys/class/drm/renderD129/device/mem_info_vram_total".into(), (64u64 << 30).to_string()),
            ("/sys/class/drm/renderD129/device/ras/umc_err_count".into(), "ue: 2\nce: 7".into()),
        ]);
        let [first, second] = &look(&root).gpus[..] else { panic!("there are two") };
        assert_eq!(
            (&*first.model, &*first.uuid, &*first.file),
            ("AMD Instinct MI210", "GPU-00000000000000ff", "/dev/dri/renderD129")
        );
        assert_eq!(
            (first.memory_mib, first.uncorrectable_errors, &*first.slot.address),
            (65536, 2, "0000:c3:00.0")
        );
        assert_eq!(first.links, ["0000:03:00.0"]);
        assert_eq!((&*second.model, &*second.uuid, second.driver_index), ("gfx90a", "amd-renderD128", 1));
    }
}
