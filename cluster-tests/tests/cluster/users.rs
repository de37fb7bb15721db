//! Who a job runs as, and for whom a host may speak.

use muster_cluster_tests::{Cluster, assert_contains, fail, has_root, succeed};
use muster_wire::{Authority, Scope};
use std::process::Command;

/// Gives `n1` a certificate of another scope.
fn with_scope(scope: Scope) -> Cluster {
    let cluster = Cluster::small();
    cluster.kill(&["node-n1"]);
    let authority = Authority::load(&cluster.dir().join("state/authority")).unwrap();
    authority.issue(&cluster.node_dir("n1"), "n1", scope).unwrap();
    cluster.resume();
    cluster
}

fn on_n1(cluster: &Cluster, line: &str) -> Command {
    cluster.command(&format!(
        "export MUSTER_SOCKET={}; {line}",
        cluster.node_dir("n1").join("muster.sock").display()
    ))
}

#[test]
fn a_job_runs_as_its_owner_with_the_owners_groups_and_no_privilege() {
    if !has_root() {
        return;
    }
    let cluster = Cluster::small();
    let body = "id; grep -E '^(Uid|CapPrm)' /proc/self/status | xargs; stat -c '%U %a' $0; ls ${0%/*} 2>&- || echo closed";
    succeed(&mut cluster.as_nobody(cluster.sbatch("--wait -o made/out", body)));
    let (id, uid) = (cluster.sh("id nobody"), cluster.sh("id -u nobody"));
    let status = format!("Uid: {uid} {uid} {uid} {uid} CapPrm: 0000000000000000");
    assert_eq!(cluster.read("made/out"), format!("{id}\n{status}\nnobody 500\nclosed"));
    assert_eq!(cluster.sh("stat -c %U made made/out"), "nobody\nnobody");
}

#[test]
fn a_users_paths_are_opened_with_that_users_rights() {
    if !has_root() {
        return;
    }
    let cluster = Cluster::small();
    cluster.sh("echo precious > secret; chmod 600 secret; mkdir -m 700 closed");
    let submit = |options, body| succeed(&mut cluster.as_nobody(cluster.sbatch(options, body)));
    for options in ["-o secret", "-i secret", "-o closed/new/out", "-D closed -o /dev/null"] {
        let job = submit(options, "cat");
        cluster.finish(&job, "FAILED");
        assert_contains(&cluster.sh(&format!("scontrol show job {job}")), "Permission denied");
    }
    // The notice of a job's end goes to its output, by name.
    let job = submit("-o swapped", "ln -sf secret swapped; echo $$ > pid; sleep 600");
    cluster.pid_in("pid");
    cluster.sh(&format!("scancel {job}"));
    cluster.finish(&job, "CANCELLED");
    assert_eq!((cluster.read("secret"), cluster.sh("ls closed")), ("precious".into(), String::new()));
}

#[test]
fn a_user_can_neither_touch_anothers_job_nor_administer_nor_read_the_state() {
    if !has_root() {
        return;
    }
    let cluster = Cluster::small();
    let job = cluster.running("-w n1", "sleep 600 # confidential");
    for line in [
        format!("scancel {job}"),
        format!("scontrol write batch_script {job} -"),
        "muster plugin load fifo".into(),
    ] {
        let refusal = fail(&mut cluster.as_nobody(cluster.command(&line)));
        assert!(refusal.contains("belongs to") || refusal.contains("only an administrator"), "{refusal}");
    }
    assert_eq!(cluster.field(&job, "%T"), "RUNNING");
    let search =
        format!("grep -rlsE 'confidential|PRIVATE KEY' {}/state {0}/logs || true", cluster.dir().display());
    assert_ne!(cluster.sh(&search), "");
    assert_eq!(succeed(&mut cluster.as_nobody(cluster.command(&search))), "");
}

#[test]
fn neither_a_compute_nor_a_login_host_speaks_for_an_administrator() {
    for scope in [Scope::Compute, Scope::Login] {
        let cluster = with_scope(scope);
        let job = cluster.running("-w n1", "sleep 600");
        for line in ["scontrol update NodeName=n2 State=DRAIN Reason=test", "muster plugin load fifo"] {
            assert_contains(&fail(&mut on_n1(&cluster, line)), "speak for an administrator");
        }
        assert_eq!(
            (cluster.sh("sinfo -h -n n2 -o %T"), cluster.field(&job, "%T")),
            ("idle".into(), "RUNNING".into())
        );
    }
}

#[test]
fn a_compute_node_speaks_only_for_the_owners_of_its_jobs() {
    if !has_root() {
        return;
    }
    let cluster = with_scope(Scope::Compute);
    let submit = || cluster.as_nobody(on_n1(&cluster, "sbatch --hold --wrap true"));
    assert_contains(&fail(&mut submit()), "a user who has no job on it");
    succeed(&mut cluster.as_nobody(cluster.sbatch("-w n1", "echo $$ > pid; sleep 600")));
    cluster.pid_in("pid");
    succeed(&mut submit());
}

#[test]
fn a_login_host_speaks_for_any_ordinary_user() {
    if !has_root() {
        return;
    }
    let cluster = with_scope(Scope::Login);
    succeed(&mut cluster.as_nobody(on_n1(&cluster, "sbatch --wait -o out --wrap 'id -un'")));
    assert_eq!(cluster.read("out"), "nobody");
}
