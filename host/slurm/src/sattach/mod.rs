//! `sattach`.

use crate::cli::{self, Command, Daemon, Failure, Opt, Outcome, no_effect, works};
use crate::listing::Text;
use crate::salloc::waiting::Inbox;
use crate::spelling::{array, joined, number};
use crate::srun::start;
use crate::srun::watch::{self, Manner, OnInterrupt};
use muster_model::{Step, StepOrder};
use muster_step::{Route, Streams};
use muster_wire::{Reply, Request};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;

pub static COMMAND: Command = Command {
    name: "sattach",
    summary: "Share the input and output of a running step. Ctrl-C leaves it running.",
    operands: "JOB.STEP",
    options: &[OPTIONS, cli::HELP, cli::ABOUT],
    words: &[],
    main,
};

const OPTIONS: &[Opt] = &[
    works("--error-filter =TASK", "Show only this task's standard error."),
    works("--input-filter =TASK", "Send input only to this task's node."),
    works("-l --label", "Put the task's number before each line."),
    works("--layout", "Show which tasks are on which node, and do not attach."),
    works("--output-filter =TASK", "Show only this task's standard output."),
    works("--pty", "Pass every key to a step that has a terminal."),
    works("-Q --quiet", "Do not say how the tasks end."),
    no_effect("-v --verbose", "there is nothing more to say"),
];

fn main(args: Vec<String>) -> Outcome {
    let given = COMMAND.parse(args)?;
    let named =
        given.operands.first().filter(|_| given.operands.len() == 1).and_then(|text| array::step(text).ok());
    let Some((job, number_of_step)) = named.and_then(|(job, step)| Some((job, number::<u32>(step?).ok()?)))
    else {
        return Err(
            Failure::error("Failed to parse the step's id").because("give one JOB.STEP, such as 1234.0")
        );
    };
    let own = |file: &dyn AsFd| file.as_fd().try_clone_to_owned().map(File::from).map_err(Failure::error);
    let streams = Streams {
        input: Some(own(&io::stdin())?),
        input_route: given.read("input-filter", number)?.map_or(Route::Client, Route::Task),
        output: own(&io::stdout())?,
        error: own(&io::stderr())?,
        label: given.has("label"),
        only: [given.read("output-filter", number)?, given.read("error-filter", number)?],
    };
    let inbox = Inbox::new(watch::SIGNALS)?;
    let mut daemon = Daemon::unchecked("sattach: error: Could not get job step info: ")?;
    let venue = start::venue(&mut daemon)?;
    // Signal 0 reaches no process, and gives the step.
    let order = match given.has("layout") {
        true => StepOrder::Signal(0),
        false => StepOrder::Attach(muster_step::pack(&venue.ticket).map_err(Failure::error)?),
    };
    let Reply::Step(step) = daemon.call(&Request::OrderStep(job, number_of_step, order))? else {
        return Err(daemon.unexpected());
    };
    if given.has("layout") {
        return layout(&step);
    }
    inbox.follow(&mut daemon, Request::FollowStep(vec![step.id]));
    let (is_terminal, is_silent) = (given.has("pty"), given.has("quiet"));
    let manner = Manner { on_interrupt: OnInterrupt::Leave, is_terminal, is_silent, ..Manner::default() };
    Err(Failure::Exit(watch::watch(venue, &[*step], streams, &manner, &inbox)?.status() as u8))
}

fn layout(step: &Step) -> Outcome {
    let mut text = Text::default();
    text.line("Job step layout:");
    text.line(format_args!("    {} tasks, {} nodes", step.tasks(), step.nodes.len()));
    for (at, share) in step.nodes.iter().enumerate() {
        let (node, count) = (&share.node, share.ranks.len());
        text.line(format_args!("    Node {at} ({node}), {count} task(s): {}", joined(&share.ranks, " ")));
    }
    text.print()
}
