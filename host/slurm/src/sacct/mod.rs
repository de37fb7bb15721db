//! `sacct`.

pub mod fields;
mod selection;

pub use fields::FIELDS;

use crate::cli::{self, Command, Daemon, Failure, Given, Opt, Outcome, no_effect, refused, works};
use crate::job_row::{self, Context, JobRow};
use crate::json;
use crate::listing::{self, Layout, Listing, Order, Style, Text};
use muster_model::{HistoryFilter, RefusalCode};
use muster_wire::Request;
use selection::Selection;

use std::rc::Rc;

pub static COMMAND: Command = Command {
    name: "sacct",
    summary: "Show what jobs, finished or not, were given and used.",
    operands: "",
    options: &[OPTIONS, TABLE_OPTIONS, cli::QUERY, cli::CLUSTER, cli::FEDERATION, cli::HELP, cli::ABOUT],
    words: &[],
    main,
};

const OPTIONS: &[Opt] = &[
    works("-A --accounts =NAMES", "Only jobs of these accounts."),
    works("-L --allclusters", "As `--clusters=all`."),
    works("-X --allocations", "Leave out the rows of scripts and steps."),
    works("-a --allusers", "Everyone's jobs, and not only your own."),
    works("--array", "One row for each task of an array, up to 1,000,000 in a record."),
    refused("-x --associations =IDS", "associations have no numbers; see --accounts and --user"),
    works(
        "-B --batch-script",
        "Print the script of each job that `--jobs` names, while the controller keeps it.",
    ),
    works("-b --brief", "Show the id, the state and the exit code."),
    no_effect("-c --completion", "there is one store of finished jobs"),
    works("-C --constraints =FEATURES", "Only jobs that asked for all these features."),
    works("-D --duplicates", "Also the earlier attempts of requeued jobs."),
    works("-E --endtime =TIME", "The end of the window of time."),
    refused("--env-vars", "environments are never handed out"),
    works("--expand-patterns", "File names are always shown with their patterns expanded."),
    refused("-f --file =FILE", "accounting is not read from files"),
    refused("-F --flags =FLAGS", "how a job was started is not recorded"),
    works("-g --gid --group =GROUPS", "Only jobs of these groups."),
    works("-j --jobs =IDS", "Only these jobs, or with `JOB.STEP` these steps, whoever owns them."),
    works("-l --long", "Show many fields."),
    works("--name =NAMES", "Only jobs of these names."),
    works("-I --ncpus =MIN[-MAX]", "Only jobs with this many CPUs."),
    works("-i --nnodes =MIN[-MAX]", "Only jobs with this many nodes."),
    works("-N --nodelist =NODES", "Only jobs on any of these nodes."),
    works("-r --partition =NAMES", "Only jobs in these partitions."),
    works("-q --qos =NAMES", "Only jobs with these QOS."),
    works("-R --reason =REASONS", "Only jobs with these reasons."),
    works(
        "-S --starttime =TIME",
        "The start of the window of time. Midnight, unless jobs or states are named.",
    ),
    works("-s --state =STATES", "Only jobs that were in these states within the window."),
    works("-K --timelimit-max =TIME", "With `--timelimit-min`, the longest time limit."),
    works("-k --timelimit-min =TIME", "Only jobs with this time limit."),
    works("-T --truncate", "Cut start and end times to the window."),
    works("-u --user --uid =USERS", "Only these users' jobs."),
    no_effect("--use-local-uid", "a job keeps the uid that it ran as"),
    works("-W --wckeys =KEYS", "Only jobs with these keys."),
    no_effect("--whole-hetjob [=yes|no]", "a bare id means the whole job, and ID+N one part"),
];

/// Shared with `sstat`.
pub const TABLE_OPTIONS: &[Opt] = &[
    works("--delimiter =TEXT", "What `--parsable` puts between fields."),
    works("-o --format --fields =FIELDS", "The columns, as `NAME[%[-]WIDTH],...`."),
    works("-e --helpformat", "List the fields."),
    works("--noconvert", "Show amounts in the unit that they are kept in."),
    works("-n --noheader", "Leave out the header."),
    works("-p --parsable", "End each field with `|`."),
    works("-P --parsable2", "Put `|` between fields."),
    works("--units =K|M|G|T|P", "Show amounts in this unit."),
];

const MAX_EXPANDED_TASKS: u32 = 1_000_000;
const DEFAULT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const LONG: &str = "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,\
    MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,\
    NTasks,AllocCPUS,Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,\
    ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,\
    MaxDiskWriteTask,AveDiskWrite,ReqTRES,AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,\
    TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,\
    TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot";

/// Every option that names columns adds to them. With none, `variable` does, or else `default`.
pub fn layout(given: &Given, variable: &str, default: &str) -> Result<Layout<JobRow>, Failure> {
    let lists = given.entries.iter().filter_map(|entry| match entry.name {
        "format" => Some(&*entry.value),
        "brief" => Some("JobID,State,ExitCode"),
        "long" => Some(LONG),
        _ => None,
    });
    let mut format = lists.collect::<Vec<_>>().join(",");
    if format.is_empty() {
        format =
            std::env::var(variable).ok().filter(|list| !list.is_empty()).unwrap_or_else(|| default.into());
    }
    Layout::table(&format, FIELDS, Style::of(given))
}

/// Accounting has nothing to say of a job that it does not know.
pub fn each_record(
    daemon: &mut Daemon,
    filter: HistoryFilter,
    context: &Rc<Context>,
    take: impl FnMut(JobRow),
) -> Outcome {
    match daemon.each_job(&Request::History(filter), context, take) {
        Err(failure) if failure.is(RefusalCode::InvalidJobId) => Ok(()),
        outcome => outcome,
    }
}

fn main(args: Vec<String>) -> Outcome {
    let given = COMMAND.parse(args)?;
    given.no_operands()?;
    if given.has("helpformat") {
        return listing::print_fields(FIELDS);
    }
    let layout = layout(&given, "SACCT_FORMAT", DEFAULT)?;
    let selection = Selection::read(&given)?;
    let mut daemon = Daemon::new(&given, "sacct: error: ")?;
    if given.has("batch-script") {
        return print_scripts(&mut daemon, &selection);
    }
    let as_json = json::is_asked(&given)?;
    let context = daemon.context(as_json || layout.shows(&["Cluster"]), job_row::chosen_units(&given)?)?;
    let order = Order::parse("JobID,Restarts", FIELDS).map_err(|cause| Failure::error(cause.0))?;
    let (mut listing, mut rows) = (Listing::new(&layout, &order), Vec::new());
    let (by_task, with_steps) = (given.has("array"), !given.has("allocations"));
    each_record(&mut daemon, selection.filter.clone(), &context, |row| match selection.narrow(row) {
        None => {}
        Some(row) if as_json => rows.push(row),
        Some(row) if by_task && (2..=MAX_EXPANDED_TASKS).contains(&row.task_count()) => {
            listing.add_each_task(row);
        }
        Some(row) => {
            if selection.named.includes(&row) {
                listing.add(&row);
            }
            if with_steps {
                selection.steps(&row).for_each(|step| listing.add(&step));
            }
        }
    })?;
    if as_json {
        rows.sort_by_key(|row| (row.id_rank(), row.job.attempt));
        let steps = rows.iter().filter(|_| with_steps).flat_map(|row| selection.steps(row));
        return json::print_history(&rows, steps);
    }
    let mut text = Text::default();
    if !given.has("noheader") {
        layout.write_header(&mut text);
    }
    listing.print(&mut text)
}

fn print_scripts(daemon: &mut Daemon, selection: &Selection) -> Outcome {
    if selection.filter.jobs.jobs.is_empty() {
        return Err(Failure::error("--batch-script needs --jobs"));
    }
    selection.filter.jobs.jobs.iter().try_for_each(|job| {
        let script = daemon.script(job.clone())?;
        listing::print(format!("Batch Script for {}\n{}\n", job.id, "-".repeat(80)).as_bytes())?;
        listing::print(&script)
    })
}
