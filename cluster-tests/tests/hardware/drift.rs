//! Hardware that changes, fails, or is not what the configuration says.

use crate::machine::{Gpu, Machine, a100s, configured, doctor, rtx3090s, shown};
use muster_cluster_tests::{AWAIT_GATE, Background, Cluster, assert_contains, expect, program};
use std::process::{Command, Stdio};

const MISLABELLED: &str = r#"confine = false
gres = [{ name = "gpu", model = "turing", count = 8 }]
features = ["EPYC-7742", "COMPUTE_CAPABILITY_7_5", "COMPUTE_TYPE_TURING"]"#;

fn expect_gres(cluster: &Cluster, wanted: &str) {
    expect("Gres", wanted, || shown(cluster, "Gres"));
}

fn check_relabelled(cluster: &Cluster) {
    expect_gres(cluster, "gpu:rtx3090:8");
    let features = "EPYC-7742,gpu_rtx3090,gpu_rtx3090_24,COMPUTE_CAPABILITY_8_6,COMPUTE_TYPE_AMPERE,gpu_mem=24G,cc=8.6,driver=535.104.05";
    assert_eq!(shown(cluster, "ActiveFeatures"), features);
    assert_eq!(
        cluster.sh("srun -C COMPUTE_CAPABILITY_8_6 --gpus=8 printenv CUDA_VISIBLE_DEVICES"),
        "0,1,2,3,4,5,6,7"
    );
    assert_contains(
        &cluster.fails("sbatch -C COMPUTE_CAPABILITY_7_5 --wrap true"),
        "no node has the feature",
    );
    let (said, is_well) = doctor(cluster);
    assert!(!is_well);
    assert_contains(&said, "n1: the configuration declares gpu:turing:8, and the hardware has gpu:rtx3090:8");
    assert_contains(
        &said,
        "declares the feature COMPUTE_CAPABILITY_7_5, and the hardware has COMPUTE_CAPABILITY_8_6",
    );
}

#[test]
fn a_mislabelled_node_is_put_right_whichever_daemon_starts_first() {
    for controller_first in [true, false] {
        // The label was once true, and the controller has that on record.
        let old = |gpu| Gpu { name: "NVIDIA GeForce RTX 2080 Ti", capability: "7.5", mib: 11264, ..gpu };
        let mut machine = Machine::with(rtx3090s().into_iter().map(old).collect());
        let cluster = machine.cluster(MISLABELLED);
        assert_eq!((shown(&cluster, "Gres"), doctor(&cluster).1), ("gpu:turing:8".into(), true));
        cluster.down();
        machine.gpus = rtx3090s();
        machine.update();

        let start = |daemon: &[&str]| {
            let mut command = Command::new(program("musterd"));
            command.args(daemon).arg("--config").arg(cluster.dir().join("muster.toml")).stderr(Stdio::null());
            Background(Some(
                command
                    .envs(machine.muster().get_envs().map(|(name, value)| (name, value.unwrap())))
                    .spawn()
                    .unwrap(),
            ))
        };
        let (controller, node) = (["controller"].as_slice(), ["node", "--name", "n1"].as_slice());
        let (first, second) = if controller_first { (controller, node) } else { (node, controller) };
        let _first = start(first);
        let socket =
            if controller_first { cluster.dir().join("state/controller") } else { cluster.node_dir("n1") }
                .join("muster.sock");
        expect("the first daemon listens", true, || std::os::unix::net::UnixStream::connect(&socket).is_ok());
        let _second = start(second);
        expect("the node listens", true, || {
            std::os::unix::net::UnixStream::connect(cluster.node_dir("n1").join("muster.sock")).is_ok()
        });
        check_relabelled(&cluster);
    }
}

#[test]
fn a_new_cluster_never_shows_the_wrong_label() {
    check_relabelled(&Machine::with(rtx3090s()).cluster(MISLABELLED));
}

#[test]
fn a_gpu_that_fails_leaves_service_and_returns_and_no_other_is_renumbered() {
    let mut machine = Machine::with(a100s());
    let cluster = machine.cluster("confine = false");
    cluster.running("--gpus=1", "sleep 600");
    let show = "echo $SLURM_STEP_GPUS $CUDA_VISIBLE_DEVICES";
    let job = cluster.running("--gpus=2", &format!("{AWAIT_GATE}; srun sh -c '{show}'"));

    let vanished = machine.gpus.remove(2);
    machine.update();
    expect_gres(&cluster, "gpu:a100:3");
    assert_contains(&doctor(&cluster).0, "gpu 1 (GPU-18) is out of service: its driver no longer lists it");
    assert_eq!(shown(&cluster, "State"), "MIXED");
    let waiting = cluster.submit("--gpus=3", "echo $SLURM_JOB_GPUS");

    cluster.kill(&["node-n1"]);
    machine.start(&cluster);
    cluster.open_gate();
    cluster.finish(&job, "COMPLETED");
    assert_eq!(cluster.output(&job), "2,3 GPU-90,GPU-98");

    machine.gpus.insert(2, Gpu { errors: 2, ..vanished });
    machine.update();
    expect("the reason", true, || {
        doctor(&cluster).0.contains("gpu 1 (GPU-18) is out of service: uncorrectable memory errors: 2")
    });
    assert_eq!(cluster.field(&waiting, "%T"), "PENDING");
    machine.gpu(1).errors = 0;
    machine.update();
    cluster.finish(&waiting, "COMPLETED");
    assert_eq!((cluster.output(&waiting), doctor(&cluster).1), ("1,2,3".into(), true));
}

#[test]
fn a_node_with_fewer_gpus_than_declared_drains_until_it_has_them() {
    let mut machine = Machine::with(a100s());
    let cluster = machine.cluster("confine = false\ngres = [{ name = \"gpu\", count = 4 }]");
    machine.gpu(3).state = "lost";
    machine.update();
    cluster.expect("sinfo -h -o '%T %E'", "drained 4 GPUs declared, and 3 found");
    assert_contains(&cluster.sh("scontrol show node n1"), "GresDrain=gpu:1(IDX:3)");
    machine.gpu(3).state = "ok";
    machine.update();
    cluster.expect("sinfo -h -o %T", "idle");
}

#[test]
fn a_hung_nvml_call_costs_only_that_gpu() {
    let mut machine = Machine::with(a100s());
    let cluster = machine.cluster("confine = false");
    machine.gpu(2).state = "hang";
    machine.update();
    expect("Gres", "gpu:a100:3", || {
        assert_eq!(cluster.sh("srun echo served"), "served");
        shown(&cluster, "Gres")
    });
    assert_contains(&doctor(&cluster).0, "gpu 2 (GPU-90) is out of service: NVML did not answer in 15 s");
    machine.gpu(2).state = "ok";
    machine.update();
    expect_gres(&cluster, "gpu:a100:4");
}

#[test]
fn a_link_that_goes_down_takes_ib_with_it_until_it_is_back() {
    let machine = Machine::with(Vec::new());
    machine.adapter("mlx5_0", 0x11, "4: ACTIVE");
    machine.adapter("mlx5_1", 0x12, "1: DOWN");
    let cluster = machine.cluster("confine = false");
    assert_eq!(
        (shown(&cluster, "ActiveFeatures"), doctor(&cluster).1),
        ("ib,ib_rate=200,ib_hdr".into(), true)
    );
    let job = cluster.submit("--hold -C 'ib_rate>=100'", "true");

    machine.adapter("mlx5_0", 0x11, "1: DOWN");
    expect("the features", "(null)", || shown(&cluster, "ActiveFeatures"));
    assert_contains(&doctor(&cluster).0, "nic 0 (mlx5_0:1) is out of service: its link is DOWN");
    cluster.sh(&format!("scontrol release {job}"));
    assert_eq!(cluster.field(&job, "%T"), "PENDING");
    machine.adapter("mlx5_0", 0x11, "4: ACTIVE");
    cluster.finish(&job, "COMPLETED");
}

#[test]
fn memory_and_a_driver_that_appear_later_need_no_restart() {
    let mut machine = Machine::with(Vec::new());
    let cluster = configured("[[nodes]]\nnames = \"n1\"\nconfine = false");
    machine.start(&cluster);
    machine.gpus = a100s();
    machine.update();
    machine.write("proc/driver/nvidia/version", "loaded");
    machine.write("proc/meminfo", "MemTotal: 65536000 kB");
    expect_gres(&cluster, "gpu:a100:4");
    expect("RealMemory", "64000", || shown(&cluster, "RealMemory"));
}
