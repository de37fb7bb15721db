//! `muster topology`, and the `block` plugin.

use crate::machine::configured;
use muster_cluster_tests::{assert_contains, fail, fixture, program, succeed};
use muster_model::hostlist;
use std::process::Command;

fn topology(verb: &str) -> Command {
    let mut command = Command::new(program("muster"));
    command.args(["topology", verb]);
    command
}

#[test]
fn segments_lie_whole_within_blocks() {
    let mut nodes = "[[nodes]]\nnames = \"a[01-17],b[01-17],c[01-17]\"\n".to_owned();
    nodes += "emulate = { sockets = 1, cores_per_socket = 1, threads_per_core = 1, memory_mib = 1000 }\n";
    let cluster = configured(&nodes);
    cluster.resume();
    cluster.sh("for block in a b c; do echo \"BlockName=$block Nodes=$block[01-17]\"; done > topology.conf");
    cluster.configure(&cluster.sh("muster topology import topology.conf"));
    let per_block = "scontrol show hostnames | cut -c1 | uniq -c | awk '{ print $1 }' | paste -sd+";
    assert_eq!(cluster.batch("-N36 --segment=12", per_block), "12+12+12");

    cluster.sh("muster plugin load block");
    assert_eq!(cluster.batch("-N36 --segment=12", per_block), "12+12+12");
    assert_contains(
        &cluster.fails("sbatch -N48 --segment=12 --wrap true"),
        "has room for 3 segments of 12 nodes",
    );
    assert_contains(
        &cluster.fails("sbatch -N30 --segment=12 --wrap true"),
        "30 nodes are no whole number of segments of 12",
    );

    let holder = cluster.running("-N24 --segment=8 -w a01,b01,c01", "sleep 600");
    assert_contains(&cluster.sh("muster topology show"), "b  (17 nodes, 9 idle)  b[01-17]");
    let waiting = cluster.submit("-N10", per_block);
    cluster.expect(&format!("squeue -h -j {waiting} -o %r"), "Resources");
    cluster.sh(&format!("scancel {holder}"));
    cluster.finish(&waiting, "COMPLETED");
    assert_eq!(cluster.output(&waiting), "10");
}

#[test]
fn a_file_that_is_no_fabric_is_refused() {
    assert_contains(&fail(topology("import").arg(fixture("Cargo.toml"))), "it names no host on a switch");
    assert_contains(&fail(topology("show").arg("/nowhere")), "cannot use /nowhere");
}

#[test]
fn real_fabrics_import() {
    let Some(folder) = std::env::var_os("MUSTER_FABRICS") else {
        return eprintln!("skipped: MUSTER_FABRICS names no folder of real fabrics");
    };
    let mut has_seen_dgx = false;
    for file in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let lines = succeed(topology("import").arg(&file).args(["--format", "slurm"]));
        let leaves: Vec<_> =
            lines.lines().filter_map(|line| hostlist::expand(line.split_once(" Nodes=")?.1).ok()).collect();
        let hosts = hostlist::fold(leaves.concat());
        let tables = succeed(topology("import").arg(&file));
        let config = format!(
            "cluster = \"c\"\nstate_dir = \"s\"\ncontroller.address = \"h:1\"\nnodes = [{{ names = \"{hosts}\" }}]\n{tables}"
        );
        muster_model::config::Config::parse(&config, "/".as_ref()).unwrap();
        if file.ends_with("dgx-ndr-2025.ibnetdiscover.txt") {
            let mut sizes: Vec<_> =
                leaves.iter().map(|names| names.iter().filter(|name| name.contains("dgx")).count()).collect();
            sizes.sort_unstable();
            assert_eq!(sizes, [10, 11, 14, 15, 16, 17, 18, 18]);
            has_seen_dgx = true;
        }
    }
    assert!(has_seen_dgx);
}
