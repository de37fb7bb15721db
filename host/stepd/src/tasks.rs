//! Starting a step's tasks.

use crate::clients::Clients;
use crate::streams::{Inflow, Outflow};
use crate::system;
use muster_model::{Step, StepShare};
use muster_slurm::task_env::{self, Place};
use muster_step::{Brief, HOSTFILE_VARIABLE, Labels, Route, Stream, Variables, Work};
use muster_wire::SOCKET_VARIABLE;
use nix::unistd::{AccessFlags, Pid, access};
use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use tokio::sync::watch;
use tokio::task::JoinHandle;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub struct Task {
    pub pid: Pid,
    pub outflows: Vec<JoinHandle<()>>,
}

pub struct Starter<'a> {
    place: Place<'a>,
    work: &'a Work,
    prefix: &'a [String],
    clients: Arc<Clients>,
    over: watch::Receiver<bool>,
    environment: BTreeMap<OsString, OsString>,
    /// Tasks whose patterns give the same name share one file, truncated once.
    files: HashMap<PathBuf, File>,
    pub inflow: Inflow,
    /// Its master.
    pub terminal: Option<OwnedFd>,
}

impl<'a> Starter<'a> {
    /// Enters the work directory.
    pub fn new(
        brief: &'a Brief,
        share: &'a StepShare,
        work: &'a Work,
        clients: Arc<Clients>,
        over: watch::Receiver<bool>,
    ) -> io::Result<Self> {
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(work.umask & 0o777));
        std::env::set_current_dir(&work.work_dir)
            .map_err(about("cannot enter the work directory", &work.work_dir))?;
        system::allow_files(share.ranks.len());

        let entry = |entry: &[u8]| {
            let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
            Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
        };
        let mut environment: BTreeMap<OsString, OsString> =
            work.environment.split(|&byte| byte == 0).filter_map(entry).collect();
        environment.retain(|name, _| !muster_slurm::job_env::is_for_mpi(name.as_bytes()));
        let place =
            Place { cluster: &brief.cluster, job: &brief.job, spec: &brief.spec, step: &brief.step, share };
        let given = |name: &str| Some(environment.get(OsStr::new(name))?.to_string_lossy().into_owned());
        for (name, value) in task_env::step_variables(&place, work.keep_job_variables, given) {
            match value {
                Some(value) => environment.insert(name.into(), value.into()),
                None => environment.remove(OsStr::new(&name)),
            };
        }
        environment.insert(SOCKET_VARIABLE.into(), brief.socket.clone().into());
        environment.extend(std::env::var_os(HOSTFILE_VARIABLE).map(|path| (HOSTFILE_VARIABLE.into(), path)));
        Ok(Self {
            place,
            work,
            prefix: &brief.prefix,
            clients,
            over,
            environment,
            files: HashMap::new(),
            inflow: Inflow::default(),
            terminal: None,
        })
    }

    /// Starts the node's `local`th task.
    pub fn start(
        &mut self,
        local: usize,
        rank: u32,
        from_plugins: &Variables,
        offer_mpi: impl FnOnce(&mut Command) -> io::Result<()>,
    ) -> io::Result<Task> {
        let mut rules = self.work.commands.get(self.place.step.part).into_iter().flatten();
        let words = rules.find_map(|rule| rule.words_for(rank)).filter(|words| !words.is_empty());
        let words = words
            .map(|words| self.prefix.iter().cloned().chain(words).collect::<Vec<_>>())
            .unwrap_or_default();
        let (name, arguments) =
            words.split_first().ok_or_else(|| io::Error::other(format!("task {rank} has no program")))?;
        let mut command = Command::new(self.find(name));
        command.arg0(name).args(arguments).process_group(0).env_clear().envs(&self.environment);
        command.envs(task_env::task_variables(local, rank));
        for (name, value) in from_plugins {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        offer_mpi(&mut command)?;

        let mut outflows = Vec::new();
        if let Some(size) = self.work.terminal.filter(|_| rank == 0) {
            let (master, slave) = system::open_terminal(size, self.work.keyboard.as_ref())?;
            command.stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave);
            system::put_in_foreground(&mut command);
            self.inflow.add(master.try_clone()?)?;
            let flow = Outflow {
                rank,
                stream: Stream::Output,
                whole_lines: false,
                ends_last_line: false,
                clients: self.clients.clone(),
                file: None,
            };
            outflows.push(flow.start(master.try_clone()?, self.over.clone())?);
            self.terminal = Some(master);
        } else {
            command.stdin(self.input(rank)?);
            command.stdout(self.output(rank, Stream::Output, &mut outflows)?);
            command.stderr(self.output(rank, Stream::Error, &mut outflows)?);
        }
        let child = command.spawn().map_err(about("execve():", name))?;
        Ok(Task { pid: Pid::from_raw(child.id() as i32), outflows })
    }

    /// On the tasks' own PATH, and then, as Slurm has it, in the work directory.
    fn find(&self, name: &str) -> PathBuf {
        let path =
            self.environment.get(OsStr::new("PATH")).map_or(OsStr::new(DEFAULT_PATH), OsString::as_os_str);
        let mut found =
            std::env::split_paths(path).filter(|_| !name.contains('/')).map(|folder| folder.join(name));
        let program = found.find(|program| access(program, AccessFlags::X_OK).is_ok() && program.is_file());
        Path::new(".").join(program.unwrap_or_else(|| name.into()))
    }

    fn input(&mut self, rank: u32) -> io::Result<Stdio> {
        Ok(match &self.work.input {
            Route::File(pattern) => {
                let path = task_env::file_name(pattern, &self.place, rank);
                File::open(&path).map_err(about("cannot open the input file", &path))?.into()
            }
            route if route.reaches_client(rank) => {
                let (read, write) = io::pipe()?;
                self.inflow.add(write.into())?;
                read.into()
            }
            _ => Stdio::null(),
        })
    }

    fn output(&mut self, rank: u32, stream: Stream, outflows: &mut Vec<JoinHandle<()>>) -> io::Result<Stdio> {
        let tasks = self.place.step.world.iter().map(Step::tasks).sum();
        let file = match if stream == Stream::Output { &self.work.output } else { &self.work.error } {
            Route::File(pattern) => match self.file(&task_env::file_name(pattern, &self.place, rank))? {
                file if self.work.label => Some((file, Labels::new(tasks))),
                file => return Ok(file.into()),
            },
            route if route.reaches_client(rank) => None,
            _ => return Ok(Stdio::null()),
        };
        let (read, write) = io::pipe()?;
        let whole_lines = tasks > 1 && !self.work.unbuffered;
        let ends_last_line = whole_lines && self.work.label;
        let flow = Outflow { rank, stream, whole_lines, ends_last_line, clients: self.clients.clone(), file };
        outflows.push(flow.start(read.into(), self.over.clone())?);
        Ok(write.into())
    }

    fn file(&mut self, name: &str) -> io::Result<File> {
        let path = Path::new(name);
        if !self.files.contains_key(path) {
            let file = task_env::create_output(path, self.work.append)
                .map_err(about("cannot open the output file", name))?;
            self.files.insert(path.into(), file);
        }
        self.files[path].try_clone()
    }
}

fn about(what: &str, name: &str) -> impl Fn(io::Error) -> io::Error {
    move |error| {
        let cause = error
            .raw_os_error()
            .map_or(error.to_string(), |errno| nix::errno::Errno::from_raw(errno).desc().into());
        io::Error::new(error.kind(), format!("{what} {name}: {cause}"))
    }
}
