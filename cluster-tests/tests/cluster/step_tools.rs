//! `sattach`, `sbcast`, `muster rsh` and `muster adopt`, and who may reach a step.

use muster_cluster_tests::{AWAIT_GATE, Cluster, assert_contains, expect, fail, has_root, is_alive, succeed};
use muster_model::RefusalCode;
use muster_wire::relay::{self, Meeting};
use muster_wire::{Client, FrameWriter, Reply, Request};
use nix::sys::signal::Signal;
use tokio::io::AsyncReadExt;

#[test]
fn sattach_shares_a_steps_streams_and_leaves_it_running() {
    let cluster = Cluster::small();
    cluster.sh("mkfifo silence");
    let task = "echo $$ > up$SLURM_PROCID; while read line && [ $line != quit ]; do echo got $line; done";
    let job = cluster.submit("-N2", &format!("srun sh -c '{task}' <> silence"));
    let _ = (cluster.pid_in("up0"), cluster.pid_in("up1"));
    assert_contains(&cluster.sh(&format!("sattach --layout {job}.0")), "Node 1 (n2), 1 task(s): 1");

    let first = cluster.start(&format!("exec sattach -l {job}.0 <<< one > seen"));
    cluster.expect("sort seen || true", "0: got one\n1: got one");
    first.signal(Signal::SIGTERM);
    first.finish();
    assert_eq!(cluster.sh(&format!("printf 'two\\nquit\\n' | sattach --output-filter=1 {job}.0")), "got two");
    cluster.finish(&job, "COMPLETED");
    assert_eq!(cluster.output(&job), "got one\ngot one\ngot two\ngot two");
}

#[test]
fn sbcast_copies_a_file_whole_and_replaces_one_only_by_force() {
    let cluster = Cluster::small();
    cluster
        .sh("head -c 9000000 /dev/urandom > big; chmod 750 big; touch -d @1000000 big; echo small > small");
    let body = "sbcast -p big $PWD/copy; stat -c '%a %Y' copy; sbcast small copy 2>&1 | grep -c 'File exists'
                cmp big copy; sbcast -f small copy; cat copy; ls copy*";
    assert_eq!(cluster.batch("-N2", body), "750 1000000\n2\nsmall\ncopy");
    assert_contains(&cluster.fails("sbcast small copy"), "only within a job");
}

#[test]
fn rsh_runs_inside_the_job_and_what_it_leaves_ends_with_the_job() {
    let cluster = Cluster::small();
    let body = format!(
        "echo fed | muster rsh -x -o Quiet=yes n2 echo '$SLURMD_NODENAME' '$(cat)' '; exit 3'; echo $?
         muster rsh n2 'setsid sleep 600 > /dev/null 2>&1 & echo $! > daemon'; echo back > rsh; {AWAIT_GATE}"
    );
    let job = cluster.submit("-N2", &body);
    cluster.expect_file("rsh", "back");
    let daemon = cluster.pid_in("daemon");
    assert!(is_alive(daemon));
    cluster.open_gate();
    cluster.finish(&job, "COMPLETED");
    assert_eq!((cluster.output(&job), is_alive(daemon)), ("n2 fed\n3".into(), false));
    assert_contains(&cluster.fails("salloc -w n1 muster rsh n2 true"), "does not have node n2");
}

#[test]
fn rsh_reaches_every_node_of_a_heterogeneous_job_and_a_part_named_twice_runs_once() {
    let cluster = Cluster::small();
    let body = "for host in $(cat $MUSTER_HOSTFILE); do < $0 muster rsh -nx $host 'printenv SLURMD_NODENAME; cat'; done
                srun --het-group=1,1 echo once";
    assert_eq!(cluster.batch("-w n1 : -w n2", body), "n1\nn2\nonce");
}

#[test]
fn adopt_admits_a_login_only_while_its_user_has_a_job_on_that_node() {
    if !has_root() {
        return;
    }
    let cluster = Cluster::small();
    let adopt = |node| {
        format!(
            "PAM_USER=nobody muster adopt --socket {}",
            cluster.node_dir(node).join("muster.sock").display()
        )
    };
    let job = succeed(&mut cluster.as_nobody(cluster.sbatch("-w n1", "echo $$ > up; sleep 600")));
    cluster.pid_in("up");
    assert_contains(&cluster.fails(&format!("{} || exit", adopt("n2"))), "no running job on this node");

    let login = cluster.start(&format!("{} && {{ sleep 600 & echo $! > shell; wait; }}", adopt("n1")));
    let shell = cluster.pid_in("shell");
    cluster.sh(&format!("scancel {job}"));
    login.finish();
    expect("the login's shell runs", false, || is_alive(shell));
}

#[test]
fn a_step_runs_as_its_owner_and_no_other_user_can_join_it() {
    if !has_root() {
        return;
    }
    let cluster = Cluster::small();
    assert_eq!(succeed(&mut cluster.as_nobody(cluster.command("srun -N2 id -un"))), "nobody\nnobody");
    let job = cluster.submit("", "srun sh -c 'echo $$ > up; sleep 600'");
    cluster.pid_in("up");
    for line in [
        format!("sattach {job}.0"),
        format!("srun --overlap --jobid={job} true"),
        format!("sbcast -j {job} up copy"),
    ] {
        assert_contains(&fail(&mut cluster.as_nobody(cluster.command(&line))), "belongs to root");
    }
}

#[test]
fn the_relay_joins_no_two_users() {
    if !has_root() {
        return;
    }
    let cluster = Cluster::small();
    let mut srun = cluster.as_nobody(cluster.command("exec srun sh -c 'echo $$ > up; exec sleep 600'"));
    let srun = muster_cluster_tests::Background(Some(srun.spawn().unwrap()));
    cluster.pid_in("up");
    let Ok(Reply::Here(host)) =
        Client::at(cluster.dir().join("state/controller/muster.sock")).call(&Request::Here)
    else {
        panic!("the controller does not say where it is")
    };
    let dial = Request::Dial(Meeting { host, place: place_of(&cluster, srun.pid()) });
    let reply = Client::at(cluster.node_dir("n2").join("muster.sock")).call(&dial);
    assert!(
        matches!(&reply, Ok(Reply::Refused(refusal)) if refusal.code == RefusalCode::AccessDenied),
        "{reply:?}"
    );
}

#[tokio::test]
async fn a_caller_without_the_secret_is_told_nothing_and_disturbs_nothing() {
    let cluster = Cluster::small();
    let srun = cluster.start(&format!("exec srun sh -c 'echo $$ > up; {AWAIT_GATE}; echo intact'"));
    cluster.pid_in("up");
    let mut stream = relay::enter(place_of(&cluster, srun.pid()), nix::unistd::geteuid().into()).unwrap();
    FrameWriter::new(&mut stream).send(&muster_step::Hello { secret: 0, helper: 0 }).await.unwrap();
    let answer = tokio::time::timeout(std::time::Duration::from_secs(120), stream.read(&mut [0; 64])).await;
    assert_eq!(answer.unwrap().unwrap(), 0);
    cluster.open_gate();
    assert_eq!(srun.finish(), (Some(0), "intact".into(), String::new()));
}

/// Where this process, and no other test's, listens for its helpers.
fn place_of(cluster: &Cluster, srun: i32) -> u128 {
    let own = format!("readlink /proc/{srun}/fd/* | tr -dc '0-9\\n' | grep .");
    let name =
        cluster.sh(&format!("grep -wFf <({own}) /proc/net/unix | grep -o '@muster-step-.*' | sort -u"));
    u128::from_str_radix(name.trim_start_matches("@muster-step-"), 16).unwrap()
}
