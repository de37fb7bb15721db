use super::*;
use muster_sdk::gres::{Declared, Instance, Slot};

/// Two to a PCI switch and four to a socket of 16 CPUs.
fn gpus(count: u32, model: &str, memory_mib: u64, capability: &str) -> Vec<Gpu> {
    let gpu = |index: u32| Gpu {
        index,
        vendor: if capability.starts_with("gfx") { "amd" } else { "nvidia" }.into(),
        uuid: format!("GPU-{index}"),
        model: model.into(),
        memory_mib,
        capability: capability.into(),
        driver: "535.104.05".into(),
        driver_index: count - 1 - index,
        file: format!("/dev/nvidia{}", index ^ 1),
        slot: Slot {
            address: format!("0000:{index:02x}:00.0"),
            path: format!("root{}/switch{}/{index}", index / 4, index / 2),
            cpus: vec![(index / 4 * 16, index / 4 * 16 + 15)],
        },
        ..Gpu::default()
    };
    (0..count).map(gpu).collect()
}

fn a100s(count: u32) -> Vec<Gpu> {
    gpus(count, "NVIDIA A100-SXM4-80GB", 81920, "8.0")
}

fn declared(name: &str, model: Option<&str>, count: u64) -> Declared {
    Declared { name: name.into(), model: model.map(String::from), count, ..Declared::default() }
}

fn discover(settings: &str, facts: Facts) -> (Gpus, Inventory) {
    let mut plugin = Gpus::default();
    plugin.configure(&Settings::new(settings)).unwrap();
    let inventory = plugin.discover(&facts);
    (plugin, inventory)
}

fn found(gpus: Vec<Gpu>) -> (Gpus, Inventory) {
    discover("{}", Facts { gpus, ..Facts::default() })
}

fn variable(plugin: &mut Gpus, name: &str, shown: &[usize], reachable: Option<&[usize]>) -> Option<String> {
    let devices = |all: &[usize]| all.iter().map(|&at| plugin.devices[at].clone()).collect();
    let grant = Grant { devices: devices(shown), others: Vec::new(), reachable: reachable.map(devices) };
    plugin.environment(&grant).into_iter().find(|(known, _)| known == name)?.1
}

#[test]
fn a_card_is_named_by_what_it_is() {
    let features = "gpu_a100 gpu_a100_80 COMPUTE_CAPABILITY_8_0 COMPUTE_TYPE_AMPERE gpu_mem=80G cc=8.0 driver=535.104.05";
    assert_eq!(found(a100s(2)).1.features.join(" "), features);
    for (product, kind) in [
        ("NVIDIA GeForce RTX 3090", "rtx3090"),
        ("NVIDIA GeForce RTX 2080 Ti", "rtx2080ti"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("Tesla V100-SXM2-32GB", "v100"),
        ("NVIDIA RTX 6000 Ada Generation", "rtx6000ada"),
        ("NVIDIA TITAN RTX", "titanrtx"),
        ("AMD Instinct MI250X", "mi250x"),
    ] {
        assert_eq!(found(gpus(1, product, 1, "8.0")).1.devices[0].model.as_deref(), Some(kind));
    }
}

#[test]
fn a_site_names_types_and_features_its_own_way() {
    let settings = r#"{"types": {"A100": "big", "A100 80GB": "huge"}, "features": ["sm_{major}{minor}", "{type}-{arch}"]}"#;
    assert_eq!(
        discover(settings, Facts { gpus: a100s(1), ..Facts::default() }).1.features,
        ["sm_80", "huge-ampere"]
    );
    for bad in [
        r#"{"features": ["{colour}"]}"#,
        r#"{"types": {"A100": "a:b"}}"#,
        r#"{"cuda": {"drivers": {"14": "600"}}}"#,
    ] {
        assert!(Gpus::default().configure(&Settings::new(bad)).is_err(), "{bad}");
    }
}

#[test]
fn a_declaration_holds_only_as_far_as_it_is_true() {
    let with = |model, count, features: &str| {
        let (declared, features) =
            (vec![declared(GPU, Some(model), count)], features.split(' ').map(String::from).collect());
        discover(
            "{}",
            Facts {
                gpus: gpus(8, "NVIDIA GeForce RTX 3090", 24576, "8.6"),
                declared,
                features,
                ..Facts::default()
            },
        )
        .1
    };
    let right =
        with("ampere", 8, "loc_ecn gpu_shared gpu_3090 gpu_rtx3090_24gb COMPUTE_CAPABILITY_8_6 ampere");
    assert_eq!((right.devices[0].model.as_deref(), right.contradictions.len()), (Some("ampere"), 0));

    let wrong =
        with("rtx2080", 8, "EPYC-7742 rtx2080 gpu_rtx2080 COMPUTE_CAPABILITY_7_5 COMPUTE_TYPE_TURING cc=7.5");
    assert_eq!(
        wrong.overruled.join(" "),
        "rtx2080 gpu_rtx2080 COMPUTE_CAPABILITY_7_5 COMPUTE_TYPE_TURING cc=7.5"
    );
    let said: Vec<_> = wrong.contradictions.iter().map(|it| (&*it.declared, &*it.found)).collect();
    assert!(said.contains(&("gpu:rtx2080:8", "gpu:rtx3090:8")), "{said:?}");
    assert!(said.contains(&("the feature COMPUTE_CAPABILITY_7_5", "COMPUTE_CAPABILITY_8_6")), "{said:?}");
    assert_eq!(wrong.unfit, None);
    assert_eq!(with("rtx3090", 9, "a").unfit.as_deref(), Some("9 GPUs declared, and 8 found"));

    let a10 = Facts { gpus: a100s(1), declared: vec![declared(GPU, Some("a10"), 1)], ..Facts::default() };
    assert_eq!(discover("{}", a10).1.devices[0].model.as_deref(), Some("a100"));
}

#[test]
fn emulated_gpus_keep_their_numbers_and_the_rest_fill_the_gaps() {
    let declared = vec![
        declared(GPU, Some("old"), 3),
        Declared { indices: vec![1, 5], ..declared(GPU, Some("new"), 2) },
    ];
    let (mut plugin, inventory) = discover("{}", Facts { emulated: true, declared, ..Facts::default() });
    assert_eq!(inventory.devices.iter().map(|device| device.index).collect::<Vec<_>>(), [0, 2, 3, 1, 5]);
    assert!(inventory.features.is_empty());
    assert_eq!(variable(&mut plugin, "CUDA_VISIBLE_DEVICES", &[4], None).unwrap(), "5");
}

#[test]
fn linked_gpus_come_first_then_those_with_idle_cpus_then_neighbours() {
    let mut bridged = a100s(8);
    for (a, b) in [(1, 6), (6, 1)] {
        bridged[a].links = vec![bridged[b].slot.address.clone(); 4];
    }
    let (mut plugin, inventory) = found(bridged);
    assert_eq!(plugin.pick(&Choice::of(inventory.devices.clone(), 2)), [1, 6]);
    assert!(![1, 6].contains(&plugin.pick(&Choice::of(inventory.devices, 1))[0]));

    let (mut plugin, inventory) = found(a100s(8));
    let free = |all: &[usize]| all.iter().map(|&at| inventory.devices[at].clone()).collect();
    assert_eq!(plugin.pick(&Choice::of(free(&[1, 2, 4, 5]), 2)), [4, 5]);
    assert_eq!(plugin.pick(&Choice::of(free(&[0, 1, 3]), 1)), [3]);
    assert_eq!(
        plugin.pick(&Choice { busy_cpus: vec![0xffff], ..Choice::of(free(&[0, 1, 5, 6]), 2) }),
        [5, 6]
    );
}

#[test]
fn each_runtime_is_given_its_own_numbers() {
    let (mut nvidia, _) = found(a100s(4));
    assert_eq!(variable(&mut nvidia, "CUDA_VISIBLE_DEVICES", &[3], None).unwrap(), "3");
    assert_eq!(variable(&mut nvidia, "CUDA_VISIBLE_DEVICES", &[3], Some(&[1, 3])).unwrap(), "1");
    assert_eq!(variable(&mut nvidia, "CUDA_VISIBLE_DEVICES", &[], Some(&[])).unwrap(), "");

    let mut one_lost = a100s(4);
    one_lost[0].lost = Some("gone".into());
    assert_eq!(variable(&mut found(one_lost).0, "CUDA_VISIBLE_DEVICES", &[3], None).unwrap(), "GPU-3");

    let (mut amd, inventory) = found(gpus(4, "AMD Instinct MI210", 65520, "gfx90a"));
    assert_eq!(inventory.features[..4], ["gpu_mi210", "gpu_mi210_64", "gpu_gfx90a", "gpu_mem=64G"]);
    assert_eq!(variable(&mut amd, "ROCR_VISIBLE_DEVICES", &[3], None).unwrap(), "0");
    assert_eq!(variable(&mut amd, "CUDA_VISIBLE_DEVICES", &[3], None), None);
}

#[test]
fn a_mig_instance_never_passes_for_a_whole_gpu() {
    let mut gpus = a100s(2);
    let instance = Instance {
        index: 2,
        uuid: "MIG-2".into(),
        profile: "1g.10gb".into(),
        memory_mib: 9728,
        files: vec!["/dev/cap".into()],
    };
    gpus[0].instances = Some(vec![instance]);
    let (mut plugin, inventory) =
        discover("{}", Facts { gpus, declared: vec![declared(GPU, Some("a100"), 2)], ..Facts::default() });
    assert_eq!(
        inventory.devices.iter().flat_map(|device| &device.model).collect::<Vec<_>>(),
        ["a100_1g.10gb", "a100"]
    );
    assert_eq!(inventory.devices[0].files, ["/dev/nvidia1", "/dev/cap"]);
    assert_eq!(variable(&mut plugin, "CUDA_VISIBLE_DEVICES", &[0], Some(&[0])).unwrap(), "MIG-2");
}

#[test]
fn shares_are_packed_on_one_gpu_and_say_how_much_of_it_they_are() {
    let (mut plugin, inventory) = discover(
        "{}",
        Facts { gpus: a100s(2), declared: vec![declared("mps", None, 8)], ..Facts::default() },
    );
    let free = inventory.devices[2..9].to_vec();
    assert_eq!(plugin.pick(&Choice::of(free.clone(), 2)), [1000, 1001]);
    assert_eq!(plugin.pick(&Choice::of(free, 4)), [0, 1, 2, 3]);
    assert_eq!(variable(&mut plugin, "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", &[6, 7], None).unwrap(), "50");
    assert_eq!(variable(&mut plugin, "CUDA_VISIBLE_DEVICES", &[6, 7], None).unwrap(), "1");
}

#[test]
fn a_toolkit_has_to_suit_both_the_driver_and_the_gpu() {
    let verdict = |settings, capability, driver: &str, toolkit: &str| {
        let gpus = vec![Gpu { driver: driver.into(), ..gpus(1, "X1", 1, capability).remove(0) }];
        let support = discover(settings, Facts { gpus, ..Facts::default() }).1.options.remove(0);
        let refused = support.refused.into_iter().find(|(value, _)| value == toolkit).map(|(_, why)| why);
        assert_ne!(refused.is_some(), support.accepted.iter().any(|value| value == toolkit));
        refused.unwrap_or_default()
    };
    assert_eq!(verdict("{}", "8.0", "535.54.03", "12.2"), "");
    assert_eq!(verdict("{}", "8.0", "535.104.05", "12"), "");
    assert_eq!(
        verdict("{}", "8.0", "535.54.02", "12.2"),
        "CUDA 12.2 needs driver 535.54.03, and the driver is 535.54.02"
    );
    assert_eq!(
        verdict("{}", "8.6", "580.65", "10.2"),
        "GPUs of compute capability 8.6 need CUDA 11.0 or later"
    );
    assert_eq!(
        verdict("{}", "7.0", "580.65", "13"),
        "CUDA 13.0 needs compute capability 7.5, and the GPUs have 7.0"
    );
    let relaxed = r#"{"cuda": {"minor_version_compatibility": true, "drivers": {"14.0": "700"}}}"#;
    assert_eq!(verdict(relaxed, "8.0", "525.60.13", "12.9"), "");
    assert!(verdict(relaxed, "7.0", "418.39", "10.2").contains("440.33"));
    assert!(verdict(relaxed, "8.0", "580.65", "14.0").contains("700"));
}
