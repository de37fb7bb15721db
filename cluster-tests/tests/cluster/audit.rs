//! The audit log, and what keeps one user from taking the whole queue.

use muster_cluster_tests::{Cluster, assert_contains, expect, has_root, succeed};
use serde_json::Value;

#[test]
fn an_administrators_requests_are_logged_one_to_a_line_without_secrets() {
    let cluster = Cluster::small();
    let log = cluster.dir().join("state/controller/audit.log");
    cluster.sh(&format!(
        "rm -f {}; scontrol update NodeName=n1 State=DRAIN Reason='a \"fan\" died'; squeue",
        log.display()
    ));
    cluster.sh("scontrol update NodeName=n1 State=DRAIN Reason=$'two\\nlines'");
    cluster.fails("muster plugin load fifo --set token=hunter2");
    let read = || std::fs::read_to_string(&log).unwrap();
    expect("lines", 4, || read().lines().count());
    let entries: Vec<Value> = read().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(entries[0]["request"]["UpdateNodes"]["reason"], "a \"fan\" died");
    assert_eq!(entries[0]["user"], cluster.sh("id -un"));
    assert!(entries[2]["refused"].is_null() && entries[3]["refused"].is_string());
    assert_eq!(entries[3]["request"]["Plugin"]["Load"], "fifo");
    assert!(!read().contains("hunter2"));
    assert_eq!(cluster.sh(&format!("stat -c %a {}", log.display())), "600");
}

#[test]
fn a_user_at_their_limit_is_refused_by_name_and_others_are_not() {
    let cluster = Cluster::small();
    cluster.set("max_jobs_per_user = 2");
    let [first, _] = [(); 2].map(|()| cluster.submit("-H", "true"));
    assert_contains(
        &cluster.fails("sbatch --wrap true"),
        "2 unfinished jobs, the cluster's max_jobs_per_user",
    );
    if has_root() {
        succeed(&mut cluster.as_nobody(cluster.sbatch("-H", "true")));
    }
    cluster.sh(&format!("scancel {first}"));
    cluster.submit("-H", "true");
}
