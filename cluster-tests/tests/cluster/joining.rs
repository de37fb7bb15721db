//! How hosts come into a cluster, stay in it, and are put out.

use muster_cluster_tests::fixture;
use muster_cluster_tests::{Background, Cluster, assert_contains, expect, fail, has_root, program, succeed};
use muster_wire::{Authority, Credentials, Scope};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

fn authority(cluster: &Cluster) -> Authority {
    Authority::load(&cluster.dir().join("state/authority")).unwrap()
}

#[test]
fn a_controller_without_privilege_runs_a_job_on_a_node_that_joined_with_one_line() {
    if !has_root() {
        return;
    }
    let cluster = Cluster::unstarted();
    let (dir, head, bin) = (cluster.dir(), cluster.path("head"), cluster.path("bin"));
    let (state, muster) = (dir.join("state"), program("muster"));
    std::fs::create_dir(&dir).unwrap();
    // With this file, `muster dev down` stops the node and its keeper.
    std::fs::write(dir.join("muster.toml"), "").unwrap();
    let env = format!(
        "PATH={}:$PATH; export MUSTER_SOCKET={}/controller/muster.sock",
        bin.display(),
        head.display()
    );
    std::fs::write(dir.join("env"), env).unwrap();
    cluster.sh(&format!("mkdir bin; cp {0} {0}d bin", muster.display()));

    let port = std::net::UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let init = || {
        cluster.as_nobody(cluster.command(&format!("muster init lab --address {port} --nodes n1 --dir head")))
    };
    let said = succeed(&mut init());
    assert_contains(&fail(&mut init()), "already holds a cluster");
    let line = |said: &str, start| {
        said.lines().map(str::trim).find(|line| line.starts_with(start)).unwrap().to_owned()
    };
    cluster.sh("sed -i '/^names/a confine = false' head/muster.toml");
    let mut controller =
        cluster.as_nobody(cluster.command(&format!("exec {}", line(&said, "musterd controller"))));
    let _controller = Background(Some(controller.stderr(Stdio::null()).spawn().unwrap()));
    expect("its socket", true, || head.join("controller/muster.sock").exists());
    cluster.sh("MUSTER_TIMEOUT=100 muster status");

    let joined = cluster.sh(&format!("{} --name n1 --dir {}", line(&said, "muster join"), state.display()));
    let _node = cluster.start(&format!("exec {} 2> node.log", line(&joined, "musterd node")));
    cluster.expect("muster sinfo -h -o %T", "idle");
    let job = "muster sbatch --wait -o out --wrap 'muster srun id -un'";
    succeed(&mut cluster.as_user("daemon", cluster.command(job)));
    assert_eq!(cluster.read("out"), "daemon");
    assert_contains(&cluster.read("head/controller/audit.log"), r#""Join":{"name":"n1","scope":"Compute"}"#);
    let keys = format!("grep -rls 'PRIVATE KEY' head {} || true", state.display());
    assert_eq!(cluster.sh(&keys).lines().count(), 3);
    assert_eq!(succeed(&mut cluster.as_user("daemon", cluster.command(&keys))), "");
}

#[test]
fn a_token_holds_only_for_its_cluster_time_scope_and_name_and_takes_no_hosts_place() {
    let cluster = Cluster::small();
    // Whoever has seen the line can try it.
    let as_stranger = |line: &str| {
        let command = cluster.command(&format!("{line} --dir $(mktemp -d -p .)"));
        if nix::unistd::geteuid().is_root() { cluster.as_nobody(command) } else { command }
    };
    cluster.sh(&format!("mkdir bin; cp {0} {0}d bin", program("muster").display()));
    let invite = |options: &str| format!("bin/{}", cluster.sh(&format!("muster host invite {options}")));
    let (any, login) = (invite(""), invite("front --scope login"));
    let with_token =
        |token: muster_wire::Token| format!("{} {token} --name n1", any.rsplit_once(' ').unwrap().0);
    let yesterday = (SystemTime::now() - Duration::from_hours(24)).into();
    let other = Authority::create(&cluster.path("other"), "small").unwrap();
    for (line, words) in [
        (format!("{any} --name n1"), "another host goes by n1"),
        (format!("{any} --name n9"), "has no node n9"),
        (format!("{any} --name controller-2"), "neither invited nor revoked"),
        (format!("{} --name n9", any.replace("compute.", "admin.")), "is not valid"),
        (format!("{} --name n9", any.replace(".86400.", ".99999.")), "is not valid"),
        (format!("{} --name n9", &any[..any.len() - 2]), "not a whole token"),
        (login.replace("front", "back"), "for a host of another name"),
        (invite("n1 --scope login"), "n1 is a compute node"),
        (with_token(authority(&cluster).invite(Scope::Compute, None, yesterday, 3600)), "has expired"),
        (with_token(other.invite(Scope::Compute, None, yesterday, 1 << 20)), "for another cluster"),
    ] {
        assert_contains(&fail(&mut as_stranger(&line)), words);
    }
    assert_contains(&succeed(&mut as_stranger(&login)), "front has joined small");
    assert_contains(&fail(&mut as_stranger(&login)), "another host goes by front");
    assert_contains(&cluster.fails("muster host invite --scope admin"), "that it names");
    assert_contains(&cluster.fails("muster host invite --valid 31-0"), "30 days");
    cluster.batch("-w n1", "true");
}

#[test]
fn a_revoked_node_is_shut_out_at_once_and_for_good_until_it_joins_with_a_later_token() {
    let cluster = Cluster::small();
    let (state, log) = (cluster.dir().join("state"), cluster.dir().join("logs/node-n2.log"));
    let join = |line: &str| format!("{line} --name n2 --dir {}", state.display());
    let on_n2 = format!("MUSTER_TIMEOUT=0 MUSTER_SOCKET={}/nodes/n2/muster.sock squeue", state.display());
    let earlier = cluster.sh("muster host invite");
    cluster.sh(&format!("{on_n2}; mkdir stolen; cp {}/nodes/n2/*.pem stolen", state.display()));
    assert_contains(&cluster.fails("muster host revoke n3"), "no host named n3");
    cluster.sh("muster host revoke n2");
    let refusals = || std::fs::read_to_string(&log).unwrap().matches("n2 has been revoked").count();
    expect("it is told", true, || refusals() > 0);
    assert_contains(&cluster.fails(&on_n2), "cannot reach the controller");
    let job = cluster.submit("-w n2", "true");

    cluster.kill(&["controller"]);
    let config = cluster.dir().join("muster.toml");
    let controller = cluster.start(&format!("exec musterd controller --config {} 2> log", config.display()));
    cluster.sh("MUSTER_TIMEOUT=100 sbatch --wait -w n1 --wrap true");
    assert_contains(&cluster.fails(&join(&earlier)), "revoked after this token was made");
    assert_eq!(cluster.field(&job, "%T"), "PENDING");
    drop(controller);

    cluster.kill(&["node-n2"]);
    let _controller = cluster.start(&format!("exec musterd controller --config {} 2> log", config.display()));
    cluster.sh(&join(&cluster.sh("MUSTER_TIMEOUT=100 muster host invite")));
    let node = cluster.start(&format!("exec musterd node --name n2 --config {} 2> n2.log", config.display()));
    cluster.finish(&job, "COMPLETED");
    drop(node);
    cluster.sh(&format!("cp stolen/* {}/nodes/n2", state.display()));
    let _thief =
        cluster.start(&format!("exec musterd node --name n2 --config {} 2> thief.log", config.display()));
    expect("the old key is refused", true, || cluster.read("thief.log").contains("n2 has been revoked"));
}

#[test]
fn certificates_that_are_due_renew_themselves() {
    let cluster = Cluster::small();
    cluster.kill(&["controller", "node-n1"]);
    let (folders, day) =
        ([cluster.dir().join("state/controller"), cluster.node_dir("n1")], Duration::from_hours(24));
    let holders = folders.clone().map(|folder| {
        let own = Credentials::load(&folder).unwrap();
        own.renew(&authority(&cluster).certify_until(own.holder(), SystemTime::now() + day).unwrap())
            .unwrap();
        own.holder().clone()
    });
    cluster.resume();
    for (folder, holder) in folders.iter().zip(holders) {
        let load = || Credentials::load(folder).unwrap();
        expect("it is renewed", true, || load().expiry() > SystemTime::now() + 364 * day);
        assert_eq!(*load().holder(), holder);
    }
    cluster.kill(&["controller", "node-n1"]);
    cluster.resume();
    cluster.batch("-w n1", "true");
}

#[test]
fn the_tarball_makes_a_cluster_of_three_nodes_and_the_debian_package_runs_a_job() {
    let has_tools = || {
        Command::new("sh").args(["-c", "unshare -n ip link add b type bridge && dpkg-deb --version"]).output()
    };
    if !has_root() || !has_tools().unwrap().status.success() {
        return eprintln!("skipped: it needs network namespaces, iproute2 and dpkg");
    }
    let out = tempfile::tempdir().unwrap();
    let script = r#"../scripts/package/make "$0" "$1" tar deb; ./deploy tar "$1"/*.tar.gz; ./deploy deb "$1"/muster_*.deb"#;
    let mut command = Command::new("sh");
    command.args(["-ec", script]).args([program("muster").parent().unwrap(), out.path()]);
    assert_eq!(succeed(command.current_dir(fixture("")).env("GZIP_LEVEL", "1")).lines().count(), 6);
}

#[test]
fn a_node_that_joined_by_pattern_outlasts_a_restart_and_leaves_when_it_is_revoked() {
    let cluster = Cluster::small();
    cluster.configure(
        "[[nodes]]\npattern = 'gpu?'\nfeatures = ['new']\n[[partitions]]\nname = 'new'\nfeatures = 'new'",
    );
    let join = |name| format!("$(muster host invite) --name {name} --dir {name}");
    assert_contains(&cluster.fails(&join("gpu10")), "no pattern for it");
    cluster.sh(&format!("{}; {}", join("gpu2"), join("gpu1")));
    let listed = || cluster.sh("MUSTER_TIMEOUT=100 sinfo -h -N -o %R:%N | sort | xargs");
    assert_eq!(listed(), "batch:n1 batch:n2 new:gpu1 new:gpu2");
    cluster.sh("muster host revoke gpu2");
    assert_eq!(listed(), "batch:n1 batch:n2 new:gpu1");
    cluster.kill(&["controller"]);
    let _controller =
        cluster.start(&format!("exec musterd controller --config {}/muster.toml", cluster.dir().display()));
    assert_eq!(listed(), "batch:n1 batch:n2 new:gpu1");
    assert_contains(&cluster.sh("muster doctor || true"), "gpu1");
}
