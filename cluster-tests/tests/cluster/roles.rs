//! What each role may do, with a real user in each.

use muster_cluster_tests::{Cluster, assert_contains, fail, has_root, succeed};

/// A user, a coordinator, an operator and an administrator, in rising order.
const PEOPLE: [&str; 4] = ["nobody", "daemon", "bin", "lp"];
const NOBODY_AT_ALL: usize = PEOPLE.len();

/// `mail` has jobs in `lab`, which `daemon` coordinates through `science`, and in `arts`.
fn site() -> Cluster {
    let cluster = Cluster::small();
    cluster.sh("set -e; add() { sacctmgr -iQ add \"$@\"; }
        add qos high; add account science MaxJobs=10; add account arts; add account lab Parent=science
        add user nobody,daemon,bin,lp Account=arts; add user mail Account=lab,arts
        add coordinator Account=science Names=daemon
        sacctmgr -iQ modify user bin set AdminLevel=Operator; sacctmgr -iQ modify user lp set AdminLevel=Admin");
    cluster
}

#[test]
fn each_operation_is_refused_below_its_role_and_works_from_there_up() {
    if !has_root() {
        return;
    }
    let cluster = site();
    let start = |account: &str| {
        let job = succeed(
            &mut cluster.as_user("mail", cluster.sbatch(&format!("-A {account} -t 10"), "sleep 600")),
        );
        cluster.expect(&format!("squeue -h -j {job} -o %T"), "RUNNING");
        job
    };
    let (lab, arts) = (start("lab"), start("arts"));
    let waiting = succeed(&mut cluster.as_user("mail", cluster.sbatch("-A lab --begin=tomorrow", "true")));
    let lines = [
        (0, "squeue; sinfo; sacct -a; sshare; sacctmgr show user; muster plugin list".into()),
        (0, "sbatch -H --wrap true".into()),
        (NOBODY_AT_ALL, format!("srun --jobid={lab} --overlap true")),
        (3, format!("scontrol write batch_script {lab} -")),
        (3, format!("scontrol update job {waiting} StdOut=/tmp/$RANDOM")),
        (3, format!("scontrol update job {waiting} JobName=../$RANDOM")),
        (1, format!("scontrol update job {waiting} Comment=seen")),
        (1, format!("scontrol uhold {waiting} && scontrol release {waiting}")),
        (1, format!("scancel -b -s CONT {lab}")),
        (2, format!("scancel -b -s CONT {arts}")),
        (2, format!("scontrol update job {lab} TimeLimit=+1")),
        (2, format!("scontrol suspend {lab} && scontrol resume {lab}")),
        (2, "sbatch -H --nice=-5 --wrap true".into()),
        (1, "sacctmgr -i add account a$UID Parent=science".into()),
        (1, "sacctmgr -i add user u$UID Account=lab MaxJobs=10".into()),
        (1, "sacctmgr -i add user c$UID Account=lab Coordinator=lab".into()),
        (2, "sacctmgr -i add user v$UID Account=lab MaxJobs=11".into()),
        (2, "sacctmgr -i add user w$UID Account=lab QOS=high".into()),
        (2, "sacctmgr -i add user x$UID Account=arts".into()),
        (2, "sacctmgr -i add user y$UID Account=lab Coordinator=arts".into()),
        (2, "sacctmgr -i add account b$UID".into()),
        (2, "sacctmgr -i modify account science set Fairshare=1$UID".into()),
        (2, "sacctmgr -i add account c$UID Parent=lab && sacctmgr -i modify account c$UID set Parent=root".into()),
        (2, "sacctmgr -i modify account lab set RawUsage=0".into()),
        (2, "sacctmgr -i add qos q$UID".into()),
        (2, "sacctmgr -i add user o$UID Account=lab AdminLevel=Operator".into()),
        (3, "sacctmgr -i add user z$UID Account=lab AdminLevel=Admin".into()),
        (2, "scontrol create reservation ReservationName=r$UID Start=now+${UID}days Duration=5 Nodes=n2 Users=root".into()),
        (3, "scontrol update NodeName=n2 Comment=seen".into()),
        (3, "scontrol update PartitionName=batch MaxNodes=2".into()),
        (3, "scontrol reconfigure".into()),
        (3, "muster plugin load fifo".into()),
        (3, "sdiag --reset".into()),
        (3, "muster backup - > /dev/null".into()),
        (3, "muster host invite".into()),
        (3, "muster host revoke n2".into()),
    ];
    for (least, line) in lines {
        for (rank, person) in PEOPLE.into_iter().enumerate() {
            let mut command = cluster.as_user(person, cluster.command(&format!("set -e; {line}")));
            if rank >= least {
                succeed(&mut command);
                continue;
            }
            let refusal = fail(&mut command);
            let is_denied = ["belongs to mail", "only an admin", "only its owner", "a coordinator may not"];
            assert!(is_denied.iter().any(|words| refusal.contains(words)), "{person}: {line}: {refusal}");
        }
    }
    let log = std::fs::read_to_string(cluster.dir().join("state/controller/audit.log")).unwrap();
    assert_eq!(
        PEOPLE.map(|person| log.contains(&format!(r#""user":"{person}""#))),
        [false, true, true, true]
    );
}

#[test]
fn a_role_is_shown_lasts_through_a_restart_and_ends_at_once() {
    if !has_root() {
        return;
    }
    let cluster = site();
    cluster.kill(&["controller"]);
    cluster.resume();
    assert_eq!(
        cluster.sh("sacctmgr -nP show user daemon,bin,lp WithCoord"),
        "bin|arts|Operator|\ndaemon|arts|None|science\nlp|arts|Administrator|"
    );
    let add = |person| cluster.as_user(person, cluster.command("sacctmgr -i add user u$UID Account=lab"));
    succeed(&mut add("daemon"));
    let demote = "sacctmgr -i modify user lp set AdminLevel=None";
    assert_contains(&fail(&mut cluster.as_user("bin", cluster.command(demote))), "make or unmake");
    cluster.sh(&format!("{demote}; sacctmgr -i delete coordinator Account=science Names=daemon"));
    for person in ["daemon", "lp"] {
        let line = "sacctmgr -i add user again Account=lab";
        assert_contains(&fail(&mut cluster.as_user(person, cluster.command(line))), "only an administrator");
    }
}
