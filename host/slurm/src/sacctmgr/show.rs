//! `sacctmgr show`.

use super::edit::{chain_of, matching, tree};
use super::keys::Words;
use super::limits;
use crate::cli::{Given, Outcome};
use crate::listing::{Field, Layout, Style, Text, column};
use crate::spelling::{duration, joined, or, words};
use muster_model::accounts::*;

const ASSOCIATION: &str = "Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,\
    MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins";
const QOS: &str = "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags,UsageThres,UsageFactor,GrpTRES,\
    GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,MaxTRESPU,MaxJobsPU,\
    MaxSubmitPU,MaxTRESPA,MaxJobsPA,MaxSubmitPA,MinTRES";
const ACCOUNT: &str = "Account,Description,Organization";
const ACCOUNT_MORE: &str = ",Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMem,GrpSubmit,GrpWall,\
    GrpCPUMins,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS";
const USER: &str = "User,DefaultAccount,AdminLevel";
const USER_MORE: &str = ",Cluster,Account,Partition,Share,Priority,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS";
const CLUSTER: &str =
    "Cluster,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS";

/// An association, or a QOS.
#[derive(Default)]
pub struct Row {
    cluster: String,
    /// Indented, in a tree.
    account: String,
    user: String,
    partition: String,
    parent: String,
    description: String,
    organization: String,
    default_account: String,
    level: AdminLevel,
    /// A user's accounts, or an account's users.
    coordination: String,
    /// With what it inherits.
    terms: Terms,
    qos: Option<(String, Qos)>,
}

impl Row {
    fn limit(&self, key: &str, text: &mut Text) {
        text.str(&limits::show(&self.terms.limits, key));
    }

    fn of_qos<T: std::fmt::Display>(&self, text: &mut Text, show: fn(&Qos) -> T) {
        text.put(or(self.qos.as_ref().map(|(_, qos)| show(qos)), ""));
    }

    fn name(&self) -> &str {
        self.qos
            .as_ref()
            .map_or(if self.user.is_empty() { &self.account } else { &self.user }, |(name, _)| name)
    }
}

pub fn preempt_mode(qos: &Qos) -> String {
    qos.preempt_mode.map_or("cluster", |mode| words::preempt_mode(Some(mode))).to_ascii_lowercase()
}

pub static FIELDS: &[Field<Row>] = &[
    column("Account Acct", "Account", 10, |r: &Row, t| t.str(&r.account)),
    column("AdminLevel Admin", "Admin", 9, |r: &Row, t| {
        t.put(format_args!("{:?}", if r.user == ROOT { AdminLevel::Administrator } else { r.level }))
    }),
    column("Cluster", "Cluster", 10, |r: &Row, t| t.str(&r.cluster)),
    column("Coordinators", "Coord Accounts", 20, |r: &Row, t| t.str(&r.coordination)),
    column("DefaultAccount", "Def Acct", 10, |r: &Row, t| t.str(&r.default_account)),
    column("DefaultQOS DefQOS", "Def QOS", 9, |r: &Row, t| t.put(or(r.terms.default_qos.as_ref(), ""))),
    column("Description", "Descr", 20, |r: &Row, t| t.str(&r.description)),
    column("Flags", "Flags", 40, |r: &Row, t| {
        r.of_qos(t, |qos| if qos.deny_on_limit { "DenyOnLimit" } else { "" })
    }),
    column("GraceTime", "GraceTime", 10, |r: &Row, t| {
        r.of_qos(t, |qos| duration::long(qos.grace_seconds.into()))
    }),
    column("GrpJobs", "GrpJobs", 7, |r: &Row, t| r.limit("GrpJobs", t)),
    column("GrpSubmitJobs GrpSubmit", "GrpSubmit", 9, |r: &Row, t| r.limit("GrpSubmitJobs", t)),
    column("GrpTRES", "GrpTRES", 13, |r: &Row, t| r.limit("GrpTRES", t)),
    column("GrpTRESMins", "GrpTRESMins", 13, |r: &Row, t| r.limit("GrpTRESMins", t)),
    column("GrpTRESRunMins", "GrpTRESRunMins", 13, |r: &Row, t| r.limit("GrpTRESRunMins", t)),
    column("GrpWall", "GrpWall", 11, |r: &Row, t| r.limit("GrpWall", t)),
    column("GrpCPUs", "GrpCPUs", 8, |r: &Row, t| r.limit("GrpCPUs", t)),
    column("GrpCPUMins", "GrpCPUMins", 11, |r: &Row, t| r.limit("GrpCPUMins", t)),
    column("GrpMemory GrpMem", "GrpMem", 7, |r: &Row, t| r.limit("GrpMemory", t)),
    column("GrpNodes", "GrpNodes", 8, |r: &Row, t| r.limit("GrpNodes", t)),
    column("MaxJobs", "MaxJobs", 7, |r: &Row, t| r.limit("MaxJobs", t)),
    column("MaxJobsPerUser MaxJobsPU", "MaxJobsPU", 9, |r: &Row, t| r.limit("MaxJobs", t)),
    column("MaxJobsPerAccount MaxJobsPA", "MaxJobsPA", 9, |r: &Row, t| r.limit("MaxJobsPerAccount", t)),
    column("MaxSubmitJobs MaxSubmit", "MaxSubmit", 9, |r: &Row, t| r.limit("MaxSubmitJobs", t)),
    column("MaxSubmitJobsPerUser MaxSubmitJobsPU MaxSubmitPU", "MaxSubmitPU", 11, |r: &Row, t| {
        r.limit("MaxSubmitJobs", t)
    }),
    column("MaxSubmitJobsPerAccount MaxSubmitJobsPA MaxSubmitPA", "MaxSubmitPA", 11, |r: &Row, t| {
        r.limit("MaxSubmitJobsPerAccount", t)
    }),
    column("MaxTRES MaxTRESPerJob", "MaxTRES", 13, |r: &Row, t| r.limit("MaxTRES", t)),
    column("MaxTRESPerNode", "MaxTRESPerNode", 14, |r: &Row, t| r.limit("MaxTRESPerNode", t)),
    column("MaxTRESMins MaxTRESMinsPerJob", "MaxTRESMins", 13, |r: &Row, t| r.limit("MaxTRESMins", t)),
    column("MaxTRESPerUser MaxTRESPU", "MaxTRESPU", 13, |r: &Row, t| r.limit("MaxTRESPerUser", t)),
    column("MaxTRESPerAccount MaxTRESPA", "MaxTRESPA", 13, |r: &Row, t| r.limit("MaxTRESPerAccount", t)),
    column("MaxWall MaxWallDurationPerJob", "MaxWall", 11, |r: &Row, t| r.limit("MaxWall", t)),
    column("MaxCPUs", "MaxCPUs", 8, |r: &Row, t| r.limit("MaxCPUs", t)),
    column("MaxCPUMins", "MaxCPUMins", 11, |r: &Row, t| r.limit("MaxCPUMins", t)),
    column("MaxNodes", "MaxNodes", 8, |r: &Row, t| r.limit("MaxNodes", t)),
    column("MinTRES MinTRESPerJob", "MinTRES", 13, |r: &Row, t| r.limit("MinTRES", t)),
    column("Name", "Name", 10, |r: &Row, t| t.str(r.name())),
    column("Organization", "Org", 20, |r: &Row, t| t.str(&r.organization)),
    column("Partition", "Partition", 10, |r: &Row, t| t.str(&r.partition)),
    column("ParentName Parent", "ParentName", 10, |r: &Row, t| t.str(&r.parent)),
    column("Priority", "Priority", 10, |r: &Row, t| r.of_qos(t, |qos| qos.priority)),
    column("Preempt", "Preempt", 10, |r: &Row, t| r.of_qos(t, |qos| joined(&qos.preempts, ",").to_string())),
    column("PreemptExemptTime", "PreemptExemptTime", 19, |r: &Row, t| {
        r.of_qos(t, |qos| or((qos.exempt_seconds > 0).then(|| duration::long(qos.exempt_seconds.into())), ""))
    }),
    column("PreemptMode", "PreemptMode", 11, |r: &Row, t| r.of_qos(t, preempt_mode)),
    column("QOS QosLevel", "QOS", 20, |r: &Row, t| t.put(joined(r.terms.qos.iter().flatten(), ","))),
    column("Shares Share Fairshare", "Share", 9, |r: &Row, t| t.put(or(r.terms.shares.own(), "parent"))),
    column("User", "User", 10, |r: &Row, t| t.str(&r.user)),
    column("UsageFactor", "UsageFactor", 11, |r: &Row, t| {
        r.of_qos(t, |qos| format!("{:.6}", qos.usage_factor.unwrap_or(1.0)))
    }),
    Field { width: 10, ..crate::listing::fixed(' ', "UsageThreshold UsageThres", "UsageThres", "") },
];

fn row(accounts: &Accounts, cluster: &str, holder: &Holder, inherits: bool) -> Row {
    let mut row = Row { cluster: cluster.into(), ..Row::default() };
    match holder.clone() {
        Holder::Qos(name) => {
            let qos = accounts.qos.get(&name).cloned().unwrap_or_default();
            (row.description, row.terms.limits) = (qos.description.clone(), qos.limits.clone());
            return Row { qos: Some((name, qos)), ..row };
        }
        Holder::Account(name) => {
            row.parent =
                accounts.accounts.get(&name).and_then(|account| account.parent.clone()).unwrap_or_default();
            let coordinators = accounts.users.iter().filter(|(_, person)| person.coordinates.contains(&name));
            row.coordination = joined(coordinators.map(|(user, _)| user), ",").to_string();
            row.account = name;
        }
        Holder::User { user, account, partition } => {
            row.default_account = accounts.default_account(&user).into();
            if let Some(person) = accounts.users.get(&user) {
                (row.level, row.coordination) = (person.level, joined(&person.coordinates, ",").to_string());
            }
            (row.user, row.account, row.partition) = (user, account, partition.unwrap_or_default());
        }
    }
    if let Some(account) = accounts.accounts.get(&row.account) {
        (row.description, row.organization) = (account.description.clone(), account.organization.clone());
    }
    let chain = chain_of(accounts, holder);
    row.terms = chain.first().map(|(_, terms)| (*terms).clone()).unwrap_or_default();
    if inherits {
        row.terms
            .limits
            .extend(Accounts::inherited(&chain).into_iter().map(|(limit, (_, most))| (limit.clone(), most)));
        row.terms.qos = Some(accounts.allowed_qos(&chain));
        row.terms.default_qos = chain.iter().find_map(|(_, terms)| terms.default_qos.clone());
    }
    row
}

pub fn show(given: &Given, accounts: &Accounts, cluster: &str, entity: &str, words: &Words) -> Outcome {
    if let Some(pair) = words.settings.first() {
        return Err(pair.misplaced("show"));
    }
    let has = |switch| words.switches.contains(&switch);
    let (formats, conditions): (Vec<_>, Vec<_>) =
        words.conditions.iter().cloned().partition(|pair| pair.key == "Format");
    let (words, expands) =
        (Words { conditions, ..Words::default() }, has("WithAssoc") || given.has("associations"));
    let row_of = |holder: &Holder| row(accounts, cluster, holder, !has("WOPLimits"));
    let (rows, default): (Vec<Row>, String) = match entity {
        "associations" => {
            words.allow_only(&["Accounts", "Users", "Partitions", "Parent", "QOS"], entity)?;
            let mut rows = associations(accounts, &words, has("WithSubAccounts"), row_of);
            for (depth, row) in rows.iter_mut().filter(|_| has("Tree")) {
                row.account.insert_str(0, &" ".repeat(*depth));
            }
            let default =
                if has("Tree") { ASSOCIATION.replace("Account", "Account%-20") } else { ASSOCIATION.into() };
            (rows.into_iter().map(|(_, row)| row).collect(), default)
        }
        "accounts" if expands => {
            let chosen: std::collections::BTreeSet<Holder> =
                matching(accounts, entity, &words)?.into_iter().collect();
            let mut rows: Vec<Row> = tree(accounts).iter().map(|(_, holder)| row_of(holder)).collect();
            rows.retain(|row| chosen.contains(&Holder::Account(row.account.clone())));
            rows.sort_by(|a, b| a.account.cmp(&b.account));
            (rows, [ACCOUNT, ACCOUNT_MORE].concat())
        }
        _ => {
            let mut rows: Vec<Row> = matching(accounts, entity, &words)?.iter().map(row_of).collect();
            rows.dedup_by(|a, b| entity == "users" && !expands && a.user == b.user);
            let default = match entity {
                "accounts" => ACCOUNT.into(),
                "users" => [USER, if expands { USER_MORE } else { "" }].concat(),
                "qos" => QOS.into(),
                _ => CLUSTER.into(),
            };
            (rows, default)
        }
    };
    let format = if formats.is_empty() {
        default + if has("WithCoord") { ",Coordinators" } else { "" }
    } else {
        joined(formats.iter().map(|pair| &pair.value), ",").to_string()
    };
    Layout::table(&format, FIELDS, Style::of(given))?.print(given, Text::default(), &rows)
}

/// Each with its depth.
fn associations(
    accounts: &Accounts,
    words: &Words,
    with_beneath: bool,
    row_of: impl Fn(&Holder) -> Row,
) -> Vec<(usize, Row)> {
    let [is_account, is_user, is_partition, is_parent, is_qos] =
        ["Accounts", "Users", "Partitions", "Parent", "QOS"].map(|key| words.matcher(key));
    fn given(text: &str) -> Option<&str> {
        Some(text).filter(|text| !text.is_empty())
    }
    let is_chosen = |(_, row): &(usize, Row)| {
        accounts
            .lineage(&row.account)
            .take(if with_beneath { usize::MAX } else { 1 })
            .any(|(name, _)| is_account(Some(name)))
            && is_user(given(&row.user))
            && is_partition(given(&row.partition))
            && is_parent(given(&row.parent))
            && (is_qos(None) || row.terms.qos.iter().flatten().any(|qos| is_qos(Some(qos))))
    };
    tree(accounts).iter().map(|(depth, holder)| (*depth, row_of(holder))).filter(is_chosen).collect()
}
