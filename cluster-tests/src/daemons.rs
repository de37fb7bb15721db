//! Killing and restarting a cluster's daemons.

use crate::{Cluster, expect, succeed};
use muster_wire::lock;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs;
use std::path::PathBuf;

const LOG_LINES: usize = 30;

impl Cluster {
    pub fn node_dir(&self, node: &str) -> PathBuf {
        self.dir().join("state/nodes").join(node)
    }

    /// Of `controller` or `node-NAME`, as the `pids` file has it, or of `keeper-NAME`.
    pub fn pid(&self, daemon: &str) -> i32 {
        if let Some(node) = daemon.strip_prefix("keeper-") {
            return lock::holder(&self.node_dir(node).join(lock::KEEPER))
                .unwrap()
                .expect("no keeper runs")
                .as_raw();
        }
        let pids = fs::read_to_string(self.dir().join("pids")).unwrap();
        let pid = pids.lines().find_map(|line| line.strip_prefix(daemon)?.strip_prefix(' '));
        pid.unwrap_or_else(|| panic!("{daemon} is not in pids:\n{pids}")).parse().unwrap()
    }

    /// The name of the controller that leads.
    pub fn leader(&self) -> String {
        let status: serde_json::Value =
            serde_json::from_str(&self.sh("MUSTER_TIMEOUT=100 muster status --json")).unwrap();
        status["leader"].as_str().unwrap().into()
    }

    pub fn edit_config(&self, edit: impl FnOnce(String) -> String) {
        let path = self.dir().join("muster.toml");
        fs::write(&path, edit(fs::read_to_string(&path).unwrap())).unwrap();
    }

    /// `kill -9`, in this order. Returns once they are gone.
    pub fn kill(&self, daemons: &[&str]) {
        for daemon in daemons {
            let pid = self.pid(daemon);
            kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
            expect(daemon, false, || is_alive(pid));
        }
    }

    /// Starts whichever daemons are not running, and waits for the nodes to register.
    pub fn resume(&self) {
        succeed(&mut self.dev("up"));
    }

    pub fn down(&self) {
        succeed(&mut self.dev("down"));
    }

    pub(crate) fn show_logs(&self) {
        let within = |folder| {
            fs::read_dir(self.dir().join(folder)).into_iter().flatten().flatten().map(|it| it.path())
        };
        for path in within("logs").chain(within("state/nodes").map(|node| node.join("keeper.log"))) {
            let log = fs::read_to_string(&path).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- {}\n{}",
                path.display(),
                lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
            );
        }
    }
}

/// A zombie does not count, since not every container's first process collects them. Its files stay
/// open until its last thread has gone.
pub fn is_alive(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status"))
        .is_ok_and(|status| !status.contains("\nState:\tZ") || !status.contains("\nThreads:\t1\n"))
}
