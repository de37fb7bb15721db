//! `sbcast`: a step with a task on each node, whose input is the file.

use crate::cli::{self, Command, Daemon, Failure, Opt, Outcome, no_effect, refused, say, works};
use crate::salloc::held::{current_dir, look_up};
use crate::salloc::waiting::Inbox;
use crate::spelling::array;
use crate::srun::rsh::enclosing_job;
use crate::srun::start::{self, Plan};
use crate::srun::watch::{self, Manner, OnInterrupt};
use muster_model::StepRequest;
use muster_step::{CommandRule, GpuBinding, Route, Streams, Work};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

pub static COMMAND: Command = Command {
    name: "sbcast",
    summary: "Copy a file to every node of a job.",
    operands: "SOURCE DESTINATION",
    options: &[OPTIONS, cli::HELP, cli::ABOUT],
    words: &[],
    main,
};

const STREAMED: &str = "the file is streamed to each node as fast as it takes it";

const OPTIONS: &[Opt] = &[
    no_effect("-C --compress [=LIBRARY] $SBCAST_COMPRESS", STREAMED),
    no_effect("--exclude =PATHS $SBCAST_EXCLUDE", "no libraries are sent"),
    no_effect("-F --fanout --treewidth =COUNT $SBCAST_FANOUT", STREAMED),
    works("-f --force $SBCAST_FORCE", "Replace a file that is there."),
    works("-j --jobid =JOB", "The job, if not the one that it is in."),
    works("-p --preserve $SBCAST_PRESERVE", "Keep the file's time. Its mode is always kept."),
    refused("--send-libs [=yes|no] $SBCAST_SEND_LIBS", "copy each library by itself"),
    no_effect("-s --size =SIZE $SBCAST_SIZE", STREAMED),
    no_effect("-t --timeout =SECONDS $SBCAST_TIMEOUT", STREAMED),
    works("-v --verbose", "Say what was copied."),
];

fn main(args: Vec<String>) -> Outcome {
    let given = COMMAND.parse(args)?;
    let [source, destination] = &given.operands[..] else {
        return Err(Failure::error("Need two file names, the source and the destination"));
    };
    if destination.contains('%') {
        let failure = Failure::error("A pattern in the destination is not supported");
        return Err(failure.because("use $SLURM_JOB_ID and the like"));
    }
    let unreadable = |error| Failure::error(format!("Can't open `{source}`: {error}"));
    let file = File::open(source).map_err(unreadable)?;
    let about = file.metadata().map_err(unreadable)?;
    if !about.is_file() {
        return Err(unreadable(io::Error::other("it is not a regular file")));
    }
    let name = if destination.ends_with('/') { crate::salloc::base_name(source) } else { "" };
    let words = [
        "/bin/sh".into(),
        "-c".into(),
        include_str!("receive.sh").into(),
        "sbcast".into(),
        format!("{destination}{name}"),
        about.len().to_string(),
        format!("{:o}", about.mode() & 0o777),
        if given.has("preserve") { about.mtime().to_string() } else { String::new() },
        if given.has("force") { "force".into() } else { String::new() },
    ];

    let (inbox, lead) = (Inbox::new(watch::SIGNALS)?, "sbcast: error: ");
    let mut daemon = Daemon::unchecked(lead)?;
    let job = given.read("jobid", array::job)?.map_or_else(enclosing_job, Ok)?;
    let held = look_up(job.clone(), &mut daemon)?;
    let part = |job: &muster_model::Job| {
        let (name, het_offset) = ("sbcast".into(), job.het.map(|het| het.offset));
        let one_each =
            StepRequest { tasks_per_node: Some(1), cpus_per_task: Some(1), ..StepRequest::default() };
        (StepRequest { name, het_offset, overlap: true, ..one_each }, GpuBinding::All)
    };
    let parts: Vec<_> = [&held.launch.job]
        .into_iter()
        .chain(held.launch.other_parts.iter().map(|(job, _)| job))
        .map(part)
        .collect();
    let work = Work {
        commands: vec![vec![CommandRule::plain(words.into())]; parts.len()],
        environment: b"PATH=/usr/bin:/bin\0"[..].into(),
        work_dir: if destination.starts_with('/') { "/".into() } else { current_dir()? },
        umask: 0o077,
        output: Route::Nowhere,
        mpi: Some("none".into()),
        ..Work::default()
    };
    let venue = start::venue(&mut daemon)?;
    let world =
        start::start(Plan { job, parts, work, patience: None, is_quiet: true }, &venue, &mut daemon, &inbox)?;
    let errors = || io::stderr().as_fd().try_clone_to_owned().map(File::from).map_err(Failure::error);
    let (output, error) = (errors()?, errors()?);
    let streams = Streams {
        input: Some(file),
        input_route: Route::Client,
        output,
        error,
        label: false,
        only: [None; 2],
    };
    let manner = Manner { on_interrupt: OnInterrupt::Terminate, is_silent: true, ..Manner::default() };
    let status = watch::watch(venue, &world, streams, &manner, &inbox)?.status() as u8;
    if status == 0 && given.has("verbose") {
        say(format_args!("copied {} bytes to {}", about.len(), held.nodes()));
    }
    Err(Failure::Exit(status))
}
