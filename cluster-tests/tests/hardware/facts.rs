//! `muster detect`, through the real NVML wrapper, and `scontrol show node`.

use crate::machine::{Machine, a40s, a100s, rtx3090s, shown};
use muster_cluster_tests::{assert_contains, program, succeed};
use serde_json::{Value, json};
use std::process::Command;

fn detect(machine: &Machine) -> Value {
    serde_json::from_str(&succeed(machine.muster().args(["detect", "--json"]))).unwrap()
}

fn each(list: &Value, pointer: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[test]
fn four_a100s_are_numbered_in_pci_order_whatever_nvml_and_the_minor_numbers_say() {
    let machine = Machine::with(a100s());
    let found = detect(&machine);
    let gpus = &found["facts"]["gpus"];
    assert_eq!(
        each(gpus, "/slot/address"),
        json!(["0000:10:00.0", "0000:18:00.0", "0000:90:00.0", "0000:98:00.0"])
    );
    assert_eq!(each(gpus, "/driver_index"), json!([3, 2, 1, 0]));
    assert_eq!(each(gpus, "/file"), json!(["/dev/nvidia1", "/dev/nvidia0", "/dev/nvidia3", "/dev/nvidia2"]));
    assert_eq!(each(gpus, "/slot/numa_node"), json!([0, 0, 1, 1]));
    assert_eq!(found["gres"], json!(["gpu:a100:4"]));
    assert_eq!(found["devices"][0]["links"], json!([[1, 12], [2, 12], [3, 12]]));

    let text = succeed(machine.muster().arg("detect"));
    for part in [
        "Made-up 9000",
        "2 sockets, 4 cores each, 2 threads each",
        "NVIDIA A100-SXM4-80GB",
        "gpu:a100:4",
        "gpu_a100_80",
    ] {
        assert_contains(&text, part);
    }
}

#[test]
fn a40s_and_rtx_3090s_get_their_types_and_features() {
    let found = detect(&Machine::with(a40s()));
    assert_eq!((&found["gres"], &found["features"][0]), (&json!(["gpu:a40:2"]), &json!("gpu_a40")));
    let found = detect(&Machine::with(rtx3090s()));
    assert_eq!(found["gres"], json!(["gpu:rtx3090:8"]));
    let features = [
        "gpu_rtx3090",
        "gpu_rtx3090_24",
        "COMPUTE_CAPABILITY_8_6",
        "COMPUTE_TYPE_AMPERE",
        "gpu_mem=24G",
        "cc=8.6",
        "driver=535.104.05",
    ];
    assert_eq!(found["features"], json!(features));
}

#[test]
fn mig_instances_take_the_place_of_their_gpu() {
    let mut machine = Machine::with(a100s());
    machine.gpu(0).instances = vec![("3g.40gb", 40192), ("1g.10gb", 9728), ("1g.10gb", 9728)];
    machine.update();
    let found = detect(&machine);
    assert_eq!(found["gres"], json!(["gpu:a100_3g.40gb:1", "gpu:a100_1g.10gb:2", "gpu:a100:3"]));
    assert_eq!(found["devices"][0]["id"], "MIG-10-1");
    assert_eq!(
        found["devices"][0]["files"],
        json!(["/dev/nvidia1", "/dev/nvidia-caps/nvidia-cap110", "/dev/nvidia-caps/nvidia-cap111"])
    );
}

#[test]
fn a_lost_gpu_and_a_crash_in_nvml_are_named() {
    let mut machine = Machine::with(a100s());
    machine.gpu(1).state = "lost";
    machine.update();
    let found = detect(&machine);
    assert_eq!(found["gres"], json!(["gpu:a100:3"]));
    assert_contains(&found["problems"].to_string(), "NVML cannot read its GPU 2");
    machine.gpu(1).state = "crash";
    machine.update();
    assert_contains(&detect(&machine)["problems"].to_string(), "NVML crashed");
}

#[test]
fn no_driver_and_no_library_are_no_problem() {
    let machine = Machine::with(Vec::new());
    let without_driver = detect(&machine);
    assert_eq!((&without_driver["gres"], &without_driver["problems"]), (&json!([]), &json!([])));
    // Empty and not missing, or this machine's own might be found.
    std::fs::write(machine.path("libnvidia-ml.so.1"), "").unwrap();
    let without_library = detect(&machine);
    assert_eq!((&without_library["gres"], &without_library["problems"]), (&json!([]), &json!([])));
}

#[test]
fn an_old_driver_still_gives_the_memory() {
    let machine = Machine::with(a40s());
    machine.install_nvml(&["-DOLD_DRIVER"]);
    assert_eq!(each(&detect(&machine)["facts"]["gpus"], "/memory_mib"), json!([46068, 46068]));
}

#[test]
fn one_musterd_serves_all_four_kinds_of_node_and_links_no_vendors_library() {
    let needed = succeed(Command::new("readelf").arg("--dynamic").arg(program("musterd")));
    assert_contains(&needed, "libc.so");
    for library in ["nvidia", "cuda", "ibverbs", "rdma", "ibumad", "ibmad", "mlx"] {
        assert!(!needed.contains(library), "{needed}");
    }
    for (has_gpus, has_ib, gres) in [
        (false, false, "(null)"),
        (true, false, "gpu:a40:2"),
        (false, true, "nic:ib:1"),
        (true, true, "gpu:a40:2,nic:ib:1"),
    ] {
        let machine = Machine::with(if has_gpus { a40s() } else { Vec::new() });
        if has_ib {
            machine.adapter("mlx5_0", 0x11, "4: ACTIVE");
        }
        let cluster = machine.cluster("confine = false");
        assert_eq!(shown(&cluster, "Gres"), gres);
        assert_eq!(shown(&cluster, "ActiveFeatures").split(',').any(|feature| feature == "ib"), has_ib);
        assert_eq!(cluster.sh("srun echo up"), "up");
    }
}

#[test]
fn scontrol_shows_the_nodes_true_values() {
    let machine = Machine::with(a100s());
    let cluster = machine.cluster(
        "confine = false\nweight = 7\nfeatures = [\"loc_ecn\"]\ngres = [{ name = \"tmpfs\", count = 400 }]",
    );
    cluster.running("-c4 --mem=1G --gres=gpu:1,tmpfs:30", "sleep 600");
    cluster.sh("scontrol update NodeName=n1 Comment=rack7");
    let wanted = format!(
        "Arch={} CoresPerSocket=4 CPUAlloc=4 CPUTot=16 NodeAddr=127.0.0.1 OS=Linux RealMemory=32000 AllocMem=1024 FreeMem=30000 \
         Sockets=2 State=MIXED ThreadsPerCore=2 Weight=7 Partitions=all CurrentWatts=240 Comment=rack7 Gres=gpu:a100:4,tmpfs:400 \
         AllocTRES=cpu=4,mem=1G,gres/gpu=1,gres/gpu:a100=1,gres/tmpfs=30",
        cluster.sh("uname -m")
    );
    for (key, value) in wanted.split(' ').filter_map(|pair| pair.split_once('=')) {
        assert_eq!(shown(&cluster, key), value, "{key}");
    }
    assert!(shown(&cluster, "AvailableFeatures").starts_with("loc_ecn,gpu_a100,gpu_a100_80,"));
    assert_eq!(shown(&cluster, "TmpDisk"), cluster.sh("echo $(( $(stat -f -c '%b * %S' /tmp) >> 20 ))"));
}
