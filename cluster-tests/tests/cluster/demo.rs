//! What `make demo` shows.

use muster_cluster_tests::{Cluster, assert_contains, fixture, program, succeed};
use std::process::Command;

#[test]
fn the_demos_jobs_run_on_the_right_nodes_with_the_right_gpus() {
    let cluster = Cluster::unstarted();
    let shown = succeed(Command::new(fixture("demo")).env("MUSTER", program("muster")).arg(cluster.dir()));
    assert_contains(&shown, "scheduler fifo");

    let ran = |job: &str| {
        let output = std::fs::read_to_string(cluster.dir().join(format!("work/{job}.out"))).unwrap();
        assert_contains(&shown, output.trim_end());
        let field =
            |name| output.split_whitespace().find_map(|pair| pair.strip_prefix(name)).unwrap().to_owned();
        (field("nodes="), field("gpus="))
    };
    let (cpu, mpi, gpu, train) = (ran("cpu"), ran("mpi"), ran("gpu"), ran("train"));
    assert!(cpu.0.starts_with("cpu0") && cpu.1 == "none", "{cpu:?}");
    assert!(
        ["ib[01-02]", "ib[03-04]"].contains(&mpi.0.as_str()) && mpi.1 == "none",
        "{mpi:?} is not under one switch"
    );
    assert_eq!(gpu, ("gpu017".into(), "0,1,2,3".into()));
    assert!(train.0.starts_with("gnode") && train.1 == "0,1", "{train:?}");
}

#[test]
fn jobs_on_one_node_get_different_gpus_and_a_job_without_any_sees_none() {
    let cluster = Cluster::hybrid();
    let show = "echo \"${CUDA_VISIBLE_DEVICES-unset}\"";
    let holders = [(); 2]
        .map(|()| cluster.running("-p gpu -w gnode1 --gres=gpu:a100:2", &format!("{show}; sleep 600")));
    cluster.expect_file(&format!("slurm-{}.out", holders[0]), "0,1");
    cluster.expect_file(&format!("slurm-{}.out", holders[1]), "2,3");
    assert_eq!(cluster.batch("-p gpu -w gnode1 --export=ALL,CUDA_VISIBLE_DEVICES=0", show), "");
    assert_eq!(cluster.batch("-w cpu01 --export=ALL,CUDA_VISIBLE_DEVICES=0", show), "unset");
}
