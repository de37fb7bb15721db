//! The example plugins, each through its own `cases.toml`.

use muster_cluster_tests::{assert_contains, fail, fixture, program, succeed};
use std::path::Path;
use std::process::Command;

pub fn component(name: &str) -> String {
    format!("{}/{name}.wasm", env!("OUT_DIR"))
}

fn test(folder: &Path, name: &str) -> Command {
    let mut command = Command::new(program("muster"));
    command.args(["plugin", "test", "--component", &component(name)]).arg(folder);
    command
}

macro_rules! examples {
    ($($test:ident $name:literal)*) => {$(
        #[test]
        fn $test() {
            let said = succeed(&mut test(&fixture(concat!("../plugins/", $name)), $name));
            assert_contains(&said, "ok ");
            said.lines().filter(|line| line.starts_with("skipped")).for_each(|line| eprintln!("{line}"));
        }
    )*};
}

examples! {
    the_submit_filter_routes_by_shape "route"
    each_job_has_private_scratch_space "scratch"
    a_gpu_mode_is_set_and_undone "gpu-mode"
    a_container_image_wraps_scripts_and_steps "container"
    a_health_check_resumes_only_what_it_drained "health"
    a_webhook_hears_of_a_jobs_end "webhook"
    leftovers_go_with_a_users_last_job "leftovers"
    usage_reaches_the_output_and_the_record "usage"
}

#[test]
fn each_kind_of_wrong_expectation_fails_its_case() {
    let folder = tempfile::tempdir().unwrap();
    let wrong = [
        ("sbatch = ''\nrefused = 'no'", "the job was accepted"),
        ("sbatch = '-p gpu'", "the job was refused"),
        ("sbatch = '-p gpu'\nrefused = 'other words'", "the refusal lacks"),
        ("sbatch = ''\nwarns = 'beware'", "no warning has"),
        ("sbatch = ''\nchanges = { partition = 'gpu' }", "partition is cpu, and not gpu"),
        ("sbatch = ''\nscript = 'exit 1'", "the job is not COMPLETED"),
        ("sbatch = ''\nprints = 'hello'", "its output lacks"),
    ];
    let cases: String =
        wrong.iter().map(|(case, _)| format!("[[case]]\r\nname = 'x'\r\n{case}\r\n")).collect();
    std::fs::write(folder.path().join("cases.toml"), format!("\u{feff}{cases}")).unwrap();
    let output = test(folder.path(), "route").output().unwrap();
    assert_contains(&String::from_utf8_lossy(&output.stderr), "7 of 7 cases failed");
    wrong.iter().for_each(|(_, words)| assert_contains(&String::from_utf8_lossy(&output.stdout), words));

    std::fs::write(folder.path().join("cases.toml"), "[[case]]\nname = 'empty'").unwrap();
    assert_contains(&fail(&mut test(folder.path(), "route")), "checks nothing");
}

#[test]
fn inspect_shows_what_an_administrator_has_to_know() {
    let shown = succeed(Command::new(program("muster")).args(["plugin", "inspect", &component("webhook")]));
    for words in ["hooks", "muster:plugin@1.0.0", "on_start = false", "secret=token=FILE", "host=NAME[:PORT]"]
    {
        assert_contains(&shown, words);
    }
}
