//! `muster dev`, and the two programs.

use muster_cluster_tests::{Cluster, SMALL_SITE, assert_contains, fail, is_alive, program};
use std::fs;
use std::process::Command;

#[test]
fn without_a_site_the_one_node_is_this_machine() {
    let cluster = Cluster::up([""; 0]);
    let memory = cluster.sh("awk '/^MemTotal/ { print int($2 / 1024) }' /proc/meminfo");
    let cpus = cluster.sh("getconf _NPROCESSORS_ONLN");
    assert_eq!(cluster.sh("sinfo -h -N -o '%T %c %m'"), format!("idle {cpus} {memory}"));
    assert_eq!(cluster.batch("", "echo ran"), "ran");
}

#[test]
fn a_cluster_runs_over_ipv6() {
    if let Err(error) = std::net::UdpSocket::bind("[::1]:0") {
        return eprintln!("skipped: this machine has no IPv6 loopback: {error}");
    }
    let cluster = Cluster::of_site(SMALL_SITE, &["--ipv6"]);
    assert_contains(&cluster.sh("scontrol show node n1"), "::1");
    assert_eq!(cluster.batch("-N2", "squeue -h -o %N"), "n[1-2]");
}

#[test]
fn up_starts_only_the_daemons_that_are_not_running() {
    let cluster = Cluster::small();
    let pids = || ["controller", "node-n1", "keeper-n2", "node-n2"].map(|daemon| cluster.pid(daemon));
    let before = pids();
    cluster.kill(&["node-n2"]);
    // An id that now belongs to some other process must not pass for a daemon's.
    fs::write(cluster.dir().join("pids"), format!("node-n2 {}\n", std::process::id())).unwrap();
    cluster.resume();
    assert_eq!(pids()[..3], before[..3]);
    assert!(pids()[3] != before[3] && is_alive(pids()[3]));
    assert_eq!(cluster.batch("-w n2", "echo $SLURMD_NODENAME"), "n2");
}

#[test]
fn down_ends_daemons_keepers_and_jobs_and_keeps_the_queue() {
    let cluster = Cluster::small();
    let held = cluster.submit("--hold", "true");
    let stubborn = |node| {
        cluster.submit(
            &format!("-w {node} --no-requeue"),
            "trap '' TERM; sleep 600 & echo $! > $SLURMD_NODENAME; wait",
        );
        cluster.pid_in(node)
    };
    let mut pids = vec![stubborn("n1"), stubborn("n2")];
    pids.extend(["controller", "node-n1", "keeper-n1"].map(|daemon| cluster.pid(daemon)));
    cluster.kill(&["node-n2", "keeper-n2"]);
    cluster.down();
    assert_eq!(pids.into_iter().filter(|&pid| is_alive(pid)).collect::<Vec<_>>(), [0; 0]);
    cluster.resume();
    cluster.expect("squeue -h -o '%i %T'", &format!("{held} PENDING"));
}

#[test]
fn a_node_added_to_the_configuration_is_started_by_up() {
    let cluster = Cluster::small();
    let path = cluster.dir().join("muster.toml");
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("n[1-2]", "n[1-3]")).unwrap();
    cluster.resume();
    assert_eq!(cluster.batch("-w n3", "echo $SLURMD_NODENAME"), "n3");
}

#[test]
fn a_sites_own_programs_and_addresses_are_not_used() {
    let extra = "SlurmctldHost=head.invalid\nProlog=/bin/false\nStateSaveLocation=/nonexistent/state\n";
    let cluster = Cluster::of_site(&format!("{SMALL_SITE}{extra}"), &[]);
    let config = fs::read_to_string(cluster.dir().join("muster.toml")).unwrap();
    assert!(
        !["head.invalid", "/bin/false", "/nonexistent"].iter().any(|part| config.contains(part)),
        "{config}"
    );
    assert_eq!(cluster.batch("", "echo ran"), "ran");
}

#[test]
fn a_folder_too_deep_for_a_socket_address_works() {
    let parent = Cluster::small();
    let deep = format!("{0}/with space/{0}", "d".repeat(70));
    let stop = format!("trap 'muster dev down --dir \"$DEEP\"' EXIT; DEEP=\"$PWD/{deep}\"");
    parent.sh(&format!("{stop}; muster dev up --dir \"$DEEP\" && . \"$DEEP/env\" && sbatch -W -o out --wrap 'squeue -h -o %j'"));
    assert_eq!(parent.read("out"), "wrap");
}

#[test]
fn a_second_daemon_on_one_state_folder_is_refused() {
    let cluster = Cluster::small();
    for daemon in [&["controller"][..], &["node", "--name", "n1"]] {
        let mut second = Command::new(program("musterd"));
        assert_contains(
            &fail(second.args(daemon).arg("--config").arg(cluster.dir().join("muster.toml"))),
            "another process",
        );
    }
    assert_eq!(cluster.batch("-w n1", "echo ran"), "ran");
}

#[test]
fn the_client_links_neither_wasmtime_nor_sled() {
    let mentions =
        |name, part| Command::new("grep").args(["-qaF", part]).arg(program(name)).status().unwrap().success();
    for library in ["/wasmtime-", "/sled-"] {
        assert_eq!((mentions("musterd", library), mentions("muster", library)), (true, false), "{library}");
    }
}
