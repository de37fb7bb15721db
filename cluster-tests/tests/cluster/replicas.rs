//! Several controllers: failing over, growing, replacing a member, and being cut off.

use crate::plugins::file;
use muster_cluster_tests::{
    AWAIT_GATE, Background, Cluster, SMALL_SITE, assert_contains, expect, has_root, program, succeed,
};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::process::{Command, Stdio};

const NAMES: [&str; 3] = ["controller", "controller-2", "controller-3"];

fn three() -> Cluster {
    Cluster::of_site(SMALL_SITE, &["--controllers", "3"])
}

fn followers(cluster: &Cluster) -> Vec<&'static str> {
    let leader = cluster.leader();
    NAMES.into_iter().filter(|name| *name != leader).collect()
}

fn await_all_well(cluster: &Cluster, count: usize) {
    cluster.expect("MUSTER_TIMEOUT=100 muster status | grep -cE ' (leader|follower) '", &count.to_string());
}

/// Submits from two nodes' sockets while `mishap` happens, and checks that every job ran exactly once.
fn burst_through(cluster: &Cluster, mishap: impl FnOnce()) {
    cluster.sh("rm -f stop; : > sent; : > ids; : > ledger");
    let submit = |node: &str| {
        let socket = cluster.node_dir(node).join("muster.sock");
        cluster.start(&format!(
            r#"export MUSTER_TIMEOUT=100 MUSTER_SOCKET={}; n=0
               until [ -e stop ]; do n=$((n + 1)); echo {node}-$n >> sent
                   sbatch --parsable -o /dev/null --wrap "echo {node}-$n >> ledger" >> ids || exit
               done"#,
            socket.display()
        ))
    };
    let submitters = ["n1", "n2"].map(submit);
    let await_more = || {
        let before = cluster.read("ids").lines().count();
        expect("jobs are taken", true, || cluster.read("ids").lines().count() > before + 20);
    };
    await_more();
    mishap();
    await_more();
    cluster.sh("touch stop");
    submitters
        .into_iter()
        .for_each(|submitter| assert_eq!(submitter.finish(), (Some(0), String::new(), String::new())));
    let through_node = format!(
        "export MUSTER_TIMEOUT=100 MUSTER_SOCKET={};",
        cluster.node_dir("n1").join("muster.sock").display()
    );
    cluster.expect(&format!("{through_node} squeue -h -n wrap"), "");
    assert_eq!(cluster.sh("sort ledger"), cluster.sh("sort sent"));
    assert_eq!(cluster.sh("sort -u ids | wc -l"), cluster.sh("wc -l < sent"));
    assert_eq!(
        cluster.sh(&format!("{through_node} sacct -X -n -P -o State -j $(paste -sd, ids) | sort -u")),
        "COMPLETED"
    );
}

#[test]
fn killing_each_leader_in_a_burst_loses_and_repeats_nothing() {
    let cluster = three();
    let long = cluster.running("-J long", AWAIT_GATE);
    for _ in 0..2 {
        let leader = cluster.leader();
        burst_through(&cluster, || cluster.kill(&[&leader]));
        assert_ne!(cluster.leader(), leader);
        cluster.resume();
    }
    cluster.open_gate();
    cluster.finish(&long, "COMPLETED");
}

#[test]
fn a_leader_that_was_frozen_follows_when_it_wakes() {
    let cluster = three();
    let (leader, frozen) = (cluster.leader(), Pid::from_raw(cluster.pid(&cluster.leader())));
    burst_through(&cluster, || kill(frozen, Signal::SIGSTOP).unwrap());
    burst_through(&cluster, || kill(frozen, Signal::SIGCONT).unwrap());
    await_all_well(&cluster, 3);
    assert_eq!(cluster.pid(&leader), frozen.as_raw());
}

#[test]
fn a_leader_without_a_majority_acknowledges_and_starts_nothing() {
    let cluster = three();
    let waiting = cluster.submit("-H", "touch ran");
    cluster.kill(&followers(&cluster));
    cluster.fails(&format!("MUSTER_TIMEOUT=2 scontrol release {waiting}"));
    cluster.fails("MUSTER_TIMEOUT=2 sbatch --wrap 'touch ran'");
    assert!(!cluster.path("ran").exists());
    cluster.resume();
    cluster.batch("", "true");
}

#[test]
fn a_running_site_grows_to_three_and_replaces_members_and_keeps_its_jobs_and_plugins() {
    let cluster = Cluster::small();
    let (running, held) = (cluster.running("", AWAIT_GATE), cluster.submit("-H", "true"));
    cluster.sh(&format!("muster plugin load {} --set after=1000", file("admission")));
    let sockets = [(); 3].map(|()| std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
    let [second, third, fourth] = sockets.map(|socket| socket.local_addr().unwrap());
    let members =
        format!("[controller.members]\ncontroller-2 = '{second}'\ncontroller-3 = '{third}'\ncontroller");
    cluster.edit_config(|text| text.replace("[controller]\naddress", &members));
    cluster.resume();
    await_all_well(&cluster, 3);

    // The first loses its disk, and nothing compiled is left.
    cluster.kill(&["controller"]);
    cluster.sh(&format!(
        "cd {}/state; rm -r controller/store controller/store.made cache/*/*",
        cluster.dir().display()
    ));
    assert_contains(&cluster.sh("MUSTER_TIMEOUT=100 sbatch -H --wrap true 2>&1"), "this job was reviewed");
    cluster.resume();
    await_all_well(&cluster, 3);

    cluster.edit_config(|text| {
        text.replace(&format!("controller-2 = '{second}'"), &format!("controller-4 = '{fourth}'"))
    });
    cluster.resume();
    cluster.expect(
        "MUSTER_TIMEOUT=100 muster status | grep -o '^controller[-0-9]*  ' | xargs",
        "controller controller-3 controller-4",
    );
    await_all_well(&cluster, 3);
    cluster.kill(&["controller-3"]);
    cluster.leader();
    assert_contains(&cluster.sh("muster plugin config faulty-admission"), "after=1000");
    cluster.open_gate();
    cluster.sh(&format!("scontrol release {held}"));
    [running, held].iter().for_each(|job| cluster.finish(job, "COMPLETED"));
}

/// A namespace for each controller, and one with a bridge, in which the nodes run.
struct Network(String);

impl Network {
    fn new() -> Self {
        let network = Self(format!("muster{}", std::process::id()));
        let script = r#"set -e; hub="ip -n $0"; ip netns add $0; $hub link set lo up
            $hub link add bridge type bridge; $hub address add 10.9.0.9/24 dev bridge; $hub link set bridge up
            for n in 0 1 2; do
                ip netns add $0-$n; $hub link add port$n type veth peer name own netns $0-$n; $hub link set port$n master bridge up
                ip -n $0-$n address add 10.9.0.1$n/24 dev own; ip -n $0-$n link set own up; ip -n $0-$n link set lo up
            done"#;
        succeed(Command::new("sh").args(["-c", script, &network.0]));
        network
    }

    fn muster(&self, suffix: &str, name: &str) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &format!("{}{suffix}", self.0)]).arg(program(name));
        command
    }

    fn plug(&self, member: usize, how: &[&str]) {
        succeed(Command::new("ip").args(["-n", &self.0, "link", "set", &format!("port{member}")]).args(how));
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for suffix in ["", "-0", "-1", "-2"] {
            let _ = Command::new("ip").args(["netns", "delete", &format!("{}{suffix}", self.0)]).status();
        }
    }
}

#[test]
fn a_leader_that_is_cut_off_by_the_network_is_replaced_and_later_follows() {
    if !has_root() {
        return;
    }
    let (network, cluster) = (Network::new(), three());
    cluster.down();
    cluster.sh(&format!("rm -r {}/state/controller*/store*", cluster.dir().display()));
    let moved = |line: &str| match NAMES.iter().position(|name| line.starts_with(&format!("{name} ="))) {
        Some(at) => format!("{} = '10.9.0.1{at}:7700'\n", NAMES[at]),
        None => format!("{line}\n"),
    };
    cluster.edit_config(|text| text.lines().map(moved).collect());
    let start = |at: usize| {
        let mut command = network.muster(&format!("-{at}"), "musterd");
        command.args(["controller", "--name", NAMES[at], "--config"]).arg(cluster.dir().join("muster.toml"));
        let running = Background(Some(command.stderr(Stdio::null()).spawn().unwrap()));
        expect("it holds its store", true, || {
            cluster.dir().join("state").join(NAMES[at]).join("store.made").exists()
        });
        running
    };
    let _controllers = [0, 1, 2].map(start);
    succeed(network.muster("", "muster").args(["dev", "up", "--dir"]).arg(cluster.dir()));

    let leader = cluster.leader();
    let at = NAMES.iter().position(|name| *name == leader).unwrap();
    burst_through(&cluster, || network.plug(at, &["nomaster"]));
    let own_socket = cluster.dir().join("state").join(&leader).join("muster.sock");
    cluster.fails(&format!("MUSTER_SOCKET={} MUSTER_TIMEOUT=1 sbatch --wrap true", own_socket.display()));
    burst_through(&cluster, || network.plug(at, &["master", "bridge"]));
    await_all_well(&cluster, 3);
    cluster.down();
}
