//! Nodes that fall silent under their jobs.

use muster_cluster_tests::{AWAIT_GATE, Cluster, assert_contains};

/// With a job on n1, whose daemon is dead.
fn silenced(settings: &str) -> (Cluster, String) {
    let cluster = Cluster::small();
    cluster.set(&format!("node_timeout_seconds = 1\n{settings}"));
    let job = cluster.running("", &format!("echo $SLURMD_NODENAME >> runs; {AWAIT_GATE}; exit 7"));
    cluster.expect_file("runs", "n1");
    cluster.kill(&["node-n1"]);
    cluster.expect("sinfo -h -n n1 -o '%T %E'", "down* Not responding");
    (cluster, job)
}

#[test]
fn a_job_waits_for_its_silent_node_and_keeps_its_true_exit_code() {
    let (cluster, job) = silenced("");
    assert_contains(&cluster.sh(&format!("muster why {job}")), "nothing is heard from n1");
    cluster.open_gate();
    assert_eq!(cluster.field(&job, "%T"), "RUNNING");
    cluster.resume();
    cluster.finish_with(&job, "7:0");
    cluster.expect("sinfo -h -n n1 -o %T", "idle");
    assert_eq!(cluster.read("runs"), "n1");
}

#[test]
fn a_node_that_an_administrator_set_down_gives_up_its_jobs_and_stays_down() {
    let (cluster, _) = silenced("");
    cluster.sh("scontrol update NodeName=n1 State=DOWN Reason=off");
    cluster.expect_file("runs", "n1\nn2");
    cluster.resume();
    cluster.expect("sinfo -h -n n1 -o '%T %E'", "down off");
}

#[test]
fn only_a_fence_that_succeeds_frees_the_job() {
    let (cluster, job) = silenced("");
    let body = format!("echo $2 >> {}; exit $1", cluster.path("fenced").display());
    let fence = cluster.script("fence", &body);
    cluster.set(&format!("fence_command = [{fence:?}, '1']"));
    cluster.expect_file("fenced", "n1");
    assert_eq!([cluster.field(&job, "%T %N"), cluster.read("runs")], ["RUNNING n1", "n1"]);
    cluster.edit_config(|text| text.replace("'1']", "'0']"));
    cluster.resume();
    cluster.expect("sinfo -h -n n1 -o %E", "none");
    cluster.sh("scontrol reconfigure");
    cluster.kill(&["node-n1"]);
    cluster.expect_file("runs", "n1\nn2");
}

#[test]
fn a_site_may_requeue_on_a_timer() {
    let (cluster, _) = silenced("requeue_silent_seconds = 2");
    cluster.expect_file("runs", "n1\nn2");
}

#[test]
fn a_finished_job_is_not_requeued_while_a_silent_node_may_still_run_it() {
    let cluster = Cluster::small();
    let job = cluster.running("-N2", &format!("echo run >> runs; {AWAIT_GATE}"));
    cluster.kill(&["node-n2"]);
    cluster.open_gate();
    cluster.finish(&job, "COMPLETED");
    assert_contains(&cluster.fails(&format!("scontrol requeue {job}")), "may still be running on n2");
    cluster.resume();
    cluster.expect(&format!("scontrol requeue {job} 2>&1 || true"), "");
    cluster.expect_file("runs", "run\nrun");
}
