//! Plugins that were built against version 1.0 of the contract. Every later release must run them, so the
//! archive stays as it is.

use muster_cluster_tests::{Cluster, assert_contains, fixture};

const KINDS: [&str; 6] = ["admission", "priority", "scheduler", "topology", "gres", "hooks"];
/// Between them they import the powers.
const EXAMPLES: [&str; 8] =
    ["route", "scratch", "gpu-mode", "container", "health", "webhook", "leftovers", "usage"];

#[test]
fn plugins_built_against_1_0_still_load_and_run_a_job() {
    let cluster = Cluster::small();
    cluster.sh(&format!("tar -xf {}", fixture("contract/plugins-1.0.tar.gz").display()));
    for name in EXAMPLES {
        assert_contains(&cluster.sh(&format!("muster plugin inspect {name}.wasm")), "muster:plugin@1.0.0");
    }
    for kind in KINDS {
        cluster.sh(&format!("muster plugin load faulty-{kind}.wasm"));
    }
    cluster.sh("sbatch --wait --output=out --wrap 'echo ran'");
    assert_eq!(cluster.read("out"), "ran");
    let active = cluster.sh("muster plugin list | awk '/^faulty-/ && $5 == \"active\"' | wc -l");
    assert_eq!(active, KINDS.len().to_string());
}
