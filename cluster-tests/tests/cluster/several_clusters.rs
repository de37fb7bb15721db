//! One front end, and two clusters.

use muster_cluster_tests::{AWAIT_GATE, Cluster, SMALL_SITE, assert_contains};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs;

const FAR_SITE: &str = "\
ClusterName=far
DefMemPerCPU=100
NodeName=g1 CPUs=8 RealMemory=8000 Features=loc_ecn,gpu_a100_80
NodeName=g2 CPUs=8 RealMemory=8000 Features=loc_ecn,gpu_a40
PartitionName=gpu Nodes=g1 Default=YES DefaultTime=01:00:00
PartitionName=visu Nodes=g2 DefaultTime=01:00:00
";

/// The first is the front end's own. It reaches the second through one of that cluster's node daemons.
fn pair() -> (Cluster, Cluster) {
    let near =
        Cluster::of_site(&SMALL_SITE.replace("RealMemory=8000", "RealMemory=8000 Features=loc_ecn"), &[]);
    let (far, links) = (Cluster::of_site(FAR_SITE, &[]), near.path("clusters"));
    fs::create_dir(&links).unwrap();
    std::os::unix::fs::symlink(far.node_dir("g2").join("muster.sock"), links.join("far")).unwrap();
    let env = near.dir().join("env");
    let more = format!("export MUSTER_CLUSTERS={} MUSTER_TIMEOUT=60\n", links.display());
    fs::write(&env, fs::read_to_string(&env).unwrap() + &more).unwrap();
    (near, far)
}

#[test]
fn commands_reach_the_clusters_that_they_name_and_one_that_is_down_holds_up_no_other() {
    let (near, far) = pair();
    assert_eq!(near.sh("sbatch -M far -H -J there --wrap true"), "Submitted batch job 1 on cluster far");
    assert_eq!(near.submit("-H -J here", "true"), "1");
    assert_eq!(far.sh("squeue -h -o %j"), "there");
    assert_eq!(near.sh("squeue -M all -o %j"), "CLUSTER: small\nNAME\nhere\n\nCLUSTER: far\nNAME\nthere");
    assert_eq!(near.sh("muster sinfo -h -M far,small -o %R"), "gpu\nvisu\nbatch");
    assert_eq!(near.sh("sacct -L -P -o Cluster,JobName"), "Cluster|JobName\nsmall|here\nfar|there");
    near.sh("scancel -M far 1");
    assert_eq!(near.sh("squeue -h -M all -o %j"), "here");
    assert_eq!(near.sh("srun -M far printenv SLURMD_NODENAME"), "g1");
    assert_eq!(near.sh("salloc -M far srun printenv SLURMD_NODENAME"), "g1");
    assert_contains(&near.fails("squeue -M far,other"), "this host reaches only small, far");
    assert_contains(&near.fails("scontrol -M all show job"), "Only one cluster");
    assert_contains(&near.fails("sbatch -M all -d afterok:1 --wrap true"), "has to name its cluster");

    let goes_to = |options: &str| near.submit(options, "true").split_once(';').unwrap().1.to_owned();
    assert_eq!(
        [goes_to("-M small,far"), goes_to("-M far,small"), goes_to("-M all -p visu")],
        ["small", "far", "far"]
    );
    near.running("-N2 --exclusive", AWAIT_GATE);
    assert_eq!(goes_to("-M small,far"), "far");

    let daemon = Pid::from_raw(far.pid("node-g2"));
    kill(daemon, Signal::SIGSTOP).unwrap();
    let (code, listed, said) = near.start("MUSTER_TIMEOUT=8 sinfo -h -M far,small -o %R").finish();
    kill(daemon, Signal::SIGCONT).unwrap();
    assert_eq!((code, &*listed), (Some(1), "batch"));
    assert_contains(&said, "cluster far is left out: it has not answered");
    far.down();
    assert_eq!(goes_to("-M far,small"), "small");
}

#[test]
fn a_job_goes_to_the_only_cluster_that_can_meet_its_constraint() {
    let (near, far) = pair();
    let (code, id, said) =
        near.start("sbatch -W -C 'loc_ecn&gpu_a100_80' -o out --wrap 'squeue -h -o \"%P %N\"'").finish();
    assert_eq!((code, &*id, &*near.read("out")), (Some(0), "Submitted batch job 1 on cluster far", "gpu g1"));
    assert_contains(&said, "the job goes to cluster far");
    assert_eq!(near.submit("-H -C gpu_a40 -p visu", "true"), "2;far");
    assert_eq!(near.sh("srun -C gpu_a100_80 printenv SLURMD_NODENAME"), "g1");
    assert_eq!(near.submit("-H -C loc_ecn", "true"), "1");

    for (options, words) in [
        ("-C gpu_a40", "only cluster far has such nodes, and there"),
        ("-C gpu_a40 -M small", "gpu_a40"),
        ("-C loc_ecn -p visu", "visu"),
        ("-C nowhere", "nowhere"),
        ("-C gpu_a100_80 -d afterok:1", "has to name its cluster"),
    ] {
        assert_contains(&near.fails(&format!("sbatch {options} --wrap true")), words);
    }
    assert_eq!(far.sh("sacct -nX -o JobID | wc -l"), "3");
}
