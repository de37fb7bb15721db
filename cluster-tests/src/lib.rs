//! A harness for tests with real processes, real QUIC and real plugins.
//!
//! Each test has a cluster of its own on loopback, and drives it through the command line. Build the
//! programs first: `cargo build --workspace`.

mod compiled;
mod daemons;
mod jobs;

pub use daemons::is_alive;
pub use jobs::AWAIT_GATE;

use std::ffi::OsStr;
use std::fmt::Debug;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// Nodes `n1` and `n2`, with 8 CPUs each.
pub const SMALL_SITE: &str = "\
ClusterName=small
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
MaxArraySize=100001
KillWait=1
NodeName=n[1-2] Sockets=1 CoresPerSocket=8 ThreadsPerCore=1 RealMemory=8000
PartitionName=batch Nodes=n[1-2] Default=YES DefaultTime=01:00:00 MaxTime=1-00:00:00
";

/// `muster` or `musterd`, from the folder above the test's own.
pub fn program(name: &str) -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let path = test.ancestors().nth(2).unwrap().join(name);
    assert!(path.exists(), "{} is missing; run `cargo build --workspace`", path.display());
    path
}

/// A path beneath `cluster-tests/`.
pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// For a test that has to act as other users. If it cannot, this says so.
pub fn has_root() -> bool {
    let root = nix::unistd::geteuid().is_root();
    if !root {
        eprintln!("skipped: acting as a second user needs root");
    }
    root
}

/// A cluster and a work folder. Dropping it stops the cluster, and shows the logs if the test failed.
pub struct Cluster {
    top: TempDir,
}

impl Cluster {
    /// See [`SMALL_SITE`].
    pub fn small() -> Self {
        Self::of_site(SMALL_SITE, &[])
    }

    /// The site in `rig/sites/hybrid`.
    pub fn hybrid() -> Self {
        Self::up([OsStr::new("--from-slurm"), fixture("rig/sites/hybrid").as_os_str()])
    }

    pub fn of_site(slurm_conf: &str, options: &[&str]) -> Self {
        let site = tempfile::tempdir().unwrap();
        fs::write(site.path().join("slurm.conf"), slurm_conf).unwrap();
        Self::up(["--from-slurm", site.path().to_str().unwrap()].iter().chain(options))
    }

    /// With these options to `muster dev up`.
    pub fn up(options: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let cluster = Self::unstarted();
        let cache = cluster.dir().join("state/cache");
        compiled::provide(&cache);
        succeed(cluster.dev("up").args(options));
        compiled::remember(&cache);
        cluster
    }

    /// Only the folders, for a test that starts the cluster in a way of its own.
    pub fn unstarted() -> Self {
        let cluster = Self { top: tempfile::Builder::new().prefix("muster-").tempdir().unwrap() };
        fs::set_permissions(cluster.top.path(), Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(cluster.path("")).unwrap();
        fs::set_permissions(cluster.path(""), Permissions::from_mode(0o1777)).unwrap();
        cluster
    }

    /// The folder that `muster dev` was given.
    pub fn dir(&self) -> PathBuf {
        self.top.path().join("cluster")
    }

    /// A file in the work folder, where commands and jobs run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.top.path().join("work").join(name)
    }

    /// Without the last line end. A file that is missing reads as empty.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).trim_end().to_owned()
    }

    /// Writes a shell script to the work folder, and gives its full path.
    pub fn script(&self, name: &str, body: &str) -> String {
        // Written by a child, since another test's fork would hold a file of ours open, and so busy.
        let path = self.path(name).to_str().unwrap().to_owned();
        succeed(Command::new("sh").args([
            "-c",
            r#"printf '#!/bin/sh\n%s\n' "$1" > "$0"; chmod 755 "$0""#,
            &path,
            body,
        ]));
        path
    }

    /// Adds to the end of `muster.toml`, and has the cluster take it up.
    pub fn configure(&self, toml: &str) {
        let path = self.dir().join("muster.toml");
        fs::write(&path, format!("{}\n{toml}\n", fs::read_to_string(&path).unwrap())).unwrap();
        self.sh("scontrol reconfigure");
    }

    /// A bash command line, as a user of this cluster would type it in the work folder.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new("bash");
        command
            .args(["--norc", "-c", &format!("set -o pipefail; . \"$0\" || exit; {line}")])
            .arg(self.dir().join("env"));
        // The steps of a real cluster cross hosts. The conformance suite takes the shortcut.
        command
            .env_clear()
            .env("MUSTER_ALWAYS_RELAY", "1")
            .env("PATH", "/usr/bin:/bin")
            .current_dir(self.path(""))
            .stdin(Stdio::null());
        command
    }

    /// Starts a command line in the background, with pipes for its output.
    pub fn start(&self, line: &str) -> Background {
        let child = self.command(line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Background(Some(child))
    }

    /// What a command line that has to succeed prints, without the last line end.
    #[track_caller]
    pub fn sh(&self, line: &str) -> String {
        succeed(&mut self.command(line))
    }

    /// What a command line that has to fail prints on stderr.
    #[track_caller]
    pub fn fails(&self, line: &str) -> String {
        fail(&mut self.command(line))
    }

    /// Polls until a command line prints exactly this.
    #[track_caller]
    pub fn expect(&self, line: &str, wanted: &str) {
        expect(line, wanted, || self.sh(line));
    }

    /// Polls until a file in the work folder holds exactly this.
    #[track_caller]
    pub fn expect_file(&self, name: &str, wanted: &str) {
        expect(name, wanted, || self.read(name));
    }

    /// `muster dev up` or `down`, for this cluster.
    pub fn dev(&self, verb: &str) -> Command {
        let mut command = Command::new(program("muster"));
        command.args(["dev", verb, "--dir"]).arg(self.dir());
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let stopped = self.dev("down").output();
        if std::thread::panicking() {
            return self.show_logs();
        }
        assert!(stopped.as_ref().is_ok_and(|output| output.status.success()), "muster dev down: {stopped:?}");
    }
}

/// A process that is killed if the test ends first.
pub struct Background(pub Option<Child>);

impl Background {
    pub fn pid(&self) -> i32 {
        self.0.as_ref().unwrap().id() as i32
    }

    pub fn signal(&self, signal: nix::sys::signal::Signal) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.pid()), signal).unwrap();
    }

    /// Its exit code, stdout and stderr, which have to fit their pipes.
    #[track_caller]
    pub fn finish(mut self) -> (Option<i32>, String, String) {
        expect("it is running", false, || is_alive(self.pid()));
        let Output { status, stdout, stderr } = self.0.take().unwrap().wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        (status.code(), text(&stdout), text(&stderr))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// Polls until `probe` gives what is wanted.
#[track_caller]
pub fn expect<T: PartialEq<W> + Debug, W: Debug>(what: &str, wanted: W, mut probe: impl FnMut() -> T) {
    let began = Instant::now();
    loop {
        let seen = probe();
        if seen == wanted {
            return;
        }
        assert!(began.elapsed() < PATIENCE, "{what}: wanted {wanted:?}, and last saw {seen:?}");
        std::thread::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(500)),
        );
    }
}

/// The stdout of a command that has to succeed.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
    assert!(status.success(), "{command:?}: {status}\n{stdout}{stderr}");
    stdout.trim_end().to_owned()
}

/// The stderr of a command that has to fail.
#[track_caller]
pub fn fail(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(!status.success(), "{command:?} succeeded:\n{}", String::from_utf8_lossy(&stdout));
    String::from_utf8_lossy(&stderr).into_owned()
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
