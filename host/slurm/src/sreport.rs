//! `sreport`, summed from the history of jobs when it is asked for.

use crate::cli::{self, Command, Daemon, Failure, Given, Opt, Outcome, find_word, no_effect, refused, works};
use crate::job_row::JobRow;
use crate::listing::{self, Field, Layout, Style, Text, column, fixed};
use crate::sacctmgr;
use crate::spelling::date::{self, Tense};
use crate::spelling::size::Units;
use crate::spelling::{Cause, choice, items, number, tres};
use muster_model::accounts::{Accounts, ROOT, Resource};
use muster_model::{ClusterView, HistoryFilter, Timestamp};
use std::collections::BTreeMap;

pub static COMMAND: Command = Command {
    name: "sreport",
    summary: "Sum what accounts and users have used.",
    operands: "cluster|user REPORT [KEY=VALUE]...",
    options: &[OPTIONS, listing::TABLE_OPTIONS, cli::CLUSTER, cli::FEDERATION, cli::HELP, cli::ABOUT],
    words: &[("Reports", REPORTS), ("Keys", KEYS)],
    main,
};

const OPTIONS: &[Opt] = &[
    works("-a --all_clusters", "As `--clusters=all`."),
    works(
        "-t --time =UNIT",
        "`Seconds`, `Minutes`, `Hours` or `Percent`, or `SecPer`, `MinPer` or `HourPer` for both.",
    ),
    works("-T --tres =NAMES $SREPORT_TRES", "The resources, such as `cpu,gres/gpu`."),
    no_effect("-v --verbose", "there is nothing more to say"),
];

const REPORTS: &[Opt] = &[
    works("AccountUtilizationByUser", "Each account, with those beneath it, and each of its users."),
    works("UserUtilizationByAccount", "Each user in each account, the largest first."),
    works("Utilization", "The whole cluster. Time that a node was down counts as idle."),
    works("TopUsage", "`user TopUsage`: the users who used most."),
    refused(
        "AccountUtilizationByQOS SizesByAccount SizesByWckey UserUtilizationByWckey WCKeyUtilizationByUser",
        "see sacct",
    ),
];

const KEYS: &[Opt] = &[
    works("Start", "By default, the start of yesterday."),
    works("End", "By default, the start of today, or now if `Start` is later than that."),
    works("Accounts", "Only these, with those beneath them."),
    works("Users", "Only these."),
    works("Format", "The columns, as `NAME[%[-]WIDTH],...`."),
    works("Tree", "Indent accounts."),
    works("TopCount", "How many users `TopUsage` shows. The default is 10."),
    works("Group", "`TopUsage` sums each user over their accounts."),
];

/// The seconds in each, and whether a percentage is shown.
const UNITS: &[(&str, (Option<u32>, bool))] = &[
    ("Seconds", (Some(1), false)),
    ("Minutes", (Some(60), false)),
    ("Hours", (Some(3600), false)),
    ("Percent", (None, true)),
    ("SecPer", (Some(1), true)),
    ("MinPer", (Some(60), true)),
    ("HourPer", (Some(3600), true)),
];

pub struct Row {
    cluster: String,
    account: String,
    user: String,
    resource: Resource,
    /// In resource-seconds.
    used: f64,
    capacity: f64,
    unit: (Option<u32>, bool),
}

impl Row {
    fn amount(&self, seconds: f64, text: &mut Text) {
        let percent = if self.capacity > 0.0 { 100.0 * seconds / self.capacity } else { 0.0 };
        match self.unit {
            (None, _) => text.put(format_args!("{percent:.2}%")),
            (Some(each), false) => text.put(format_args!("{:.0}", seconds / f64::from(each))),
            (Some(each), true) => text.put(format_args!("{:.0}({percent:.2}%)", seconds / f64::from(each))),
        }
    }
}

pub static FIELDS: &[Field<Row>] = &[
    column("Accounts Account", "Account", 15, |r: &Row, t| t.str(&r.account)),
    column("Allocated", "Allocated", 20, |r: &Row, t| r.amount(r.used, t)),
    column("Cluster", "Cluster", 9, |r: &Row, t| t.str(&r.cluster)),
    Field { width: 8, ..fixed(' ', "Energy", "Energy", "0") },
    column("Idle", "Idle", 20, |r: &Row, t| r.amount((r.capacity - r.used).max(0.0), t)),
    column("Login", "Login", 9, |r: &Row, t| t.str(&r.user)),
    Field { width: 15, ..fixed(' ', "Proper", "Proper Name", "") },
    column("Reported", "Reported", 20, |r: &Row, t| r.amount(r.capacity, t)),
    column("TresName", "TRES Name", 14, |r: &Row, t| t.put(&r.resource)),
    column("Used", "Used", 20, |r: &Row, t| r.amount(r.used, t)),
];

/// By account and user, with a sum for each resource.
type Sums = BTreeMap<(String, String), Vec<f64>>;

fn held(row: &JobRow, resource: &Resource) -> u64 {
    match resource {
        Resource::Cpu => row.size().cpus.into(),
        Resource::Memory => row.size().memory_mib,
        Resource::Node => row.size().nodes.into(),
        Resource::Billing => row.billing(),
        Resource::Gres { name, model } => {
            let all = row.shares().iter().flat_map(|share| &share.gres);
            all.filter(|gres| gres.name == *name && (model.is_none() || gres.model == *model))
                .map(|gres| gres.count)
                .sum()
        }
        Resource::License(name) => {
            row.request().licenses().iter().filter(|held| held.name == *name).map(|held| held.count).sum()
        }
    }
}

fn capacity(cluster: &ClusterView, resource: &Resource) -> u64 {
    let hardware = cluster.nodes.iter().map(|node| &node.hardware);
    match resource {
        Resource::Cpu | Resource::Billing => hardware.map(|each| u64::from(each.cpus)).sum(),
        Resource::Memory => hardware.map(|each| each.memory_mib).sum(),
        Resource::Node => cluster.nodes.len() as u64,
        Resource::Gres { name, model } => {
            let all = hardware.flat_map(|each| &each.gres);
            all.filter(|gres| gres.name == *name && (model.is_none() || gres.model == *model))
                .map(|gres| gres.count)
                .sum()
        }
        Resource::License(name) => {
            cluster.licenses.iter().filter(|each| each.name == *name).map(|each| each.total).sum()
        }
    }
}

/// The seconds that a job ran within the window. Its suspensions are spread evenly over its run.
fn seconds_within(row: &JobRow, (since, until): (Timestamp, Timestamp)) -> f64 {
    let Some(start) = row.job.start.filter(|_| row.has_started()) else { return 0.0 };
    let end = row.job.end.unwrap_or(row.now);
    let within = end.min(until).0.saturating_sub(start.max(since).0) as f64;
    within / 1000.0 * row.job.elapsed_ms(row.now) as f64 / end.0.saturating_sub(start.0).max(1) as f64
}

fn add(sums: &mut Sums, account: &str, user: &str, more: &[f64]) {
    let sums = sums.entry((account.into(), user.into())).or_insert_with(|| vec![0.0; more.len()]);
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

/// An account and those above it. One that has been deleted lies beneath the root.
fn lineage<'a>(accounts: &'a Accounts, account: &'a str) -> Vec<&'a str> {
    let known: Vec<&str> = accounts.lineage(account).map(|(name, _)| name.as_str()).collect();
    if known.is_empty() { vec![account, ROOT] } else { known }
}

fn by_account(sums: &Sums, accounts: &Accounts, indented: bool) -> Vec<((String, String), Vec<f64>)> {
    let mut all = sums.clone();
    for ((account, _), used) in sums {
        lineage(accounts, account).into_iter().for_each(|above| add(&mut all, above, "", used));
    }
    let path =
        |account: &str| lineage(accounts, account).into_iter().rev().map(String::from).collect::<Vec<_>>();
    let mut rows: Vec<_> = all.into_iter().collect();
    rows.sort_by_cached_key(|((account, user), _)| (path(account), user.clone()));
    for ((account, user), _) in rows.iter_mut().filter(|_| indented) {
        account.insert_str(0, &" ".repeat(path(account).len() - usize::from(user.is_empty())));
    }
    rows
}

fn by_user(sums: &Sums) -> Sums {
    let mut accounts = BTreeMap::<&str, Vec<&str>>::new();
    sums.keys().for_each(|(account, user)| accounts.entry(user).or_default().push(account));
    let mut grouped = Sums::new();
    sums.iter()
        .for_each(|((_, user), used)| add(&mut grouped, &accounts[user.as_str()].join(", "), user, used));
    grouped
}

fn read_words(given: &Given) -> Result<(&'static str, BTreeMap<&'static str, &str>), Failure> {
    let [kind, report, words @ ..] = &given.operands[..] else {
        return Err(Failure::error("Name a report, as in: sreport cluster AccountUtilizationByUser"));
    };
    let unknown = |word| Failure::error(format!("Not a valid report or key: {word}")).because("see --help");
    let found = find_word(REPORTS, report).ok_or_else(|| unknown(report))?;
    found.screen(report)?;
    if !(if found.name() == "TopUsage" { "user" } else { "cluster" }).starts_with(&kind.to_ascii_lowercase())
    {
        return Err(unknown(kind));
    }
    let mut keys = BTreeMap::new();
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        keys.insert(find_word(KEYS, key).ok_or_else(|| unknown(word))?.name(), value);
    }
    Ok((found.name(), keys))
}

fn window(keys: &BTreeMap<&str, &str>) -> Result<(Timestamp, Timestamp), Cause> {
    let (today, given) = (date::parse("today", Tense::Past)?, |key| {
        keys.get(key).map(|text| date::parse(text, Tense::Past)).transpose()
    });
    let start = given("Start")?.unwrap_or(today.minus_seconds(86_400));
    let end = given("End")?.unwrap_or(if start < today { today } else { date::now() });
    if start <= end { Ok((start, end)) } else { Err("the end is before the start".into()) }
}

fn main(args: Vec<String>) -> Outcome {
    let given = COMMAND.parse(args)?;
    let (report, keys) = read_words(&given)?;
    let (since, until) =
        window(&keys).map_err(|cause| Failure::error("Invalid time specification").because(cause.0))?;
    let names_unit = |text: &str| {
        UNITS.iter().find(|(name, _)| name.to_ascii_lowercase().starts_with(&text.to_ascii_lowercase()))
    };
    let unit = given
        .read("time", |text| choice(names_unit(text).map_or(text, |unit| unit.0), UNITS))?
        .unwrap_or(UNITS[1].1);
    let resources: Vec<Resource> =
        given.read("tres", |list| items(list).map(tres::resource).collect())?.unwrap_or(vec![Resource::Cpu]);
    let count = keys
        .get("TopCount")
        .map_or(Ok(10), |text| number(text))
        .map_err(|cause| Failure::error("Invalid TopCount").because(cause.0))?;

    let mut daemon = Daemon::new(&given, "sreport: error: ")?;
    let (cluster, accounts, context) =
        (daemon.cluster(true)?, sacctmgr::fetch(&mut daemon)?, daemon.context(false, Units::Fitting)?);
    let is_among = |key, names: &[&str]| {
        keys.get(key).is_none_or(|list| {
            items(list).any(|item| names.iter().any(|name| name.eq_ignore_ascii_case(item)))
        })
    };
    let filter = HistoryFilter {
        since: Some(since),
        until: Some(until),
        every_attempt: true,
        ..HistoryFilter::default()
    };
    let mut sums = Sums::new();
    crate::sacct::each_record(&mut daemon, filter, &context, |row| {
        let (account, user) = (row.request().account.as_deref().unwrap_or(ROOT), &row.spec.owner.name);
        let seconds = seconds_within(&row, (since, until));
        if seconds > 0.0 && is_among("Users", &[user]) && is_among("Accounts", &lineage(&accounts, account)) {
            add(
                &mut sums,
                account,
                user,
                &resources.iter().map(|resource| seconds * held(&row, resource) as f64).collect::<Vec<_>>(),
            );
        }
    })?;

    let largest_first = |sums: Sums, most: usize| {
        let mut rows: Vec<_> = sums.into_iter().collect();
        rows.sort_by(|a, b| b.1.partial_cmp(&a.1).unwrap_or(std::cmp::Ordering::Equal));
        rows.truncate(most);
        rows
    };
    let (title, columns, lines) = match report {
        "AccountUtilizationByUser" => {
            let mut lines = by_account(&sums, &accounts, keys.contains_key("Tree"));
            lines.retain(|((account, _), _)| is_among("Accounts", &lineage(&accounts, account.trim())));
            let account = if keys.contains_key("Tree") { "Account%-20" } else { "Account" };
            ("Cluster/Account/User Utilization".into(), format!("Cluster,{account},Login,Proper"), lines)
        }
        "UserUtilizationByAccount" => (
            "Cluster/User/Account Utilization".into(),
            "Cluster,Login,Proper,Account".into(),
            largest_first(sums, usize::MAX),
        ),
        "Utilization" => {
            let total =
                (0..resources.len()).map(|at| sums.values().fold(0.0, |sum, used| sum + used[at])).collect();
            ("Cluster Utilization".into(), "Cluster".into(), vec![(Default::default(), total)])
        }
        _ => {
            let sums = if keys.contains_key("Group") { by_user(&sums) } else { sums };
            (
                format!("Top {count} Users"),
                "Cluster,Login,Proper,Account".to_owned(),
                largest_first(sums, count),
            )
        }
    };
    let amounts = match (report, given.has("tres")) {
        ("Utilization", false) => "Allocated,Idle,Reported",
        ("Utilization", true) => "TresName,Allocated,Idle,Reported",
        (_, false) => "Used,Energy",
        (_, true) => "TresName,Used",
    };
    let format = keys.get("Format").map_or(format!("{columns},{amounts}"), |&format| format.into());
    let seconds = until.min(cluster.now).0.saturating_sub(since.0) as f64 / 1000.0;
    let mut rows = Vec::new();
    for ((account, user), used) in lines {
        rows.extend(resources.iter().zip(used).map(|(resource, used)| Row {
            cluster: cluster.name.clone(),
            account: account.clone(),
            user: user.clone(),
            resource: resource.clone(),
            used,
            capacity: seconds * capacity(&cluster, resource) as f64,
            unit,
        }));
    }
    let mut text = Text::default();
    if !given.has("noheader") {
        let (rule, name) =
            ("-".repeat(80), UNITS.iter().find(|(_, known)| known.0 == unit.0).map_or("", |unit| unit.0));
        text.line(&rule);
        text.line(format_args!(
            "{title} {} - {} ({} secs)",
            date::standard(since),
            date::standard(until.minus_seconds(1)),
            until.seconds() - since.seconds()
        ));
        text.line(format_args!(
            "Usage reported in {} {name}",
            if given.has("tres") { "TRES" } else { "CPU" }
        ));
        text.line(&rule);
    }
    Layout::table(&format, FIELDS, Style::of(&given))?.print(&given, text, &rows)
}
