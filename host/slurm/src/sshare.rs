//! `sshare`.

use crate::cli::{self, Command, Daemon, Opt, Outcome, no_effect, refused, users, works};
use crate::listing::{self, Field, Layout, Style, Text, column};
use crate::spelling::or;
use muster_model::ShareRow;
use muster_model::accounts::Shares;
use muster_wire::{Reply, Request};

pub static COMMAND: Command = Command {
    name: "sshare",
    summary: "Show the shares and usage of accounts and users.",
    operands: "",
    options: &[OPTIONS, listing::TABLE_OPTIONS, cli::CLUSTER, cli::LONG_HELP, cli::ABOUT],
    words: &[],
    main,
};

const OPTIONS: &[Opt] = &[
    works("-A --accounts =NAMES", "Only these accounts."),
    works("-a --all", "Every user, and not only yourself."),
    works("-o --format =FIELDS", "The columns, as `NAME[%[-]WIDTH],...`."),
    works("-e --helpformat", "List the fields."),
    refused("--json --yaml [=VERSION]", "see --parsable2"),
    works("-l --long", "Show more columns."),
    no_effect("-m --partition", "a user has one share in an account, whatever the partition"),
    works("-u --users =NAMES", "These users."),
    works("-U --Users", "Leave out the rows of accounts."),
    no_effect("-v --verbose", "there is nothing more to say"),
];

pub struct Row {
    share: ShareRow,
    depth: usize,
    /// Its part of its siblings' shares, of their usage, and of all usage.
    of_shares: f64,
    of_usage: f64,
    of_all_usage: Option<f64>,
}

fn fraction(value: Option<f64>, text: &mut Text) {
    text.put(or(value.map(|value| format!("{value:.6}")), ""));
}

pub static FIELDS: &[Field<Row>] = &[
    column("Account", "Account", -20, |r: &Row, t| {
        t.put(format_args!("{:1$}{2}", "", r.depth, r.share.account))
    }),
    column("EffectvUsage", "EffectvUsage", 13, |r: &Row, t| fraction(Some(r.of_usage), t)),
    column("FairShare", "FairShare", 10, |r: &Row, t| fraction(r.share.factor, t)),
    column("LevelFS", "LevelFS", 10, |r: &Row, t| {
        fraction(r.share.level.filter(|_| r.share.shares != Shares::Parent), t)
    }),
    column("NormShares", "NormShares", 11, |r: &Row, t| fraction(Some(r.of_shares), t)),
    column("NormUsage", "NormUsage", 11, |r: &Row, t| fraction(r.of_all_usage, t)),
    column("RawShares", "RawShares", 10, |r: &Row, t| {
        t.put(or(r.share.parent.map(|_| or(r.share.shares.own(), "parent")), ""))
    }),
    column("RawUsage", "RawUsage", 11, |r: &Row, t| t.number(r.share.usage as u64)),
    column("User", "User", 10, |r: &Row, t| t.put(or(r.share.user.as_ref(), ""))),
];

fn rows(shares: Vec<ShareRow>) -> Vec<Row> {
    let part = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 0.0 };
    // An account with no shares of its own leaves its children to compete with its siblings.
    let head = |share: &ShareRow| {
        let mut above = std::iter::successors(share.parent, |&at| shares[at].parent);
        above.find(|&at| shares[at].shares != Shares::Parent || shares[at].parent.is_none())
    };
    let mut totals = vec![0.0; shares.len()];
    shares
        .iter()
        .filter_map(|share| head(share).zip(share.shares.own()))
        .for_each(|(at, own)| totals[at] += f64::from(own));
    let mut rows: Vec<Row> = Vec::new();
    for share in &shares {
        let of_shares =
            |at: usize| share.shares.own().map_or(rows[at].of_shares, |own| part(own.into(), totals[at]));
        rows.push(Row {
            depth: share.parent.map_or(0, |at| rows[at].depth + 1),
            of_shares: head(share).map_or(0.0, of_shares),
            of_usage: head(share).map_or(1.0, |at| part(share.usage, shares[at].usage)),
            of_all_usage: share.parent.map(|_| part(share.usage, shares[0].usage)),
            share: share.clone(),
        });
    }
    rows
}

fn main(args: Vec<String>) -> Outcome {
    // Slurm's sshare takes -h for --noheader too.
    let args = args.into_iter().map(|arg| if arg == "-h" { "-n".into() } else { arg }).collect();
    let given = COMMAND.parse(args)?;
    given.no_operands()?;
    if given.has("helpformat") {
        return listing::print_fields(FIELDS);
    }
    let default = match given.has("long") {
        true => "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS",
        false => "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare",
    };
    let layout = Layout::table(given.get("format").unwrap_or(default), FIELDS, Style::of(&given))?;
    let mut daemon = Daemon::new(&given, "sshare: error: ")?;
    let Reply::Shares(shares) = daemon.call(&Request::Shares)? else { return Err(daemon.unexpected()) };
    let (accounts, only_users) = (given.list("accounts"), given.has("Users"));
    let users = if given.has("users") { given.list("users") } else { Vec::from_iter(users::own_name()) };
    let mut rows = rows(shares);
    rows.retain(|Row { share, .. }| {
        (accounts.is_empty() || accounts.iter().any(|name| name.eq_ignore_ascii_case(&share.account)))
            && share.user.as_ref().map_or(!only_users, |user| given.has("all") || users.contains(user))
    });
    if only_users || !accounts.is_empty() {
        rows.iter_mut().for_each(|row| row.depth = usize::from(!only_users && row.share.user.is_some()));
    }
    layout.print(&given, Text::default(), &rows)
}
