//! `sdiag`.

use crate::cli::{self, Command, Daemon, Opt, Outcome, no_effect, works};
use crate::json;
use crate::listing::Text;
use crate::spelling::date;
use muster_model::{Diagnostics, Timings};
use muster_wire::{Reply, Request};

pub static COMMAND: Command = Command {
    name: "sdiag",
    summary: "Show how busy the controller is.",
    operands: "",
    options: &[OPTIONS, cli::QUERY, cli::CLUSTER, cli::HELP, cli::ABOUT],
    words: &[],
    main,
};

const NO_CALLS: &str = "calls are not counted by type or by user";

const OPTIONS: &[Opt] = &[
    works("-a --all", "Every figure is always shown."),
    no_effect("--no-trunc", "nothing is cut short"),
    works("-r --reset", "Start the counts again. For administrators."),
    no_effect("-i --sort-by-id", NO_CALLS),
    no_effect("-t --sort-by-time", NO_CALLS),
    no_effect("-T --sort-by-time2", NO_CALLS),
];

fn main(args: Vec<String>) -> Outcome {
    let given = COMMAND.parse(args)?;
    given.no_operands()?;
    let (mut daemon, reset) = (Daemon::new(&given, "sdiag: error: ")?, given.has("reset"));
    let Reply::Diagnostics(counts) = daemon.call(&Request::Diagnostics { reset })? else {
        return Err(daemon.unexpected());
    };
    if json::is_asked(&given)? {
        return json::print_statistics(&counts);
    }
    if reset {
        return Text::of_line("Reset scheduling statistics").print();
    }
    report(&counts).print()
}

fn report(counts: &Diagnostics) -> Text {
    let rule = "*".repeat(55);
    let mut text = Text::of_line(&rule);
    for (words, time) in [("sdiag output at", counts.now), ("Data since", counts.since)] {
        text.line(format_args!("{words:16}{} ({})", date::banner(time), time.seconds()));
    }
    text.line(&rule);
    for (words, count) in [
        ("Jobs submitted:", counts.submitted),
        ("Jobs started:", counts.started),
        ("Jobs completed:", counts.completed),
        ("Jobs canceled:", counts.cancelled),
        ("Jobs failed:", counts.failed),
        ("Jobs pending:", counts.pending),
        ("Jobs running:", counts.running),
        ("Stale decisions:", counts.stale_decisions),
    ] {
        text.line(format_args!("{words:15} {count}"));
    }
    for (title, timings) in [("Main schedule", counts.passes), ("Store commit", counts.commits)] {
        let Timings { count, last_us, max_us, total_us } = timings;
        text.line("");
        text.line(format_args!("{title} statistics (microseconds):"));
        let mean = total_us.checked_div(count).unwrap_or(0);
        for (words, value) in [
            ("Last cycle:", last_us),
            ("Max cycle:", max_us),
            ("Total cycles:", count),
            ("Mean cycle:", mean),
        ] {
            text.raw("\t");
            text.line(format_args!("{words:13} {value}"));
        }
    }
    text
}
