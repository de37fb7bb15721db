//! `scontrol`.

mod act;
mod record;
pub mod reservation;
mod show;
mod show_cluster;
mod show_job;
mod show_node;
mod update;
mod update_keys;

use crate::cli::{self, Command, Daemon, Failure, Given, Opt, Outcome, find_word, no_effect, refused, works};
use crate::json;
use crate::listing::Text;
use crate::sbatch::split_words;
use muster_model::{JobAction, RefusalCode};
use muster_wire::Request;
use std::io::IsTerminal;

pub static COMMAND: Command = Command {
    name: "scontrol",
    summary: "Show and change jobs, nodes, partitions and reservations. With no command, it reads commands from its input.",
    operands: "[COMMAND [ARGUMENT]...]",
    options: &[OPTIONS, cli::QUERY, cli::CLUSTER, cli::FEDERATION, cli::HELP, cli::ABOUT],
    words: &[
        ("Commands", VERBS),
        ("What show shows", show::ENTITIES),
        ("Keys of update JobId=IDS", update_keys::JOB),
        ("Keys of update NodeName=NODES", update_keys::NODE),
        ("Keys of update PartitionName=NAME", update_keys::PARTITION),
        ("Keys of a reservation", reservation::KEYS),
    ],
    main,
};

const OPTIONS: &[Opt] = &[
    works("-a --all $SCONTROL_ALL", "No partition is hidden, so all are always shown."),
    works("-d --details", "Also show each node's share of a job, and a node's resources in use."),
    no_effect("-F --future $SCONTROL_FUTURE", "no node is in the state FUTURE"),
    works("--hide", "No partition is hidden, so all are always shown."),
    works("-o --oneliner", "One line for each record."),
    works("-Q --quiet", "Do not say that a list is empty."),
    refused("-u --uid =USER", "a request is made as whoever runs the command"),
];

/// A word that is cut short means the first that begins so.
const VERBS: &[Opt] = &[
    works("show", "`show WHAT [NAME]`."),
    works(
        "update",
        "`update JobId=IDS|NodeName=NODES|PartitionName=NAME|ReservationName=NAME KEY=VALUE...`.",
    ),
    works("hold", "Keep these jobs, or those of `JobName=NAME`, from starting."),
    works("uhold", "Hold jobs so that their owner can release them."),
    works("release", "Let held jobs start."),
    works("requeue", "Stop jobs and queue them again."),
    works("requeuehold", "Stop jobs and queue them again, held."),
    works("suspend", "Stop the processes of running jobs, and let other jobs have their CPUs."),
    works("resume", "Let suspended jobs go on, as soon as their CPUs are free."),
    works("ping", "Say whether the controller answers."),
    works("reconfigure", "Read `muster.toml` again."),
    works("write", "`write batch_script JOB [FILE|-]`."),
    works("wait_job", "Wait until a job has started."),
    works("completing", "List the jobs that are ending."),
    works("version", "Show the version."),
    works("help", "Show this help."),
    works("quit exit", "Stop reading commands."),
    works("create", "`create reservation KEY=VALUE...`. Nodes and partitions come from `muster.toml`."),
    works("delete", "`delete ReservationName=NAME`."),
    refused("top", "the priority plugin orders the queue; see update Nice"),
    refused("notify", "Muster does not write messages into a job's output"),
    refused("listpids listjobs liststeps pidinfo", "the ids of processes are not gathered"),
    refused("reboot cancel_reboot power", "Muster does not reboot nodes or switch them off"),
    refused("shutdown takeover abort", "the daemons are started and stopped by the system"),
    refused("setdebug setdebugflags schedloglevel", "logging is set when a daemon starts"),
    refused("token", "there is no REST daemon"),
    refused("cluster errnumstr fsdampeningfactor getaddrs", "Muster has nothing like it"),
];

/// What every command works with.
pub struct Session {
    given: Given,
    daemon: Daemon,
    json: bool,
}

fn main(args: Vec<String>) -> Outcome {
    let mut given = COMMAND.parse(args)?;
    let words = std::mem::take(&mut given.operands);
    let mut session = Session { daemon: Daemon::new(&given, "")?, json: json::is_asked(&given)?, given };
    if words.is_empty() { converse("scontrol: ", |words| session.run(words)) } else { session.run(&words) }
}

/// Runs each line of the input as a command.
pub fn converse(prompt: &str, mut run: impl FnMut(&[String]) -> Outcome) -> Outcome {
    let mut code = 0;
    loop {
        if std::io::stdin().is_terminal() {
            crate::listing::print(prompt.as_bytes())?;
        }
        let mut line = String::new();
        if std::io::stdin().read_line(&mut line).map_err(Failure::error)? == 0 {
            return Err(Failure::Exit(code));
        }
        match split_words(&line).map_err(|cause| Failure::error(cause.0)).and_then(|words| run(&words)) {
            Ok(()) => {}
            Err(Failure::Exit(0)) => return Err(Failure::Exit(code)),
            Err(failure) => code = failure.report(),
        }
    }
}

impl Session {
    fn run(&mut self, words: &[String]) -> Outcome {
        let Some((word, rest)) = words.split_first() else { return Ok(()) };
        let verb =
            find_word(VERBS, word).ok_or_else(|| Failure::bare(format_args!("invalid keyword: {word}")))?;
        verb.screen(word)?;
        if self.json && !matches!(verb.name(), "show" | "ping") {
            return Err(Failure::error("--json goes only with show and ping"));
        }
        self.daemon.lead = "scontrol: error: ";
        let mut text = Text::default();
        match verb.name() {
            "show" => self.show(rest),
            "update" => self.update(rest),
            "create" => self.create(rest),
            "delete" => self.delete(rest),
            "hold" => self.act_on(verb, rest, JobAction::Hold { as_user: false }),
            "uhold" => self.act_on(verb, rest, JobAction::Hold { as_user: true }),
            "release" => self.act_on(verb, rest, JobAction::Release),
            "requeue" => self.act_on(verb, rest, JobAction::Requeue { hold: false }),
            "requeuehold" => self.act_on(verb, rest, JobAction::Requeue { hold: true }),
            "suspend" => self.act_on(verb, rest, JobAction::Suspend),
            "resume" => self.act_on(verb, rest, JobAction::Resume),
            "ping" => self.ping(),
            "reconfigure" => self.daemon.call(&Request::Reconfigure).map(drop),
            "write" => self.write_script(rest),
            "wait_job" => self.wait_for_start(rest),
            "completing" => self.completing(),
            "version" => {
                cli::version(&mut text);
                text.print()
            }
            "help" => {
                COMMAND.help(&mut text);
                text.print()
            }
            "quit" => Err(Failure::Exit(0)),
            other => Err(Failure::bare(format_args!("invalid keyword: {other}"))),
        }
    }

    fn ping(&mut self) -> Outcome {
        let cluster = self.daemon.cluster(false);
        if cluster.as_ref().is_err_and(|failure| failure.is(RefusalCode::Unavailable)) && !self.json {
            Text::of_line("Slurmctld(primary) at unknown is DOWN").print()?;
        }
        match self.json {
            true => json::print_config(&cluster?),
            false => Text::of_line(format_args!("Slurmctld(primary) at {} is UP", cluster?.controller_host))
                .print(),
        }
    }
}

fn too_few(verb: &str) -> Failure {
    Failure::bare(format_args!("too few arguments for keyword:{verb}"))
}
