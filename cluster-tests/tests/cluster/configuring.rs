//! `muster import-slurm` and `muster config`.

use muster_cluster_tests::{AWAIT_GATE, Cluster, assert_contains, has_root, program, succeed};
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn check(file: &Path) -> (bool, Value, String) {
    let output =
        Command::new(program("muster")).args(["config", "check", "--json"]).arg(file).output().unwrap();
    (
        output.status.success(),
        serde_json::from_slice(&output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

/// `MUSTER_SITES` names a folder of sites, and `FOLDER.tsv` has each one's counts of nodes and partitions.
#[test]
fn real_sites_import_and_pass_the_check_with_the_right_counts() {
    let Some(sites) = std::env::var_os("MUSTER_SITES").map(PathBuf::from) else {
        return eprintln!("skipped: MUSTER_SITES names no folder of real sites");
    };
    let (file, table) =
        (tempfile::NamedTempFile::new().unwrap(), fs::read_to_string(sites.with_extension("tsv")).unwrap());
    assert_eq!(table.lines().skip(1).count(), sites.read_dir().unwrap().count());
    for row in table.lines().skip(1) {
        let name = row.split('\t').next().unwrap();
        fs::write(&file, succeed(Command::new(program("muster")).arg("import-slurm").arg(sites.join(name))))
            .unwrap();
        let (passed, found, said) = check(file.path());
        assert!(passed, "{name}: {said}");
        assert_eq!(format!("{name}\t{}\t{}", found["nodes"], found["partitions"]), row);
    }
}

#[test]
fn a_check_gives_each_mistakes_line_and_the_key_that_was_meant() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "cluster = 'c'\nstate_dir = 's'\ncontroller.address = 'h:1'\n\n[[partitions]]\nname = 'p'\nnodes = 'n1'\nMaxTime = '5'\n";
    fs::write(&file, text).unwrap();
    let (passed, found, said) = check(file.path());
    assert_eq!((passed, &found["valid"], &found["nodes"]), (false, &json!(false), &Value::Null));
    let places: Vec<_> =
        found["mistakes"].as_array().unwrap().iter().map(|it| json!([it["line"], it["meant"]])).collect();
    assert_eq!(places, [json!([7, null]), json!([8, "max_time"])]);
    assert_contains(&said, ":8: there is no key `MaxTime` here; did you mean `max_time`?");
}

#[test]
fn a_file_is_applied_whole_or_not_at_all() {
    let cluster = Cluster::small();
    let job = cluster.running("-w n2", AWAIT_GATE);
    let before = cluster.sh("muster config show");
    let added = format!("{before}\n[[partitions]]\nname = 'extra'\nnodes = 'n1'\n");
    let apply = |text: &str| {
        fs::write(cluster.path("new.toml"), text).unwrap();
        "muster config apply new.toml"
    };
    for (text, words) in [
        (format!("{added}max_tme = '5'\n"), "did you mean `max_time`?"),
        (format!("{added}[plugins.backfill]\nsettings.no_such = 1\n"), "no_such"),
        (format!("{added}[web]\nenabled = false\n"), "only when the controller restarts"),
        (added.replace("n[1-2]", "n1") + "[plugins.multifactor]\nsettings.age = 7\n", "n2 still has jobs"),
    ] {
        assert_contains(&cluster.fails(apply(&text)), words);
        assert_eq!(cluster.sh("muster config show"), before);
        assert_eq!(cluster.sh("cat ../cluster/muster.toml"), before);
        assert_eq!(cluster.sh("sinfo -h -o %R"), "batch");
        assert!(!cluster.sh("muster plugin config multifactor").contains("age=7"));
    }
    if has_root() {
        let mut unprivileged =
            cluster.as_nobody(cluster.command(&format!("! {} && ! muster config show", apply(&added))));
        assert_eq!(succeed(&mut unprivileged), "");
    }

    cluster.sh(apply(&added));
    assert_eq!(cluster.batch("-p extra", "echo ran"), "ran");
    cluster.kill(&["controller"]);
    cluster.resume();
    assert_eq!(
        cluster.sh("muster config apply; sinfo -h -o %R"),
        "The configuration is in force.\nbatch\nextra"
    );
    cluster.open_gate();
    cluster.finish(&job, "COMPLETED");
}
