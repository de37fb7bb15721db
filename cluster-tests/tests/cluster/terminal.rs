//! `srun --pty`, driven through a real terminal.

use muster_cluster_tests::{Background, Cluster, expect};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::Signal;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;

struct Terminal<'a> {
    cluster: &'a Cluster,
    master: File,
    path: String,
    seen: String,
}

impl<'a> Terminal<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        fcntl(&master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        let path = ptsname_r(&master).unwrap();
        Self { cluster, master: OwnedFd::from(master).into(), path, seen: String::new() }
    }

    fn run(&self, line: &str) -> Background {
        self.cluster.start(&format!(
            "exec setsid -c env --default-signal PS1='ready> ' {line} <> {} >&0 2>&0",
            self.path
        ))
    }

    fn stty(&self, settings: &str) -> String {
        self.cluster.sh(&format!("stty -F {} {settings}", self.path))
    }

    /// Types the keys, and waits for the text to appear.
    #[track_caller]
    fn converse(&mut self, keys: &str, wanted: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
        let mut chunk = [0; 4096];
        expect(wanted, wanted, || {
            let count = self.master.read(&mut chunk).unwrap_or(0);
            self.seen += &String::from_utf8_lossy(&chunk[..count]);
            if self.seen.contains(wanted) { wanted.to_owned() } else { self.seen.clone() }
        });
        self.seen = self.seen.split_once(wanted).unwrap().1.to_owned();
    }
}

#[test]
fn a_shell_has_its_size_and_job_control_and_the_terminal_is_restored() {
    let cluster = Cluster::small();
    let mut terminal = Terminal::new(&cluster);
    terminal.stty("rows 31 cols 97 kill ^K");
    let before = terminal.stty("-g");
    let srun = terminal.run("srun -N2 --pty bash --norc");
    terminal.converse("", "ready> ");
    terminal.converse("stty size\r", "31 97");
    terminal.converse("stty -a\r", "kill = ^K");
    terminal.stty("rows 40 cols 120");
    terminal.converse("until stty size | grep 120; do sleep 0.05; done\r", "40 120");

    terminal.converse("sh -c 'echo slee''ping; exec sleep 600'\r", "sleeping");
    terminal.converse("\x1a", "Stopped");
    terminal.converse("kill -9 %1; sh -c 'echo aga''in; exec sleep 600'\r", "again");
    terminal.converse("\x03", "ready> ");
    terminal.converse("echo status=$?\r", "status=130");
    terminal.converse("exit 5\r", "Exited with exit code 5");
    assert_eq!((srun.finish().0, terminal.stty("-g")), (Some(5), before));
}

#[test]
fn a_program_with_no_shell_above_it_is_not_left_stopped_and_a_killed_srun_restores_the_terminal() {
    let cluster = Cluster::small();
    let mut terminal = Terminal::new(&cluster);
    let before = terminal.stty("-g");
    cluster.script("parrot", "echo listening; exec sed -u 's/^/heard /'");
    let srun = terminal.run("srun --pty parrot");
    terminal.converse("", "listening");
    terminal.converse("\x1a", "^Z");
    terminal.converse("this\r", "heard this");
    srun.signal(Signal::SIGTERM);
    srun.finish();
    assert_eq!(terminal.stty("-g"), before);
}
