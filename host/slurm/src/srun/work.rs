//! From `srun`'s options to what the nodes are asked to do, and to `srun`'s own end of the streams.

use crate::cli::{Failure, Given};
use crate::salloc::held::{Held, current_dir};
use crate::spelling::{Cause, items, range};
use crate::{allocation, job_env, job_files, sbatch, task_env};
use muster_model::JobRequest;
use muster_step::{CommandRule, Route, Streams, Work};
use nix::errno::Errno;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Where one of the tasks' streams leads, and the file, if any, that `srun` has at its own end.
#[derive(Clone, Default, PartialEq)]
struct End {
    route: Route,
    pattern: Option<String>,
}

#[derive(Default)]
pub struct Ends {
    input: End,
    output: End,
    error: End,
    append: bool,
    label: bool,
}

/// All but the commands. `is_new_job` leaves out what describes an enclosing job.
pub fn read(given: &Given, is_new_job: bool) -> Result<(Work, Ends), Failure> {
    let mut asked = JobRequest::default();
    for entry in ["chdir", "time", "open-mode"].iter().filter_map(|name| given.entry(name)) {
        entry.read(|value| allocation::set(&mut asked, entry.name, value))?;
    }
    let terminal = given.has("pty").then(super::terminal::size).flatten();
    if given.has("pty") && terminal.is_none() {
        crate::cli::say("error: Not using a pseudo-terminal, disregarding --pty option");
    }
    let end = |name| match given.get(name) {
        None if terminal.is_some() => End { route: Route::Task(0), pattern: None },
        text => End::parse(text.unwrap_or("all")),
    };
    let error = end(if given.has("error") { "error" } else { "output" });
    let (append, label) = (asked.append_output == Some(true), given.has("label") && terminal.is_none());
    let ends = Ends { input: end("input"), output: end("output"), error, append, label };

    let own = std::env::vars_os().filter(|(name, _)| !is_new_job || !job_env::is_inherited(name.as_bytes()));
    let own = own.map(|(name, value)| (name.into_encoded_bytes(), value.into_encoded_bytes())).collect();
    let is_launcher = given.has("external-launcher");
    let work = Work {
        commands: Vec::new(),
        bindings: Vec::new(),
        environment: sbatch::select_exports(given, own)?.entries.into(),
        keep_job_variables: given.has("preserve-env") || is_launcher,
        work_dir: asked.work_dir.map_or_else(current_dir, Ok)?,
        umask: sbatch::own_umask(),
        input: ends.input.route.clone(),
        output: ends.output.route.clone(),
        error: ends.error.route.clone(),
        append,
        label,
        unbuffered: given.has("unbuffered"),
        terminal,
        keyboard: terminal.and_then(|_| super::terminal::keyboard()),
        // A new job has the limit itself.
        time_limit: asked.time_limit.filter(|_| !is_new_job),
        mpi: given.get("mpi").or(is_launcher.then_some("none")).map(String::from),
        linger: false,
        options: given.declared(),
    };
    Ok((work, ends))
}

impl End {
    fn parse(text: &str) -> Self {
        let route = match text.parse() {
            _ if text.eq_ignore_ascii_case("all") || text == "-" => Route::Client,
            _ if text.eq_ignore_ascii_case("none") || text == "/dev/null" => Route::Nowhere,
            Ok(rank) => Route::Task(rank),
            _ if has_symbol(text, &['t', 'n', 'N']) => Route::File(text.into()),
            _ => return Self { route: Route::Client, pattern: Some(text.into()) },
        };
        Self { route, pattern: None }
    }
}

fn has_symbol(pattern: &str, wanted: &[char]) -> bool {
    let mut symbols =
        pattern.split('%').skip(1).map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
    !pattern.contains('\\') && symbols.any(|rest| rest.starts_with(wanted))
}

impl Ends {
    /// Whether [`Self::open`] has to be given the step's number.
    pub fn name_step(&self) -> bool {
        let mut patterns = [&self.input, &self.output, &self.error].into_iter().flat_map(|end| &end.pattern);
        patterns.any(|pattern| has_symbol(pattern, &['s', 'J']))
    }

    /// Whether [`Self::open`] has to be given the job.
    pub fn name_files(&self) -> bool {
        [&self.input, &self.output, &self.error].iter().any(|end| end.pattern.is_some())
    }

    pub fn open(&self, job: Option<&Held>, step: u32, work_dir: &str) -> Result<Streams, Failure> {
        let open = |end: &End, own: &dyn AsFd, open: &dyn Fn(&Path) -> io::Result<File>| {
            let Some((pattern, held)) = end.pattern.as_ref().zip(job) else {
                return own.as_fd().try_clone_to_owned().map(File::from).map_err(Failure::error);
            };
            let task = job_files::Task { step, node_id: 0, rank: 0 };
            let path = Path::new(work_dir).join(job_files::expand(
                pattern,
                &held.launch.job,
                &held.spec,
                "",
                Some(task),
            ));
            open(&path).map_err(|error| {
                Failure::error({
                    let cause = error
                        .raw_os_error()
                        .map_or(error.to_string(), |errno| Errno::from_raw(errno).desc().into());
                    format!("Could not open {}: {cause}", path.display())
                })
            })
        };
        let create = |path: &Path| task_env::create_output(path, self.append);
        let is_read = matches!(self.input.route, Route::Client | Route::Task(_));
        Ok(Streams {
            input: is_read.then(|| open(&self.input, &io::stdin(), &|path| File::open(path))).transpose()?,
            input_route: self.input.route.clone(),
            output: open(&self.output, &io::stdout(), &create)?,
            error: open(&self.error, &io::stderr(), &create)?,
            label: self.label,
            only: [None; 2],
        })
    }
}

/// The command of one part.
pub fn command(given: &Given) -> Result<Vec<CommandRule>, Failure> {
    let Some((first, rest)) = given.operands.split_first() else {
        return Err(Failure::bare("srun: fatal: No command given to execute."));
    };
    if !given.has("multi-prog") {
        return Ok(vec![CommandRule::plain(given.operands.clone())]);
    }
    let invalid = |cause: String| {
        Failure::error(format!("Unable to use the configuration file {first}")).because(cause)
    };
    let text =
        std::fs::read_to_string(first).map_err(|error| invalid(error.to_string()))?.replace("\\\n", " ");
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| rule(line, rest).map_err(|Cause(cause)| invalid(format!("{line}: {cause}")))).collect()
}

fn rule(line: &str, more_arguments: &[String]) -> Result<CommandRule, Cause> {
    let mut words = shlex::split(line).ok_or("a quote is not closed")?;
    if words.len() < 2 {
        return Err("it needs tasks, and then a program".into());
    }
    let ranks = items(&words.remove(0)).filter(|&item| item != "*").map(range).collect::<Result<_, _>>()?;
    words.extend_from_slice(more_arguments);
    Ok(CommandRule { ranks, words, is_pattern: true })
}
