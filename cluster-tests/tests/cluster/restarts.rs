//! Daemons are killed under running jobs. No run starts twice, and every true exit code arrives.

use muster_cluster_tests::{AWAIT_GATE, Cluster, assert_contains, expect, is_alive};

/// One job ends while the daemons are away, and one after they are back.
fn exit_codes_survive(daemons: &[&str]) {
    let cluster = Cluster::small();
    let early = cluster.running("-w n1", &format!("echo early >> runs; echo $$ > pid; {AWAIT_GATE}; exit 3"));
    let late =
        cluster.running("-N2", "echo late >> runs; until [ -e later ]; do sleep 0.05; done; kill -USR1 $$");
    let pid = cluster.pid_in("pid");
    cluster.kill(daemons);
    cluster.open_gate();
    expect("the early job runs", false, || is_alive(pid));
    cluster.resume();
    cluster.finish_with(&early, "3:0");
    assert_eq!(cluster.field(&late, "%T"), "RUNNING");
    cluster.sh("touch later");
    cluster.finish_with(&late, "0:10");
    assert_eq!(cluster.sh("sort runs"), "early\nlate");
}

#[test]
fn exit_codes_survive_the_controllers_death() {
    exit_codes_survive(&["controller"]);
}

#[test]
fn exit_codes_survive_the_node_daemons_death() {
    exit_codes_survive(&["node-n1", "node-n2"]);
}

#[test]
fn exit_codes_survive_the_death_of_both() {
    exit_codes_survive(&["controller", "node-n1", "node-n2"]);
}

#[test]
fn an_exit_code_that_only_the_keeper_saw_survives_the_keepers_death() {
    let cluster = Cluster::small();
    let job = cluster.running("-w n1", &format!("{AWAIT_GATE}; exit 5"));
    cluster.kill(&["node-n1"]);
    cluster.open_gate();
    let journal = cluster.node_dir("n1").join("keeper.journal");
    cluster.expect(&format!("grep -ac Exited {} || true", journal.display()), "1");
    cluster.kill(&["keeper-n1"]);
    cluster.resume();
    cluster.finish_with(&job, "5:0");
}

#[test]
fn a_job_whose_keeper_died_is_killed_before_it_is_given_up_or_run_again() {
    let cluster = Cluster::small();
    let once = cluster.submit("-w n1 --no-requeue", "sleep 600 & echo $! > child; wait");
    let alone =
        "flock -n lock sh -c 'echo ${SLURM_RESTART_COUNT-0} >> runs; sleep 600' || echo overlap >> runs";
    cluster.submit("-w n1 --requeue", alone);
    cluster.expect_file("runs", "0");
    let child = cluster.pid_in("child");
    cluster.kill(&["keeper-n1"]);
    cluster.finish(&once, "NODE_FAIL");
    assert!(!is_alive(child));
    cluster.expect_file("runs", "0\n1");
}

#[test]
fn every_task_runs_once_while_the_daemons_are_killed_in_turn() {
    let cluster = Cluster::small();
    let array =
        cluster.submit("--array=1-2000 -o /dev/null", "echo $SLURM_ARRAY_TASK_ID >> ledger; sleep 0.02");
    let turns: [&[&str]; 5] =
        [&["node-n1"], &["controller"], &["node-n2", "controller"], &["node-n1", "node-n2"], &["controller"]];
    for (turn, daemons) in turns.into_iter().enumerate() {
        expect("tasks have run", true, || cluster.read("ledger").lines().count() > turn * 300);
        cluster.kill(daemons);
        cluster.resume();
    }
    cluster.finish(&array, "COMPLETED");
    cluster.sh("sort -n ledger | cmp - <(seq 2000)");
}

#[test]
fn a_command_in_a_job_waits_for_the_controller_to_come_back() {
    let cluster = Cluster::small();
    let job = cluster.running("-w n1", &format!("{AWAIT_GATE}; MUSTER_TIMEOUT=100 squeue -h -o %T"));
    cluster.kill(&["controller"]);
    assert_contains(&cluster.fails("MUSTER_TIMEOUT=0 squeue"), "muster.sock");
    cluster.open_gate();
    cluster.resume();
    cluster.finish(&job, "COMPLETED");
    assert_eq!(cluster.output(&job), "RUNNING");
}
