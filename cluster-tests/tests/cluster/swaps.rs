//! Swapping the scheduler under running work.

use muster_cluster_tests::{Cluster, assert_contains, expect};

fn active_scheduler(cluster: &Cluster) -> String {
    let plugins: Vec<serde_json::Value> =
        serde_json::from_str(&cluster.sh("muster plugin list --json")).unwrap();
    let active = plugins.iter().filter(|plugin| plugin["kind"] == "scheduler" && plugin["state"] == "active");
    active.map(|plugin| plugin["name"].as_str().unwrap()).collect()
}

#[test]
fn fifty_swaps_during_an_array_leave_every_task_run_exactly_once() {
    let cluster = Cluster::small();
    // Each hundred tasks wait for their swap, so the array cannot outrun them however fast it is.
    let task = "echo $SLURM_ARRAY_TASK_ID >> ledger
                until [ -e swap.$((SLURM_ARRAY_TASK_ID / 100)) ]; do sleep 0.02; done";
    cluster.sh("touch swap.0");
    cluster.script("task", task);
    let array = cluster.sh("sbatch --parsable --array=1-5000 -o /dev/null task");
    for swap in 1..=50 {
        expect("tasks have run", true, || cluster.read("ledger").lines().count() >= (swap - 1) * 100);
        cluster.sh(&format!("muster plugin load {} && touch swap.{swap}", ["backfill", "fifo"][swap % 2]));
    }
    cluster.finish(&array, "COMPLETED");
    cluster.sh("sort -n ledger | cmp - <(seq 5000)");
}

#[test]
fn a_swap_survives_a_restart_and_can_then_be_rolled_back() {
    let cluster = Cluster::small();
    assert_eq!(active_scheduler(&cluster), "backfill");
    assert_contains(&cluster.sh("muster plugin load fifo"), "scheduler fifo");
    cluster.kill(&["controller"]);
    cluster.resume();
    assert_eq!(active_scheduler(&cluster), "fifo");
    assert_eq!(cluster.batch("", "echo ran"), "ran");
    cluster.sh("muster plugin rollback scheduler");
    assert_eq!(
        cluster.sh("muster plugin list | awk '$2 == \"scheduler\" && $5 == \"active\" { print $1 }'"),
        "backfill"
    );
}

#[test]
fn a_plugin_that_is_not_there_changes_nothing() {
    let cluster = Cluster::small();
    assert_contains(&cluster.fails("muster plugin load absent"), "absent");
    assert_contains(&cluster.fails("muster plugin load absent.wasm"), "cannot read absent.wasm");
    assert_eq!(active_scheduler(&cluster), "backfill");
}
