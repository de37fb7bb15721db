//! Plugins from files: what they can do, and that a bad one is contained while jobs keep flowing.

use muster_cluster_tests::{AWAIT_GATE, Cluster, SMALL_SITE, assert_contains, expect};
use serde_json::Value;

/// Each fault, with what is said of it.
const FAULTS: [(&str, &str); 9] = [
    ("trap", "as asked"),
    ("loop", "deadline of 500 ms"),
    ("memory", "memory limit of 32 MiB"),
    ("stack", "stack"),
    ("flood", "deadline of 500 ms"),
    ("block", "deadline of 500 ms"),
    ("escape", "0 ways out, and inside is Ok(3)"),
    ("impossible", "failed"),
    ("huge", "failed"),
];
/// The options of a job on which the test plugins fail.
const MARKED: &str = "-t 7";

pub fn file(kind: &str) -> String {
    format!("{}/faulty-{kind}.wasm", env!("OUT_DIR"))
}

/// Replaces the settings of the test plugin of this kind.
fn set(cluster: &Cluster, kind: &str, settings: &str) {
    let (path, table) = (cluster.dir().join("muster.toml"), format!("[plugins.faulty-{kind}]"));
    let text = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, text.split(&table).next().unwrap()).unwrap();
    cluster.sh(
        "mkdir -p granted; echo in > granted/inside; [ -e outside ] || echo safe | tee outside > granted-beside
         ln -sfn ../outside granted/to-file; ln -sfn .. granted/to-folder",
    );
    assert_eq!(cluster.read("outside"), "safe");
    let folder = cluster.path("granted").display().to_string();
    cluster.configure(&format!(
        "{table}\ndeadline_ms = 500\nmemory_mib = 32\ngrants = ['program=/bin/sleep', 'folder={folder}']\n\
         settings = {{ folder = '{folder}', {settings} }}"
    ));
}

fn load(cluster: &Cluster, kind: &str) {
    cluster.sh(&format!("muster plugin load {}", file(kind)));
}

fn listed(cluster: &Cluster, wanted: impl Fn(&Value) -> bool) -> Value {
    let all: Vec<Value> = serde_json::from_str(&cluster.sh("muster plugin list --json")).unwrap();
    all.into_iter().find(wanted).unwrap_or_default()
}

fn active(cluster: &Cluster, kind: &str) -> Value {
    listed(cluster, |plugin| plugin["kind"] == kind && plugin["state"] == "active")["name"].clone()
}

fn state(cluster: &Cluster, kind: &str) -> Value {
    listed(cluster, |plugin| plugin["name"] == format!("faulty-{kind}"))["state"].clone()
}

/// One job makes the plugin fail. It is held with the reason, and the plugin goes on deciding.
fn one_job_is_held(cluster: &Cluster, kind: &str, options: &str, faults: &[(&str, &str)]) {
    for (fault, words) in faults {
        set(cluster, kind, &format!("fault = '{fault}'"));
        let before = cluster.submit("-a 1-20 -o /dev/null", "true");
        let harmful = cluster.submit(options, "touch ran");
        let after = cluster.submit("-a 1-20 -o /dev/null", "true");
        cluster.finish(&before, "COMPLETED");
        cluster.finish(&after, "COMPLETED");
        expect(fault, "PENDING 0", || cluster.field(&harmful, "%T %Q"));
        let shown = cluster.sh(&format!("scontrol show job {harmful}"));
        assert_contains(&shown, &format!("plugin faulty-{kind}"));
        assert_contains(&shown, words.replace("failed", "plugin").as_str());
        assert_eq!(state(cluster, kind), "active");
    }
    assert!(!cluster.path("ran").exists());
    cluster.expect("sinfo -h -o %T", "idle");
}

/// The plugin passes its trial, and later fails on every job. The one before it takes over.
fn it_gives_way(cluster: &Cluster, kind: &str, successor: &str, faults: &[(&str, &str)]) {
    for (fault, words) in faults {
        set(cluster, kind, &format!("fault = '{fault}', after = 5"));
        load(cluster, kind);
        // One at a time, so that the plugin is called for each.
        let array =
            cluster.submit("-a 1-30%1 -o /dev/null", &format!("echo $SLURM_ARRAY_TASK_ID >> {fault}"));
        cluster.finish(&array, "COMPLETED");
        assert!(cluster.read(fault).lines().eq((1..=30).map(|task| task.to_string())));
        let failed = listed(cluster, |plugin| plugin["name"] == format!("faulty-{kind}"));
        assert_eq!(
            (&failed["state"], active(cluster, kind)),
            (&"failed".into(), successor.into()),
            "{fault}"
        );
        assert_contains(failed["last_fault"].as_str().unwrap(), words);
    }
}

fn small_with(kind: &str) -> Cluster {
    let cluster = Cluster::small();
    load(&cluster, kind);
    cluster
}

#[test]
fn a_scheduler_that_fails_on_one_job_holds_it_and_stays() {
    one_job_is_held(&small_with("scheduler"), "scheduler", MARKED, &FAULTS);
}

#[test]
fn a_priority_plugin_that_fails_on_one_job_holds_it_and_stays() {
    one_job_is_held(&small_with("priority"), "priority", MARKED, &FAULTS);
}

#[test]
fn a_topology_plugin_that_fails_on_one_job_holds_it_and_stays() {
    one_job_is_held(&small_with("topology"), "topology", "-n 7", &FAULTS);
}

#[test]
fn a_hook_that_fails_on_one_job_holds_it_and_drains_no_node() {
    one_job_is_held(&small_with("hooks"), "hooks", MARKED, &FAULTS);
}

#[test]
fn a_gres_plugin_that_fails_on_one_job_holds_it_whether_on_the_controller_or_the_node() {
    let cluster = small_with("gres");
    cluster.expect("sinfo -h -o '%G %f'", "faulty-gres:8 widgets");
    assert_eq!(cluster.batch("--gres=faulty-gres:2", "echo $WIDGETS"), "w6w7");
    one_job_is_held(&cluster, "gres", "--gres=faulty-gres:7", &FAULTS);
    one_job_is_held(&cluster, "gres", "--gres=faulty-gres:6", &FAULTS);
}

#[test]
fn a_scheduler_that_fails_whatever_the_job_gives_way_to_the_one_before() {
    let cluster = Cluster::small();
    cluster.sh("muster plugin load fifo");
    it_gives_way(&cluster, "scheduler", "fifo", &FAULTS);
}

#[test]
fn a_priority_plugin_that_fails_whatever_the_job_gives_way() {
    it_gives_way(&Cluster::small(), "priority", "multifactor", &FAULTS);
}

#[test]
fn a_topology_plugin_that_fails_whatever_the_job_gives_way() {
    it_gives_way(&Cluster::small(), "topology", "tree", &FAULTS);
}

#[test]
fn an_admission_plugin_that_fails_refuses_that_job_and_stays() {
    let cluster = Cluster::of_site(&format!("{SMALL_SITE}PartitionName=gpu Nodes=n2\n"), &[]);
    load(&cluster, "admission");
    for (fault, words) in FAULTS {
        set(&cluster, "admission", &format!("fault = '{fault}'"));
        assert_contains(
            &cluster.fails(&format!("sbatch {MARKED} --wrap true")),
            &words.replace("failed", if fault == "huge" { "the comment" } else { "0 tasks" }),
        );
        assert_contains(&cluster.fails("sbatch -p gpu --wrap true"), "needs --gres=gpu:N");
        cluster.batch("", "true");
    }
    assert_contains(&cluster.sh("sbatch -H --wrap true 2>&1 >/dev/null"), "this job was reviewed");
    let job = cluster.submit("-H", "true");
    assert_eq!(cluster.field(&job, "%k"), "reviewed");
    assert_contains(
        &cluster.fails(&format!("scontrol update JobId={job} Partition=gpu")),
        "needs --gres=gpu:N",
    );
    cluster.sh("muster plugin unload faulty-admission; sbatch -p gpu --wrap true");
}

#[test]
fn a_candidate_that_fails_its_trial_never_takes_over() {
    let cluster = Cluster::small();
    let job = cluster.running("", AWAIT_GATE);
    for (fault, words) in FAULTS {
        set(&cluster, "scheduler", &format!("fault = '{fault}', after = 0"));
        assert_contains(&cluster.fails(&format!("muster plugin load {}", file("scheduler"))), words);
    }
    set(&cluster, "scheduler", "falut = 'loop'");
    assert_contains(
        &cluster.fails(&format!("muster plugin load {}", file("scheduler"))),
        "unknown field `falut`",
    );
    cluster.sh(&format!(
        r"head -c 9000 {} > cut.wasm; printf '\0asm\1\0\0\0' > core.wasm; echo hi > text.wasm",
        file("scheduler")
    ));
    let component = std::fs::read(file("scheduler")).unwrap();
    let mut later = component.clone();
    let versions = component.windows(6).enumerate().filter(|(_, bytes)| bytes == b"@1.0.0");
    versions.for_each(|(at, _)| later[at + 1] = b'9');
    std::fs::write(cluster.path("later.wasm"), later).unwrap();
    assert_contains(
        &cluster.fails(&format!("muster plugin replay {}", file("topology"))),
        "of the kind topology, not admission",
    );
    for (name, words) in [
        ("cut", "cut short"),
        ("core", "core module"),
        ("text", "does not begin"),
        ("later", "built for muster:plugin@9.0.0"),
    ] {
        assert_contains(&cluster.fails(&format!("muster plugin load {name}.wasm")), words);
    }
    assert_eq!(
        (active(&cluster, "scheduler"), state(&cluster, "scheduler")),
        ("backfill".into(), Value::Null)
    );
    cluster.open_gate();
    cluster.finish(&job, "COMPLETED");
}

#[test]
fn a_swapped_priority_plugin_reorders_the_jobs_that_are_already_queued() {
    let cluster = Cluster::small();
    cluster.running("-N2 --exclusive", AWAIT_GATE);
    let jobs =
        ["a", "b", "c"].map(|name| cluster.submit("-N2 --exclusive", &format!("echo {name} >> order")));
    load(&cluster, "priority");
    cluster.open_gate();
    cluster.finish(&jobs[0], "COMPLETED");
    assert_eq!(cluster.read("order"), "c\nb\na");
}

#[test]
fn a_node_plugin_reaches_every_node_even_one_that_was_away_and_survives_a_restart() {
    let cluster = Cluster::small();
    let hooked = |node: &str| cluster.batch(&format!("-w {node}"), "echo ${HOOKED:-no}");
    cluster.kill(&["node-n2"]);
    load(&cluster, "hooks");
    assert_eq!(hooked("n1"), "n1");

    // With nothing compiled left, the controller reads its own copy of the file.
    cluster.kill(&["controller", "node-n1"]);
    std::fs::remove_dir_all(cluster.dir().join("state/cache")).unwrap();
    cluster.resume();
    assert_eq!([hooked("n1"), hooked("n2")], ["n1", "n2"]);

    let ungranted = cluster.submit("-J ungranted", "true");
    cluster.finish(&ungranted, "FAILED");
    assert_contains(
        &cluster.sh(&format!("scontrol show job {ungranted}")),
        "program=/bin/true is not granted",
    );
    let sick = cluster.submit("-J sick", "true");
    expect("it is held", "PENDING 0", || cluster.field(&sick, "%T %Q"));
    assert_contains(&cluster.sh(&format!("scontrol show job {sick}")), "drain is not granted");
    assert_eq!(cluster.sh("sinfo -h -o %T"), "idle");
    cluster.sh("muster plugin unload faulty-hooks");
    assert_eq!(hooked("n2"), "no");
}

#[test]
fn backfill_fills_a_hole_that_fifo_leaves_and_never_delays_the_job_ahead() {
    let cluster = Cluster::small();
    cluster.sh("muster plugin load fifo");
    cluster.running("-w n1 -c8 -t 60", AWAIT_GATE);
    let wide = cluster.submit("-N2 --exclusive", "true");
    let (long, short) = (cluster.submit("-t 90", "true"), cluster.submit("-t 30", "true"));
    cluster.expect("squeue -h -t PD -S i -o %r | xargs", "Resources Priority Priority");
    cluster.sh("muster plugin rollback scheduler");
    cluster.finish(&short, "COMPLETED");
    assert_eq!([&wide, &long].map(|job| cluster.field(job, "%T")), ["PENDING"; 2]);
    cluster.open_gate();
    cluster.finish(&long, "COMPLETED");
}

#[test]
fn mail_goes_to_those_who_ask_and_a_name_cannot_add_a_header() {
    let cluster = Cluster::small();
    assert_contains(&cluster.sh("sbatch -H --mail-type=END --wrap true 2>&1"), "not set up to send mail");
    let sendmail =
        cluster.script("sendmail", &format!("{{ echo \"$*\"; cat; }} >> {}", cluster.path("mail").display()));
    cluster.configure(&format!("[plugins.mail]\ngrants = ['program={sendmail}']\nsettings = {{ sendmail = '{sendmail}', domain = 'lab.example' }}"));
    cluster.batch("--mail-type=FAIL --mail-user=ann", "true");
    let array = cluster.submit("-a 1-3 --mail-type=END --mail-user=ann -J $'x\\nBcc: eve'", "true");
    cluster.expect(
        "grep -sE '^(-i|Subject|Bcc)' mail || true",
        &format!("-i -- ann@lab.example\nSubject: Job {array}_* (x?Bcc: eve) completed"),
    );
}

#[test]
fn one_submission_whose_prolog_always_fails_drains_only_three_nodes() {
    let cluster = Cluster::of_site(&SMALL_SITE.replace("1-2", "1-6"), &[]);
    let prolog = cluster.script("prolog", "[ $SLURM_JOB_NAME != poison ]");
    cluster.configure(&format!(
        "[plugins.scripts]\ngrants = ['program={prolog}']\nsettings = {{ prolog = ['{prolog}'] }}"
    ));
    cluster.submit("-J poison -a 1-100 --exclusive", "true");
    cluster.expect("squeue -h -o '%T %Q' | sort -u", "PENDING 0");
    assert_eq!(cluster.sh("sinfo -h -o '%T %D' | sort | xargs"), "drained 3 idle 3");
    cluster.batch("", "true");
}
