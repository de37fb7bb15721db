//! One batch script or helper, from its description to its process. These calls block, so they run on a pool.

use super::account::{Account, Accounts};
use super::cgroups::Cell;
use super::environment;
use super::journal::{Beginning, Leader};
use super::mounts::Mounts;
use super::protocol::{Program, Start};
use super::spawn::{self, Output, Plan, Step, Watch};
use muster_confine::Doors;
use muster_model::{Mount, RunEnd, User};
use muster_step::{HELPER_COMMAND, HOSTFILE_VARIABLE};
use nix::errno::Errno;
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

pub struct Launch {
    pub owner: User,
    pub kind: Kind,
    pub hostfile: Arc<Path>,
    /// If it is confined.
    pub cell: Option<Cell>,
    pub watch: Watch,
    /// Set when the run is told to stop. A script that has not begun then never does.
    pub stopped: AtomicBool,
}

pub enum Kind {
    Script(Box<Script>),
    /// `input` is taken when the process is made, so that only the helper holds it.
    Helper {
        program: PathBuf,
        input: Mutex<Option<OwnedFd>>,
        mounts: Vec<Mount>,
    },
}

pub struct Script {
    pub program: Arc<Program>,
    pub start: Start,
    pub path: Arc<Path>,
}

impl Launch {
    /// An error means that no process was made. Otherwise the end is known when the process is collected.
    pub fn begin(&self, accounts: &Accounts, beginning: Option<Beginning>) -> Result<(), RunEnd> {
        let account = accounts.get(&self.owner)?;
        let doors = self.cell.as_ref().map(Cell::open).transpose().map_err(cannot_confine)?;
        let doors = doors.as_ref();
        let mut hostfile = Vec::new();
        environment::push(&mut hostfile, HOSTFILE_VARIABLE, Some(self.hostfile.as_os_str().as_bytes()));
        let (program, input) = match &self.kind {
            Kind::Script(script) => return self.begin_script(script, &account, &hostfile, doors, beginning),
            Kind::Helper { program, input, .. } => {
                (program, input.lock().ok().and_then(|mut input| input.take()))
            }
        };
        let input = input.ok_or(RunEnd::Released)?;
        let failed = |error| RunEnd::NodeFault(format!("cannot open {}: {error}", program.display()));
        let file = File::open(program).map_err(failed)?;
        let plan = Plan {
            identity: account.identity.as_ref(),
            mounts: Some(&self.spelled_mounts()?),
            doors,
            umask: 0o077,
            work_dir: c"/",
            stdin: c"",
            output: Output::Helper { input: input.as_fd(), program: file.as_fd() },
            program: c"",
            arguments: &[c"muster", &c_string(HELPER_COMMAND)?],
            environment: &environment::merge(&[&hostfile]),
        };
        self.spawn(&plan, beginning)
    }

    fn begin_script(
        &self,
        script: &Script,
        account: &Account,
        hostfile: &[u8],
        doors: Option<&Doors>,
        beginning: Option<Beginning>,
    ) -> Result<(), RunEnd> {
        let Script { program, start, path } = script;
        let login = program.login_environment.then(|| environment::at_login(account, doors, &self.stopped));
        let failed = |error| RunEnd::JobFault(format!("cannot get the login environment: {error}"));
        let login = login.transpose().map_err(failed)?.unwrap_or_default();

        let words = start.prefix.iter().map(OsStr::new).chain([path.as_os_str()]);
        let words = words
            .chain(program.arguments.iter().map(OsStr::new))
            .map(c_string)
            .collect::<Result<Vec<_>, _>>()?;
        let (stdout, stderr) = (c_string(&start.stdout)?, c_string(&start.stderr)?);
        let plan = Plan {
            identity: account.identity.as_ref(),
            mounts: Some(&self.spelled_mounts()?),
            doors,
            umask: program.umask,
            work_dir: &c_string(&program.work_dir)?,
            stdin: &c_string(&start.stdin)?,
            output: Output::Files {
                stdout: &stdout,
                stderr: &stderr,
                append: start.append,
                first_lines: start.printed.as_bytes(),
            },
            program: &words[0],
            arguments: &words.iter().map(CString::as_c_str).collect::<Vec<&CStr>>(),
            environment: &environment::merge(&[&login, &program.environment, &start.variables, hostfile]),
        };
        self.spawn(&plan, beginning)
    }

    pub fn mounts(&self) -> &[Mount] {
        match &self.kind {
            Kind::Script(script) => &script.start.mounts,
            Kind::Helper { mounts, .. } => mounts,
        }
    }

    fn spelled_mounts(&self) -> Result<Mounts, RunEnd> {
        Mounts::new(self.mounts())
            .map_err(|_| RunEnd::PluginFault("the path of a mount holds a NUL byte".into()))
    }

    fn spawn(&self, plan: &Plan, mut beginning: Option<Beginning>) -> Result<(), RunEnd> {
        if self.stopped.load(Ordering::SeqCst) {
            return Err(RunEnd::Released);
        }
        let started = spawn::start(plan, &self.watch, beginning.as_mut().map(|it| it as _));
        started.map_err(|errno| RunEnd::NodeFault(format!("cannot start a process: {}", errno.desc())))
    }

    /// Why the process never became the script, if it did not.
    pub fn fault(&self) -> Option<RunEnd> {
        let (step, errno) = self.watch.failure()?;
        let cause = errno.desc();
        let Kind::Script(script) = &self.kind else {
            return Some(RunEnd::NodeFault(format!("cannot start a helper, at {step:?}: {cause}")));
        };
        let Script { program, start, path } = &**script;
        Some(match step {
            Step::Session => RunEnd::NodeFault(format!("cannot start a session: {cause}")),
            Step::Cgroup => cannot_confine(cause),
            Step::Mounts => {
                let each = |Mount { source, target }: &Mount| {
                    format!("{} at {}", source.display(), target.display())
                };
                RunEnd::PluginFault(format!(
                    "cannot mount {}: {cause}",
                    start.mounts.iter().map(each).collect::<Vec<_>>().join(", ")
                ))
            }
            Step::Exec if !start.prefix.is_empty() => {
                RunEnd::PluginFault(format!("cannot run {}: {cause}", start.prefix[0]))
            }
            Step::User => RunEnd::NodeFault(format!("cannot become uid {}: {cause}", program.owner.uid)),
            Step::WorkDir => {
                RunEnd::JobFault(format!("cannot enter the work directory {}: {cause}", program.work_dir))
            }
            Step::Stdout => {
                RunEnd::JobFault(format!("cannot open the output file {}: {cause}", start.stdout.display()))
            }
            Step::Stderr => {
                RunEnd::JobFault(format!("cannot open the error file {}: {cause}", start.stderr.display()))
            }
            Step::Stdin => {
                RunEnd::JobFault(format!("cannot open the input file {}: {cause}", start.stdin.display()))
            }
            Step::Exec => {
                let first_line = program.script.split(|&byte| byte == b'\n').next().unwrap_or_default();
                let first_line = first_line[..first_line.len().min(200)].escape_ascii();
                let hint = match errno {
                    Errno::EACCES => {
                        format!(". The job's owner has to be able to execute {}", path.display())
                    }
                    _ => String::new(),
                };
                RunEnd::JobFault(format!(
                    "cannot run the script, which begins \"{first_line}\": {cause}{hint}"
                ))
            }
        })
    }

    /// Adds a line to the job's stderr, as its owner. A job whose file is gone does without.
    pub fn tell(&self, accounts: &Accounts, notice: &str) {
        let Kind::Script(script) = &self.kind else { return };
        append(accounts, &self.owner, &script.start.stderr, &format!("{}\n", notice.trim_end_matches('\n')));
    }

    /// The script's process, if it has been made.
    pub fn leader(&self) -> Option<Leader> {
        let pid = self.watch.pid()?.as_raw();
        Some(Leader { pid, uid: self.owner.uid, began: spawn::ticks_since_boot() })
    }
}

pub fn cannot_confine(cause: impl std::fmt::Display) -> RunEnd {
    RunEnd::NodeFault(format!("cannot confine a job: {cause}"))
}

/// Adds to a file as its owner, if it is there.
pub fn append(accounts: &Accounts, owner: &User, path: &Path, text: &str) {
    if let (Ok(()), Ok(account), Ok(path)) =
        (super::account::admit(owner), accounts.get(owner), c_string(path))
    {
        let _ = spawn::append(account.identity.as_ref(), &path, text.as_bytes());
    }
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString, RunEnd> {
    let text = text.as_ref().as_bytes();
    CString::new(text).map_err(|_| RunEnd::JobFault(format!("\"{}\" holds a NUL byte", text.escape_ascii())))
}
