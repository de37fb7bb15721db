//! How a job is signalled, and how it ends.

use muster_cluster_tests::{Cluster, assert_contains, is_alive};

const SPIN: &str = "while :; do sleep 0.05; done";

#[test]
fn nothing_that_a_script_started_outlives_it() {
    let cluster = Cluster::small();
    // With job control, the second is in a process group of its own.
    cluster.batch("", "(sleep 600 & echo $! > orphan); set -m; sleep 600 & echo $! > apart");
    assert_eq!(["orphan", "apart"].map(|name| is_alive(cluster.pid_in(name))), [false; 2]);
}

#[test]
fn a_cancelled_job_is_told_why_and_gets_term_and_then_kill() {
    let cluster = Cluster::small();
    let job = cluster.submit("", &format!("trap 'echo saving' TERM; echo $$ > pid; {SPIN}"));
    let pid = cluster.pid_in("pid");
    cluster.sh(&format!("scancel {job}"));
    cluster.finish(&job, "CANCELLED");
    assert!(!is_alive(pid));
    assert_contains(&cluster.output(&job), &format!("JOB {job} ON n1 CANCELLED AT"));
    assert_contains(&cluster.output(&job), "saving");
}

#[test]
fn a_signal_reaches_the_script_alone_or_its_children_too() {
    let cluster = Cluster::small();
    let traps = "for s in USR1 USR2; do trap \"echo $s >> $0.got\" $s; done";
    cluster.script("child", &format!("{traps}; echo $$ > pid; {SPIN}"));
    let job = cluster.submit("", &format!("{}; set -m; ./child & {SPIN}", traps.replace("$0", "script")));
    cluster.pid_in("pid");
    cluster.sh(&format!("scancel --batch -s USR1 {job}"));
    cluster.expect_file("script.got", "USR1");
    cluster.sh(&format!("scancel --full -s USR2 {job}"));
    cluster.expect_file("script.got", "USR1\nUSR2");
    cluster.expect_file("child.got", "USR2");
}

#[test]
fn a_suspended_job_stands_still_and_can_be_resumed_or_cancelled() {
    let cluster = Cluster::small();
    let job = cluster.submit("", "sleep 600 & echo $! > pid; wait");
    let state = format!("cut -d' ' -f3 /proc/{}/stat", cluster.pid_in("pid"));
    for (verb, wanted) in [("suspend", "T"), ("resume", "S"), ("suspend", "T")] {
        cluster.sh(&format!("scontrol {verb} {job}"));
        cluster.expect(&state, wanted);
    }
    cluster.sh(&format!("scancel {job}"));
    cluster.finish(&job, "CANCELLED");
}

#[test]
fn a_requeued_job_adds_to_its_output() {
    let cluster = Cluster::small();
    let job = cluster.submit("-o out -e /dev/null", "echo run ${SLURM_RESTART_COUNT-0}; sleep 600");
    cluster.expect_file("out", "run 0");
    cluster.sh(&format!("scontrol requeue {job}"));
    cluster.expect_file("out", "run 0\nrun 1");
}
