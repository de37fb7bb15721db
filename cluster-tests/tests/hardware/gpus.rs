//! What jobs ask of GPU nodes, and what they get.

use crate::machine::{Machine, a40s, a100s, rtx3090s};
use muster_cluster_tests::{AWAIT_GATE, assert_contains, expect};

#[test]
fn constraints_compare_and_cuda_keeps_to_nodes_that_can_run_it() {
    let mut machine = Machine::with(a100s());
    let cluster = machine.cluster("confine = false");
    assert_eq!(cluster.sh("srun -C 'gpu_mem>=40G&cc>=8.0' --cuda=12.2 --gpus=1 echo ran"), "ran");
    for (options, why) in [
        ("-C 'gpu_mem>80G'", "no node of partition all meets --constraint=gpu_mem>80G"),
        ("-C 'gpu_mem>=40'", "such as 80G"),
        ("--cuda=12.4", "n1: CUDA 12.4 needs driver 550.54.14, and the driver is 535.104.05"),
        ("--cuda=10.2", "GPUs of compute capability 8.0 need CUDA 11.0 or later"),
        ("--cuda=12.7", "none of the toolkits known"),
    ] {
        assert_contains(&cluster.fails(&format!("sbatch {options} --gpus=1 --wrap true")), why);
    }
    assert_contains(
        &cluster.fails("salloc srun --cuda=12.4 true"),
        "n1: cannot serve --cuda=12.4: CUDA 12.4 needs",
    );
    assert_contains(&cluster.sh("sbatch --help"), "--cuda");

    cluster.configure("[plugins.gpu.settings.cuda]\nminor_version_compatibility = true");
    cluster.expect("sbatch --test-only --cuda=12.4 --wrap true 2> /dev/null; echo $?", "0");
    machine.driver = "580.65.06";
    machine.update();
    cluster.expect("sbatch --test-only --cuda=13 --wrap true 2> /dev/null; echo $?", "0");
}

#[test]
fn a_job_gets_linked_gpus_the_cores_beside_them_and_the_nearest_adapter() {
    let mut machine = Machine::with(rtx3090s());
    for (a, b) in [(5, 7), (7, 5)] {
        machine.gpu(a).nvlink_to = machine.gpu(b).bus;
    }
    machine.update();
    machine.adapter("mlx5_0", 0x11, "4: ACTIVE");
    machine.adapter("mlx5_1", 0xa9, "4: ACTIVE");
    let cluster = machine.cluster("confine = false");
    let show = "echo $CUDA_VISIBLE_DEVICES $MUSTER_NICS $NCCL_IB_HCA; scontrol -d show job $SLURM_JOB_ID | grep -o 'CPU_IDs=[^ ]*'";
    assert_eq!(cluster.batch("--gpus=2 -c4", show), "5,7 mlx5_1:1\nCPU_IDs=8-11");

    // With socket 0 full, the GPUs beside it are the worse choice.
    cluster.running("-c8", "sleep 600");
    assert_eq!(cluster.batch("--gres=gpu:1,nic:1", show), "4 mlx5_1:1 =mlx5_1:1\nCPU_IDs=8-9");
}

#[test]
fn a_gpu_is_either_shared_or_whole() {
    let machine = Machine::with(a40s());
    let cluster = machine.cluster("confine = false\ngres = [{ name = \"shard\", count = 8 }]");
    let body = |gate: &str| {
        format!("echo $CUDA_VISIBLE_DEVICES > gpu.$SLURM_JOB_ID; until [ -e {gate} ]; do sleep 0.05; done")
    };
    let [first, second] = ["first", "second"].map(|gate| cluster.running("--gres=shard:2", &body(gate)));
    let one = cluster.running("--gpus=1", &body("one"));
    for (job, gpu) in [(&first, "0"), (&second, "0"), (&one, "1")] {
        cluster.expect_file(&format!("gpu.{job}"), gpu);
    }
    let (both, shard) = (cluster.submit("--gpus=2", "true"), cluster.submit("--gres=shard:1", "true"));
    cluster.expect(&format!("squeue -h -j {both} -o %r"), "Resources");
    assert_eq!(cluster.field(&shard, "%T"), "PENDING");

    cluster.sh("touch first one");
    [&first, &one].into_iter().for_each(|job| cluster.finish(job, "COMPLETED"));
    assert_eq!(cluster.batch("--gpus=1 -t1", "echo $CUDA_VISIBLE_DEVICES"), "1");
    assert_eq!(cluster.field(&both, "%T"), "PENDING");
    cluster.sh("touch second");
    [&both, &shard].into_iter().for_each(|job| cluster.finish(job, "COMPLETED"));
    assert_eq!(cluster.batch("--exclusive", "echo $CUDA_VISIBLE_DEVICES"), "0,1");
}

#[test]
fn seff_points_out_a_gpu_that_was_held_and_idle() {
    let mut machine = Machine::with(a40s());
    (machine.gpu(0).busy, machine.gpu(0).used_mib) = (80, 20480);
    machine.update();
    let cluster = machine.cluster("confine = false");
    let job = cluster.running("--gpus=2", AWAIT_GATE);
    // Each change that the node shows is a look that it has taken while the job ran.
    machine.driver = "550.54.14";
    machine.update();
    expect("the driver is new", true, || cluster.sh("sinfo -h -o %f").contains("550.54.14"));
    cluster.kill(&["controller"]);
    cluster.open_gate();
    machine.start(&cluster);
    cluster.finish(&job, "COMPLETED");
    let report = cluster.sh(&format!("seff {job}"));
    for line in [
        "GPU Efficiency: 40.00%",
        "GPU n1:0: 80.00% busy, at most 20.00 GB of 44.99 GB",
        "WARNING: 1 of 2 GPUs held but idle: n1:1",
    ] {
        assert_contains(&report, line);
    }
    assert_contains(&cluster.sh(&format!("sacct --json -j {job}")), "\"peak_memory_mib\"");
}
