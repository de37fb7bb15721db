//! Who a job runs as, and for whom a host may speak.

use muster_cluster_tests::{Cluster, SMALL_SITE, assert_contains, expect, fail, has_root, succeed};
use muster_model::config::Config;
use muster_model::*;
use muster_wire::{Authority, Credentials, FromNode, Opening, Reply, Request, Scope, quic};
use std::os::unix::process::CommandExt;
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
    assert_contains(&fail(&mut cluster.as_nobody(on_n1(&cluster, "muster token"))), "on a compute node");
}

#[test]
fn a_login_host_speaks_for_any_ordinary_user() {
    if !has_root() {
        return;
    }
    let cluster = with_scope(Scope::Login);
    succeed(&mut cluster.as_nobody(on_n1(&cluster, "sbatch --wait -o out --wrap 'id -un'")));
    assert_eq!(cluster.read("out"), "nobody");
    succeed(&mut cluster.as_nobody(on_n1(&cluster, "muster token")));
}

#[test]
fn a_node_cannot_lend_a_jobs_owner_another_name_or_act_as_another_node() {
    if !has_root() {
        return;
    }
    let cluster = with_scope(Scope::Compute);
    cluster.sh("sacctmgr -iQ add user bin Account=root AdminLevel=Operator");
    succeed(&mut cluster.as_nobody(cluster.sbatch("-w n1", "echo $$ > pid; sleep 600")));
    let victim = cluster.running("-w n2", "sleep 600");
    cluster.pid_in("pid");
    let config = std::fs::read_to_string(cluster.dir().join("muster.toml")).unwrap();
    let address = Config::parse(&config, &cluster.dir()).unwrap().controller.address;
    let nobody = nix::unistd::User::from_name("nobody").unwrap().unwrap();
    let caller = User { uid: nobody.uid.into(), gid: nobody.gid.into(), name: "bin".into() };
    let id = JobId(victim.parse().unwrap());
    cluster.kill(&["node-n1"]);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let own = Credentials::load(&cluster.node_dir("n1")).unwrap();
        let connection = quic::dial(&address, Scope::Controller, &own).await.unwrap();
        let jobs = JobFilter { jobs: vec![id.into()], ..JobFilter::default() };
        let cancel = Opening::Forward { caller, request: Request::Act { jobs, action: JobAction::Cancel } };
        let reply = quic::open(&connection, &cancel).await.unwrap().1.read::<Reply>().await;
        assert_contains(&format!("{reply:?}"), "belongs to root");

        let (mut writer, _orders) = quic::open(&connection, &Opening::Session).await.unwrap();
        let ended = RunReport::Ended(RunEnd::Exited {
            exit: Exit::Code(1),
            usage: Usage::default(),
            at: Timestamp(1),
        });
        let runs = vec![(RunId { job: id, attempt: 0 }, Some(ended.clone()))];
        writer.push(&FromNode::Register(Box::new(Registration { runs, ..Registration::default() }))).unwrap();
        writer.push(&FromNode::Reports(vec![(RunId { job: id, attempt: 0 }, ended)])).unwrap();
        writer
            .send(&FromNode::Drain { reason: "all was heard".into(), by: "test".into(), run: None })
            .await
            .unwrap();
        cluster.expect("sinfo -h -N -o '%N %E'", "n1 all was heard\nn2 none");
    });
    assert_eq!(cluster.field(&victim, "%T"), "RUNNING");
}

#[test]
fn neither_what_a_client_says_nor_its_group_makes_it_another_user() {
    if !has_root() {
        return;
    }
    let cluster = Cluster::small();
    let line = "USER=root LOGNAME=root SLURM_JOB_UID=0 SLURM_JOB_GID=0 sbatch --wait -o out --wrap id";
    succeed(cluster.as_nobody(cluster.command(line)).gid(0));
    assert_eq!(cluster.read("out"), cluster.sh("id nobody"));
    for option in ["--uid=0", "--gid=0"] {
        assert_contains(&fail(&mut cluster.as_nobody(cluster.sbatch(option, "id"))), &option[..5]);
    }
}

#[test]
fn a_users_environment_and_name_reach_neither_a_root_prolog_nor_a_log_line() {
    if !has_root() {
        return;
    }
    let cluster = Cluster::small();
    let body = format!(
        "{{ id -u; env; }} > {}; echo \"$SLURM_JOB_NAME\" >&2; exit 1",
        cluster.path("seen").display()
    );
    let prolog = cluster.script("prolog", &body);
    cluster.configure(&format!(
        "[plugins.scripts]\ngrants = ['program={prolog}']\nsettings = {{ prolog = ['{prolog}'] }}"
    ));
    let exported = "--export=ALL,BASH_ENV=/planted,LD_PRELOAD=/planted,PATH=/planted,SLURM_PLANTED=/planted";
    let forged = r"-J $'x\nFORGED \e[2J' --comment=$'\nFORGED \e[2J'";
    let job = succeed(&mut cluster.as_nobody(cluster.sbatch(&format!("{exported} {forged} -w n1"), "true")));
    cluster.expect("sinfo -h -n n1 -o %T", "drained");
    let seen = cluster.read("seen");
    assert!(
        seen.starts_with("0\n") && seen.contains("SLURM_JOB_USER=nobody") && !seen.contains("planted"),
        "{seen}"
    );
    let shown = cluster.sh(&format!(
        "cat {}/logs/*; muster plugin logs scripts; sinfo -R; scontrol show node n1; scontrol show job; squeue -o '%j %k'; \
         sacct -a -P -o JobName,Comment; muster why {job}; squeue --json",
        cluster.dir().display()
    ));
    assert!(shown.contains("FORGED") && !shown.contains("\nFORGED") && !shown.contains('\x1b'), "{shown}");
}

#[test]
fn a_launch_that_cannot_drop_privilege_runs_nothing() {
    if !has_root() {
        return;
    }
    let cluster = Cluster::small();
    for capability in ["setuid", "setgid"] {
        cluster.kill(&["node-n1", "keeper-n1"]);
        cluster.sh(&format!(
            "setpriv --bounding-set=-{capability} muster dev up --dir {}",
            cluster.dir().display()
        ));
        let job = succeed(&mut cluster.as_nobody(cluster.sbatch("-w n1 --no-requeue -o out", "touch ran")));
        let shown = || cluster.sh(&format!("scontrol show job {job}; scontrol show node n1"));
        expect("the cause is given", true, || shown().contains("not permitted"));
        assert!(!cluster.path("ran").exists() && !cluster.path("out").exists());
        cluster.sh(&format!("scancel -Q {job}; scontrol update NodeName=n1 State=RESUME || true"));
    }
}

#[test]
fn an_update_is_refused_whatever_a_submission_would_be() {
    if !has_root() {
        return;
    }
    let site = format!("{SMALL_SITE}PartitionName=closed Nodes=n1 AllowGroups=daemon\n");
    let cluster = Cluster::of_site(&site, &[]);
    cluster.sh("set -e; sacctmgr -iQ add account own,rich; sacctmgr -iQ add qos high; sacctmgr -iQ add user nobody Account=own");
    let job = succeed(&mut cluster.as_nobody(cluster.sbatch("-H", "true")));
    let before = cluster.sh(&format!("scontrol show job {job}"));
    for (option, key, words) in [
        ("--nice=-1", "Nice=-1", "negative --nice"),
        ("-p closed", "Partition=closed", "group not permitted"),
        ("-A rich", "Account=rich", "Invalid account"),
        ("-q high", "QOS=high", "Invalid qos"),
        ("-t 2-0", "TimeLimit=2-0", "time limit"),
    ] {
        for line in [format!("sbatch {option} --wrap true"), format!("scontrol update job {job} {key}")] {
            assert_contains(&fail(&mut cluster.as_nobody(cluster.command(&line))), words);
        }
    }
    assert_eq!(cluster.sh(&format!("scontrol show job {job}")), before);
}

#[tokio::test]
async fn a_login_host_cannot_speak_for_an_appointed_administrators_uid_under_another_name() {
    let cluster = Cluster::small();
    cluster.sh("sacctmgr -iQ add user daemon Account=root AdminLevel=Administrator");
    let config = std::fs::read_to_string(cluster.dir().join("muster.toml")).unwrap();
    let config = Config::parse(&config, &cluster.dir()).unwrap();
    let own = Authority::load(&config.authority_dir())
        .unwrap()
        .issue(&cluster.path("front"), "front", Scope::Login)
        .unwrap();
    let connection = quic::dial(&config.controller.address, Scope::Controller, &own).await.unwrap();
    for (user, words) in [("daemon", "speak for an administrator"), ("bin", "has no job 1")] {
        let uid = nix::unistd::User::from_name(user).unwrap().unwrap().uid.into();
        let caller = User { uid, gid: 100, name: "someone".into() };
        let ask = Opening::Forward { caller, request: Request::Script(JobId(1).into()) };
        assert_contains(
            &format!("{:?}", quic::open(&connection, &ask).await.unwrap().1.read::<Reply>().await),
            words,
        );
    }
}
