//! `muster adopt` under real PAM.

use crate::confinement::{SHOW_CPUS, confined, show_open};
use crate::machine::a40s;
use muster_cluster_tests::{assert_contains, expect, fail, fixture, is_alive, program, succeed};
use std::path::Path;
use std::process::Command;

#[test]
fn a_login_is_moved_into_its_users_job_and_ends_with_it() {
    if !Path::new("/usr/include/security/pam_appl.h").exists() {
        return eprintln!("skipped: it needs PAM's headers, which Debian has in libpam0g-dev");
    }
    let Some((machine, cluster, [_, second])) = confined(a40s(), "") else { return };
    succeed(
        Command::new("cc").arg("-o").arg(cluster.path("login")).arg(fixture("hardware/login.c")).arg("-lpam"),
    );
    let socket = cluster.node_dir("n1").join("muster.sock");
    let line = format!(
        "required pam_exec.so stdout {} adopt --socket {}",
        program("muster").display(),
        socket.display()
    );
    std::fs::write(cluster.path("muster-test"), format!("account {line}\nsession {line}\n")).unwrap();
    let login =
        |command: &str| format!("exec ./login $PWD muster-test nobody {}", cluster.script("shell", command));

    cluster.running("--gpus=1", "sleep 600");
    assert_contains(
        &cluster.fails(&login("true")),
        "Access denied to nobody: they have no running job on this node",
    );

    let job = succeed(&mut cluster.as_nobody(cluster.sbatch("--gpus=1", "echo $$ > up; sleep 600")));
    cluster.pid_in("up");
    assert_eq!(
        cluster.sh(&login(&format!("{SHOW_CPUS}; {}", show_open(&machine)))),
        format!("{second}\nnvidia0 .")
    );
    let by_user =
        cluster.command(&format!("muster adopt --user nobody --socket {} || exit", socket.display()));
    assert_contains(&fail(&mut cluster.as_nobody(by_user)), "only root");

    let session = cluster.start(&login("setsid sleep 600 & echo $! > left; sleep 600"));
    let left = cluster.pid_in("left");
    cluster.sh(&format!("scancel {job}"));
    session.finish();
    expect("what the login left is running", false, || is_alive(left));
}
