//! What the release with each format left on disk. Every later release must open it whole, so the archives
//! stay as they are. `stores/write` says how they came about.

use muster_cluster_tests::{Cluster, assert_contains, fixture};
use muster_model::record::HostKey;
use muster_model::{JobId, Timestamp};
use muster_store::{FORMAT, Store};

/// A stopped cluster with the archive's configuration, and the archive in its work folder.
fn unpacked(format: u32) -> Cluster {
    let cluster = Cluster::small();
    cluster.down();
    cluster.sh(&format!("tar -xf {}", fixture(&format!("stores/format-{format}.tar.gz")).display()));
    cluster.edit_config(|own| {
        let address = |text: &str| text.lines().find(|line| line.starts_with("address")).unwrap().to_owned();
        let old = cluster.read("muster.toml");
        old.replace(&address(&old), &address(&own))
    });
    cluster
}

#[test]
fn a_store_of_each_format_is_opened_whole() {
    (1..=FORMAT).for_each(open);
}

#[test]
fn a_backup_of_each_format_is_restored_whole() {
    (1..=FORMAT).for_each(restore);
}

fn open(format: u32) {
    let cluster = unpacked(format);
    cluster.sh("cp -r store cut; truncate -s 0 cut/journal; truncate -s 4096 cut/journal");
    let without_journal = Store::open(&cluster.path("cut")).unwrap().load().unwrap();
    assert_eq!(without_journal.reservations, [], "the archive does not test the journal");

    cluster.sh("rm -r ../cluster/state/controller/store; mv store ../cluster/state/controller");
    check(&cluster, format, "JobHeldUser Dependency BeginTime", 14);
}

fn restore(format: u32) {
    let cluster = unpacked(format);
    assert_contains(
        &cluster.sh("muster restore backup --config ../cluster/muster.toml"),
        "9 unfinished jobs are held",
    );
    check(&cluster, format, "JobHeldAdmin JobHeldAdmin JobHeldAdmin", 1_000_014);
}

fn check(cluster: &Cluster, format: u32, reasons: &str, next_job: u32) {
    let usage = check_what_no_command_shows(cluster);
    // No node is started, since the jobs that were running would be found lost.
    let _controller = cluster.start(
        "exec musterd controller --config ../cluster/muster.toml > ../cluster/logs/controller.log 2>&1",
    );
    cluster.sh("MUSTER_TIMEOUT=100 scontrol ping");
    let shows = |line: &str, wanted: &[&str]| {
        assert_eq!(
            cluster.sh(&format!("export TZ=UTC; {line}")).lines().collect::<Vec<_>>(),
            wanted,
            "{line}"
        );
    };
    let has = |line: &str, parts: &[&str]| {
        let text = cluster.sh(&format!("export TZ=UTC; {line}"));
        parts.iter().for_each(|part| assert_contains(&text, part));
    };

    shows(
        "squeue -h -S i -o '%i|%j|%T|%u|%a|%N|%C|%l|%m|%E'",
        &[
            "4|running|RUNNING|root|arts|n1|2|UNLIMITED|100M|(null)",
            "5_2|array|RUNNING|root|arts|n1|1|UNLIMITED|100M|(null)",
            "5_[3-9%1]|array|PENDING|root|arts||1|UNLIMITED|100M|(null)",
            "8|held|PENDING|root|arts||1|UNLIMITED|100M|(null)",
            "9|dependent|PENDING|root|arts||1|UNLIMITED|100M|afterok:4(unfulfilled)",
            "10|later|PENDING|root|science||1|1:30:00|2G|(null)",
            "11|queued|PENDING|root|arts||1|UNLIMITED|100M|(null)",
            "12+0|parts|PENDING|root|arts||1|UNLIMITED|100M|(null)",
            "12+1|parts|PENDING|root|arts||3|UNLIMITED|100M|(null)",
        ],
    );
    shows("squeue -h -S i -j 8,9,10 -o %r | xargs", &[reasons]);
    shows("squeue -hs -j 4 -o '%i|%j|%N'", &["4.batch|batch|n1", "4.0|endless|n1"]);
    has(
        "scontrol -d show job 4",
        &["Restarts=1", "gpu:a100:1(IDX:0)", "Licenses=solver", "Comment=reviewed"],
    );
    shows(
        "scontrol write batch_script 8 - | sh | awk '{ sum += $1 } END { print NR, sum }'",
        &["2000 2001000"],
    );
    shows(
        "sacct -anP -D -j 1,2,3,4,5_1 -o JobID,JobName,State,ExitCode,Account,QOS | grep -v batch",
        &[
            "1|count|COMPLETED|0:0|science|high",
            "1.0|first|COMPLETED|0:0|science|",
            "1.1|second|FAILED|4:0|science|",
            "2|failed|FAILED|3:0|arts|normal",
            "3|cancelled|CANCELLED by 0|0:0|arts|normal",
            "4|running|REQUEUED|0:15|arts|normal",
            "4.0|endless|CANCELLED|0:15|arts|",
            "4|running|RUNNING|0:0|arts|normal",
            "4.0|endless|RUNNING|0:0|arts|",
            "5_1|array|FAILED|2:0|arts|normal",
        ],
    );

    shows(
        "sacctmgr -nP show assoc format=Account,User,Share,QOS,GrpTRESMins | grep -v ^root",
        &[
            "arts||1|normal|",
            "arts|daemon|1|normal|",
            "arts|root|1|high,normal|",
            "science||3|normal|cpu=1000000",
            "science|nobody|1|normal|",
            "science|root|1|high,normal|",
        ],
    );
    shows("sacctmgr -nP show qos format=Name,Priority,MaxWall", &["high|5|02:00:00", "normal|0|"]);
    shows(
        "sacctmgr -nP show user daemon,nobody WithCoord format=User,Admin,Coord",
        &["daemon|Operator|", "nobody|None|science"],
    );
    let shown: f64 =
        cluster.sh("sshare -nP -a -A science -o User,RawUsage | sed -n 's/^root|//p'").parse().unwrap();
    assert!((shown - usage).abs() < 1.0, "{shown} and {usage}");

    has(
        "scontrol show reservation",
        &["ReservationName=repairs", "StartTime=2100-02-01T00:00:00", "Nodes=n2", "MAINT"],
    );
    shows(
        "sinfo -hN -o '%N|%T|%E|%G|%C|%s'",
        &["n1|mixed*|none|gpu:a100:2|3/5/0/8|1-2", "n2|drained*|fan|gpu:a100:2|0/0/8/8|1-2"],
    );
    has("scontrol show node n2", &["Comment=noisy"]);
    has("scontrol show licenses", &["Total=2 Used=1"]);

    // Its plugin is from before the contract's version 1.0, and has to be built again.
    if format == 1 {
        assert_contains(&cluster.fails("sbatch --wrap true"), "built for muster:plugin@0.1.0");
        cluster.sh(&format!("muster plugin load {}", crate::plugins::file("admission")));
    }
    shows(
        "muster plugin list | awk '/^(faulty-admission|fifo|backfill) / && !seen[$1]++ { print $1, $5 }'",
        &["faulty-admission active", "fifo active", "backfill previous"],
    );
    has("muster plugin config faulty-admission", &[r#"fault="impossible""#]);
    has("muster plugin history", &[r#"loaded, set fault="impossible""#]);
    // The stored component runs, and goes on counting in its own store.
    let job = cluster.submit("-H -J count", "true");
    assert_eq!(cluster.field(&job, "%i %k"), format!("{next_job} 2"));
}

/// Gives the usage of the account `science`.
fn check_what_no_command_shows(cluster: &Cluster) -> f64 {
    let store = Store::open(&cluster.dir().join("state/controller/store")).unwrap();
    assert_eq!(store.config().unwrap().unwrap().trim_end(), cluster.read("muster.toml"));
    let hosts = store.host_keys().unwrap();
    let key = |name| hosts.iter().find(|(host, _)| host == name).map(|(_, key)| *key);
    assert!(
        matches!((key("door"), key("gone")), (Some(HostKey::Only(_)), Some(HostKey::Revoked(_)))),
        "{hosts:?}"
    );
    let stored = store.load().unwrap();
    let mut held = Vec::new();
    store
        .load_jobs(Timestamp(0), |stored| held.extend((stored.job.id == JobId(8)).then_some(stored.spec)))
        .unwrap();
    let environment = store.blob(held[0].origin.as_ref().unwrap().environment).unwrap();
    assert!(environment.starts_with(b"COLOUR=green\0"));
    let [(JobId(5), summary)] = stored.arrays[..] else { panic!("{:?}", stored.arrays) };
    assert_eq!(summary.worst.map(|(_, exit)| exit.status()), Some(2));

    // Job 1 had two CPUs for a little over two seconds.
    let (_, tally) =
        stored.tallies.iter().find(|((account, user), _)| account == "science" && user == "root").unwrap();
    let ([run], [(_, spent)]) = (&tally.recent[..], &stored.spent[..]) else { panic!("{stored:?}") };
    assert!(tally.usage >= 4.0 && (tally.usage - *spent as f64).abs() <= 2.0, "{tally:?} and {spent}");
    assert_eq!((run.0, run.1, u64::from(run.1 * run.2)), (300, 2, *spent));
    tally.usage
}
