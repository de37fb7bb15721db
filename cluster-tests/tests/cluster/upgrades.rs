//! Replacing the programs under running jobs, and peers of another release.

use muster_cluster_tests::{AWAIT_GATE, Cluster, SMALL_SITE, assert_contains, program};
use muster_wire::{Credentials, Framing, Opening, PROTOCOL_VERSION, Scope, quic};

#[test]
fn the_programs_are_replaced_and_each_daemon_restarted_in_turn_under_a_running_step() {
    let cluster = Cluster::unstarted();
    let (dir, muster) = (cluster.dir(), program("muster"));
    let install = format!("mkdir -p new bin; cp {0} {0}d new; mv new/* bin", muster.display());
    let up = format!("bin/muster dev up --dir {} --from-slurm .", dir.display());
    std::fs::write(cluster.path("slurm.conf"), SMALL_SITE).unwrap();
    let mut first = std::process::Command::new("sh");
    muster_cluster_tests::succeed(
        first.args(["-ec", &format!("{install}; {up}")]).current_dir(cluster.path("")),
    );
    let job =
        cluster.submit("-N2", &format!("srun sh -c 'echo began >> log; {AWAIT_GATE}; echo ended'; exit 7"));
    cluster.expect_file("log", "began\nbegan");

    cluster.sh(&format!("{install}; rm -r {}/state/cache/*/*", dir.display()));
    // The old daemons still compile plugins, though their file is gone.
    cluster.sh(&format!("muster plugin load {}", crate::plugins::file("admission")));
    for daemon in ["controller", "node-n1", "node-n2"] {
        cluster.kill(&[daemon]);
        cluster.sh(&up);
        cluster.batch("-N2", "srun true");
    }
    cluster.open_gate();
    cluster.finish_with(&job, "7:0");
    assert_eq!([cluster.read("log"), cluster.output(&job)], ["began\nbegan", "ended\nended"]);
}

#[tokio::test]
async fn a_node_of_a_later_protocol_is_refused_with_both_versions() {
    let cluster = Cluster::small();
    let config = std::fs::read_to_string(cluster.dir().join("muster.toml")).unwrap();
    let address = muster_model::config::Config::parse(&config, &cluster.dir()).unwrap().controller.address;
    let own = Credentials::load(&cluster.node_dir("n1")).unwrap();
    let connection = quic::dial(&address, Scope::Controller, &own).await.unwrap();
    let (send, _receive) = connection.open_bi().await.unwrap();
    let mut writer = Framing { version: PROTOCOL_VERSION + 1 }.writer(send);
    writer.send(&Opening::Session).await.unwrap();
    let words = "n1 speaks version 2 of the protocol, and this controller version 1";
    assert_contains(&connection.closed().await.to_string(), words);
    cluster.batch("-w n1", "true");
}
