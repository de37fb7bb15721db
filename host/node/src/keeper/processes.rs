//! The processes of a job's session, which without a cgroup are all that it is known to have.

use super::signals;
use muster_model::Usage;
use nix::unistd::{Pid, getpgid, getsid};
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;

/// /proc counts in hundredths of a second, whatever the kernel's own tick is.
pub const TICK_MS: u64 = 10;

/// The session that a script leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session(pub Pid);

impl Session {
    /// Signals each process once, while the script has not been collected.
    pub fn signal(self, signal: i32) {
        let leader = self.0.as_raw();
        // A script that has only just been started leads no group yet.
        let _ = signals::send(-leader, signal).or_else(|_| signals::send(leader, signal));
        // `timeout` and shells with job control make groups of their own.
        for pid in self.members().filter(|&pid| getpgid(Some(pid)) != Ok(self.0)) {
            let _ = signals::send(pid.as_raw(), signal);
        }
    }

    /// Kills whatever is in the session, and says whether it was empty already.
    pub fn clear(self) -> bool {
        let _ = signals::send(-self.0.as_raw(), libc::SIGKILL);
        let mut empty = true;
        for pid in self.members() {
            let _ = signals::send(pid.as_raw(), libc::SIGKILL);
            empty &= Stat::of(pid).is_none_or(|stat| stat.zombie);
        }
        empty
    }

    /// Whether this is still the session that a user's script began at that time, since ids are reused.
    pub fn is_still(self, uid: u32, began: u64) -> bool {
        match Stat::of(self.0) {
            Some(leader) => leader.began <= began,
            None => {
                self.members().any(|pid| fs::metadata(format!("/proc/{pid}")).is_ok_and(|it| it.uid() == uid))
            }
        }
    }

    /// The CPU time so far, and the peak memory of the largest process that is still there.
    pub fn sample(self) -> Usage {
        let mut usage = Usage::default();
        for pid in self.members() {
            let Some(stat) = Stat::of(pid) else { continue };
            usage.user_ms += stat.user_ticks * TICK_MS;
            usage.system_ms += stat.system_ticks * TICK_MS;
            let peak = muster_hardware::kib_in(format!("/proc/{pid}/status"), "VmHWM");
            usage.max_rss_kib = usage.max_rss_kib.max(peak.unwrap_or(0));
        }
        usage
    }

    fn members(self) -> impl Iterator<Item = Pid> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
        pids.filter(move |&pid| getsid(Some(pid)) == Ok(self.0))
    }
}

/// The processes that have lost their parents, and so belong to the keeper's first thread.
///
/// Whatever a script leaves behind is one of these or descends from one. So the usual case, in which it
/// leaves nothing, is known without a walk through all of /proc.
pub struct Orphans {
    list: File,
    text: String,
}

impl Orphans {
    /// Call it on the first thread.
    pub fn adopt() -> io::Result<Self> {
        nix::sys::prctl::set_child_subreaper(true)?;
        Ok(Self { list: File::open("/proc/thread-self/children")?, text: String::new() })
    }

    pub fn may_be_in(&mut self, session: Session) -> bool {
        self.text.clear();
        let read =
            self.list.rewind().and_then(|()| (&self.list).take(u64::MAX).read_to_string(&mut self.text));
        let mut pids =
            self.text.split_ascii_whitespace().filter_map(|pid| pid.parse().ok()).map(Pid::from_raw);
        read.is_err() || pids.any(|pid| getsid(Some(pid)) == Ok(session.0))
    }
}

/// Changes whenever process ids start afresh: at a boot, or when a container restarts.
pub fn era() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!("{} {}", boot.trim(), Stat::of(Pid::from_raw(1)).map_or(0, |init| init.began))
}

/// Times include those of children that were waited for.
#[derive(Debug, PartialEq)]
struct Stat {
    zombie: bool,
    user_ticks: u64,
    system_ticks: u64,
    began: u64,
}

impl Stat {
    fn of(pid: Pid) -> Option<Self> {
        Self::parse(&String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?))
    }

    fn parse(line: &str) -> Option<Self> {
        // The name comes second, and may hold anything.
        let fields: Vec<&str> = line.rsplit_once(')')?.1.split_ascii_whitespace().collect();
        let number = |position: usize| fields.get(position - 3)?.parse::<u64>().ok();
        Some(Self {
            zombie: *fields.first()? == "Z" && number(20)? <= 1,
            user_ticks: number(14)? + number(16)?,
            system_ticks: number(15)? + number(17)?,
            began: number(22)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_brackets_and_spaces_does_not_shift_the_fields() {
        let line = "7 (a) Z (b) S 1 7 7 0 -1 0 0 0 0 0 10 20 1 2 20 0 1 0 999 0 0";
        assert_eq!(
            Stat::parse(line),
            Some(Stat { zombie: false, user_ticks: 11, system_ticks: 22, began: 999 })
        );
    }

    #[test]
    fn a_process_that_began_after_the_record_is_another_one() {
        let own = Session(Pid::this());
        let began = Stat::of(own.0).unwrap().began;
        assert!(own.is_still(0, began));
        assert!(!own.is_still(0, began - 1));
    }
}
