//! Starting a process as a user, without `fork`.
//!
//! The child shares the keeper's memory until it calls `execve`, while the calling thread waits. It can
//! be killed at any moment, so it takes no lock and allocates nothing. It changes user by raw system
//! calls, since the C library's wrappers would change every thread of the keeper.

#![allow(unsafe_code)]

use super::account::Identity;
use super::mounts::Mounts;
use muster_confine::Doors;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use nix::unistd::{Pid, chdir, dup2_stderr, dup2_stdin, dup2_stdout, mkdir, setsid, write};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicI32, AtomicU8, Ordering::SeqCst};
use std::time::Duration;

const STACK_BYTES: usize = 128 << 10;
/// Where a child keeps a program that it was given as an open file.
const PROGRAM_FD: c_int = 3;
const BUSY_TRIES: u32 = 2000;

/// What a child was doing when it gave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Session = 1,
    Cgroup,
    Mounts,
    User,
    WorkDir,
    Stdout,
    Stderr,
    Stdin,
    Exec,
}

/// Where a child leaves word of itself, so that the thread that started it has nothing to report.
#[derive(Default)]
pub struct Watch {
    pid: AtomicI32,
    step: AtomicU8,
    errno: AtomicI32,
}

impl Watch {
    /// The kernel sets it before the child runs. It is the id of the child's session too.
    pub fn pid(&self) -> Option<Pid> {
        Some(self.pid.load(SeqCst)).filter(|&pid| pid > 0).map(Pid::from_raw)
    }

    pub fn failure(&self) -> Option<(Step, Errno)> {
        use Step::*;
        let failed = self.step.load(SeqCst);
        let mut steps = [Session, Cgroup, Mounts, User, WorkDir, Stdout, Stderr, Stdin, Exec].into_iter();
        Some((steps.find(|&step| step as u8 == failed)?, Errno::from_raw(self.errno.load(SeqCst))))
    }
}

pub enum Output<'a> {
    /// Missing folders are made. If the two paths are the same, the file is opened once.
    Files { stdout: &'a CStr, stderr: &'a CStr, append: bool, first_lines: &'a [u8] },
    /// Takes stdout. Stderr is thrown away.
    Pipe(BorrowedFd<'a>),
    /// Both are thrown away. The process reads `input` and not a path, and runs the open file `program`.
    Helper { input: BorrowedFd<'a>, program: BorrowedFd<'a> },
}

pub struct Plan<'a> {
    /// None keeps the keeper's own.
    pub identity: Option<&'a Identity>,
    pub mounts: Option<&'a Mounts>,
    /// Into its cgroup.
    pub doors: Option<&'a Doors>,
    pub umask: u32,
    pub work_dir: &'a CStr,
    pub stdin: &'a CStr,
    pub output: Output<'a>,
    pub program: &'a CStr,
    pub arguments: &'a [&'a CStr],
    pub environment: &'a [&'a CStr],
}

/// A line that the child adds to a file before it does anything else.
pub trait Announcement {
    /// Runs in the child, so it must neither allocate nor lock.
    fn announce(&mut self, pid: Pid, ticks_since_boot: u64);
}

/// Starts a program in a session of its own. Returns once it runs, or `watch` has the failure.
pub fn start(
    plan: &Plan,
    watch: &Watch,
    mut announcement: Option<&mut dyn Announcement>,
) -> Result<(), Errno> {
    let pointers = |strings: &[&CStr]| -> Vec<*const c_char> {
        strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
    };
    let (arguments, environment) = (pointers(plan.arguments), pointers(plan.environment));
    in_child(watch, &mut || {
        let session = setsid().map_err(at(Step::Session))?;
        if let Some(announcement) = &mut announcement {
            announcement.announce(session, ticks_since_boot());
        }
        // Before any file is given another's number, which may be a door's.
        plan.doors.map_or(Ok(()), Doors::enter).map_err(at(Step::Cgroup))?;
        let mut program_file = None;
        match plan.output {
            Output::Files { .. } => {}
            Output::Pipe(pipe) => dup2_stdout(pipe).map_err(at(Step::Stdout))?,
            Output::Helper { input, program } => {
                dup2_stdin(input).map_err(at(Step::Stdin))?;
                // SAFETY: the child has its own copy of the file table, and gives up whatever had that number.
                let kept = unsafe { libc::dup3(program.as_raw_fd(), PROGRAM_FD, libc::O_CLOEXEC) };
                program_file = Some(Errno::result(kept).map_err(at(Step::Exec))?);
            }
        }
        plan.mounts.map_or(Ok(()), Mounts::make).map_err(at(Step::Mounts))?;
        leave_keeper(plan.identity, program_file)?;
        umask(Mode::from_bits_truncate(plan.umask & 0o777));
        chdir(plan.work_dir).map_err(at(Step::WorkDir))?;
        redirect(&plan.output)?;
        if let Some(file) = program_file {
            let (arguments, environment) = (arguments.as_ptr(), environment.as_ptr());
            // SAFETY: as for `execute`.
            unsafe {
                libc::syscall(
                    libc::SYS_execveat,
                    file,
                    c"".as_ptr(),
                    arguments,
                    environment,
                    libc::AT_EMPTY_PATH,
                )
            };
            return Err((Step::Exec, Errno::last()));
        }
        let stdin = open_for_job(plan.stdin, OFlag::O_RDONLY).and_then(dup2_stdin);
        stdin.map_err(complain(Step::Stdin, "cannot open the job's input: "))?;
        let errno = execute(plan.program, &arguments, &environment);
        Err(complain(Step::Exec, "cannot run the script's interpreter: ")(errno))
    })
}

/// Appends to a file that is there already, as the user. Returns once that is done or has failed.
pub fn append(identity: Option<&Identity>, path: &CStr, text: &[u8]) -> Result<(), Errno> {
    in_child(&Watch::default(), &mut || {
        leave_keeper(identity, None)?;
        let file = open_for_job(path, OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_NONBLOCK);
        file.and_then(|file| write(file, text)).map(drop).map_err(at(Step::Stderr))
    })
}

type Failure = (Step, Errno);
type Body<'a> = &'a mut dyn FnMut() -> Result<(), Failure>;

fn in_child(watch: &Watch, body: Body) -> Result<(), Errno> {
    extern "C" fn enter(argument: *mut c_void) -> c_int {
        // SAFETY: it points at `shared` below, whose thread is suspended for as long as this runs.
        let (watch, body) = unsafe { &mut *argument.cast::<(&Watch, Body)>() };
        let Err((step, errno)) = body() else { return 0 };
        watch.errno.store(errno as i32, SeqCst);
        watch.step.store(step as u8, SeqCst);
        127
    }

    // As u128, for the alignment that a stack needs.
    let mut stack = [const { MaybeUninit::<u128>::uninit() }; STACK_BYTES / 16];
    let mut shared = (watch, body);
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PARENT_SETTID | libc::SIGCHLD;
    let top = stack.as_mut_ptr_range().end.cast();
    // SAFETY: CLONE_VFORK holds this thread, and so its stack and thread-locals, until the child has
    // called execve or died. The bodies are in this file, and neither lock nor allocate. The keeper has
    // no signal handler that could run in the child.
    let pid = unsafe { libc::clone(enter, top, flags, (&raw mut shared).cast(), watch.pid.as_ptr()) };
    Errno::result(pid).map(drop)
}

/// Gives up the keeper's files, signal mask and user, before any path of the user's is touched.
fn leave_keeper(identity: Option<&Identity>, last_kept: Option<c_int>) -> Result<(), Failure> {
    // They would close at exec anyway, but a child stuck on a mount must not hold the keeper's socket.
    // SAFETY: the child has its own copy of the file table, and uses none of these again.
    unsafe {
        libc::syscall(libc::SYS_close_range, last_kept.unwrap_or(libc::STDERR_FILENO) + 1, u32::MAX, 0)
    };
    SigSet::empty().thread_set_mask().map_err(at(Step::Session))?;
    let Some(Identity { uid, gid, groups }) = identity else { return Ok(()) };
    // SAFETY: `groups` holds as many ids as is claimed, and the other calls take no pointer.
    let changed = unsafe {
        libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) == 0
            && libc::syscall(libc::SYS_setresgid, *gid, *gid, *gid) == 0
            && libc::syscall(libc::SYS_setresuid, *uid, *uid, *uid) == 0
            && libc::prctl(libc::PR_SET_DUMPABLE, 0) == 0
    };
    if changed { Ok(()) } else { Err((Step::User, Errno::last())) }
}

fn redirect(output: &Output) -> Result<(), Failure> {
    let &Output::Files { stdout, stderr, append, first_lines } = output else {
        return open_for_job(c"/dev/null", OFlag::O_WRONLY).and_then(dup2_stderr).map_err(at(Step::Stderr));
    };
    let mut file = create(stdout, append).map_err(at(Step::Stdout))?;
    dup2_stdout(&file).map_err(at(Step::Stdout))?;
    if !first_lines.is_empty() {
        write(&file, first_lines).map_err(at(Step::Stdout))?;
    }
    if stderr != stdout {
        file = create(stderr, append).map_err(at(Step::Stderr))?;
    }
    dup2_stderr(file).map_err(at(Step::Stderr))
}

/// Always with O_APPEND, so that the job's last words do not overwrite the notice of its end.
fn create(path: &CStr, append: bool) -> Result<OwnedFd, Errno> {
    let mut flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_APPEND;
    flags.set(OFlag::O_TRUNC, !append);
    match open_for_job(path, flags) {
        Err(Errno::ENOENT) => make_parents(path).and_then(|()| open_for_job(path, flags)),
        file => file,
    }
}

fn make_parents(path: &CStr) -> Result<(), Errno> {
    let path = path.to_bytes();
    let mut buffer = [0; libc::PATH_MAX as usize];
    for end in (1..path.len()).filter(|&end| path[end] == b'/') {
        let parent = buffer.get_mut(..=end).ok_or(Errno::ENAMETOOLONG)?;
        parent[..end].copy_from_slice(&path[..end]);
        let parent = CStr::from_bytes_with_nul(parent).map_err(|_| Errno::EINVAL)?;
        match mkdir(parent, Mode::from_bits_truncate(0o777)) {
            Ok(()) | Err(Errno::EEXIST) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

fn open_for_job(path: &CStr, flags: OFlag) -> Result<OwnedFd, Errno> {
    let file = open(path, flags | OFlag::O_CLOEXEC | OFlag::O_NOCTTY, Mode::from_bits_truncate(0o666))?;
    // Until the exec, /proc/self describes the keeper's memory.
    if fstatfs(&file)?.filesystem_type() == PROC_SUPER_MAGIC { Err(Errno::EACCES) } else { Ok(file) }
}

fn execute(program: &CStr, arguments: &[*const c_char], environment: &[*const c_char]) -> Errno {
    for _ in 0..BUSY_TRIES {
        // SAFETY: both lists end in a null pointer, and point at C strings that the caller holds.
        unsafe { libc::execve(program.as_ptr(), arguments.as_ptr(), environment.as_ptr()) };
        if Errno::last() != Errno::ETXTBSY {
            return Errno::last();
        }
        // A child that began while the script was being written still has it open for a moment.
        std::thread::sleep(Duration::from_millis(1));
    }
    Errno::ETXTBSY
}

fn at(step: Step) -> impl Fn(Errno) -> Failure {
    move |errno| (step, errno)
}

/// As [`at`], once the job has a stderr, which is where its owner will look.
fn complain(step: Step, what: &'static str) -> impl Fn(Errno) -> Failure {
    move |errno| {
        for part in ["musterd: error: ", what, errno.desc(), "\n"] {
            // SAFETY: the pointer and length are those of one string.
            unsafe { libc::write(libc::STDERR_FILENO, part.as_ptr().cast(), part.len()) };
        }
        (step, errno)
    }
}

/// In the units of a process's start time in /proc.
pub fn ticks_since_boot() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `now`.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut now) };
    (now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000) / super::processes::TICK_MS
}
