//! The words after `sacctmgr COMMAND WHAT`.

use crate::cli::{Failure, Opt, Outcome, Support, find_word, no_effect, refused, works};
use crate::spelling::{Cause, items};

/// A key that is cut short means the first that begins so.
pub const KEYS: &[Opt] = &[
    works("Names", "The accounts, users or QOS. The key may be left out."),
    works("Accounts Acct", "The accounts that a user is put in, or whose associations are meant."),
    works("Users", "The users whose associations are meant."),
    works("Clusters", "Must name this cluster."),
    works("Parent", "The account above."),
    works("Partitions", "A user's association holds only in these partitions."),
    works("Description", "Of an account or a QOS."),
    works("Organization", "Of an account."),
    works("DefaultAccount", "For a user's jobs that name none."),
    works("Fairshare Shares", "A number, or `parent`."),
    works(
        "QOS QosLevel",
        "The QOS that may be used. `+=` and `-=` change the list, and an empty one inherits.",
    ),
    works("DefaultQOS DefQOS", "For jobs that name none."),
    works("RawUsage", "0 forgets usage, and what is spent of budgets."),
    works("Format", "The columns, as `NAME[%[-]WIDTH],...`."),
    works("GrpJobs", "Running jobs, in all."),
    works("GrpSubmitJobs", "Unfinished jobs, in all."),
    works("GrpTRES", "Resources in use, in all."),
    works("GrpTRESMins", "A budget of resources times minutes."),
    works("GrpTRESRunMins", "Resources times the time limits of running jobs."),
    works("GrpWall", "A budget of run time."),
    works("MaxJobs MaxJobsPerUser MaxJobsPU", "Running jobs of each user."),
    works("MaxSubmitJobs MaxSubmitJobsPerUser MaxSubmitJobsPU MaxSubmitPU", "Unfinished jobs of each user."),
    works("MaxTRES MaxTRESPerJob MaxTRESPJ", "Resources of one job."),
    works("MaxTRESPerNode MaxTRESPN", "Resources of one job on one node."),
    works("MaxTRESMins MaxTRESMinsPerJob MaxTRESMinsPJ", "Resources times the time limit of one job."),
    works("MaxWall MaxWallDurationPerJob", "The time limit of one job."),
    works("MaxTRESPerUser MaxTRESPU", "Resources of each user. Only for a QOS."),
    works("MaxJobsPerAccount MaxJobsPA", "Running jobs of each account. Only for a QOS."),
    works(
        "MaxSubmitJobsPerAccount MaxSubmitJobsPA MaxSubmitPA",
        "Unfinished jobs of each account. Only for a QOS.",
    ),
    works("MaxTRESPerAccount MaxTRESPA", "Resources of each account. Only for a QOS."),
    works("MinTRES MinTRESPerJob", "The least that a job must ask for. Only for a QOS."),
    works("GrpCPUs", "`GrpTRES=cpu=`."),
    works("GrpCPUMins", "`GrpTRESMins=cpu=`."),
    works("GrpMemory", "`GrpTRES=mem=`."),
    works("GrpNodes", "`GrpTRES=node=`."),
    works("MaxCPUs MaxCPUsPerJob", "`MaxTRES=cpu=`."),
    works("MaxCPUMins MaxCPUMinsPerJob", "`MaxTRESMins=cpu=`."),
    works("MaxNodes MaxNodesPerJob", "`MaxTRES=node=`."),
    works("MaxCPUsPerUser MaxCPUsPU", "`MaxTRESPerUser=cpu=`."),
    works("MaxNodesPerUser MaxNodesPU", "`MaxTRESPerUser=node=`."),
    works("Priority", "Of a QOS."),
    works("Preempt", "The QOS whose jobs this one's may preempt."),
    works("PreemptMode", "For this QOS's own jobs: `cluster`, `off`, `requeue`, `cancel` or `suspend`."),
    works("PreemptExemptTime", "How long its jobs run before they can be preempted."),
    works("GraceTime", "The seconds that they have left then."),
    works("UsageFactor", "Multiplies the usage of its jobs."),
    works("Flags", "`DenyOnLimit`. `NoDecay` is taken too, since a budget never decays."),
    works("AdminLevel", "Of a user: `None`, `Operator` or `Administrator`."),
    works("Coordinator", "The accounts that a user coordinates. `+=` and `-=` change the list."),
    no_effect("Comment DefaultWCKey WCKeys", "it is not kept"),
    no_effect(
        "GrpJobsAccrue MaxJobsAccrue MaxJobsAccruePerAccount MaxJobsAccruePerUser MinPrioThreshold",
        "every eligible job ages, and may get a booking",
    ),
    refused(
        "LimitFactor UsageThreshold NewName MaxTRESRunMinsPerAccount MaxTRESRunMinsPerUser",
        "Muster has nothing like it",
    ),
];

/// Words of `show` that have no value.
const SWITCHES: [&str; 5] = ["WithAssoc", "WithCoord", "Tree", "WOPLimits", "WithSubAccounts"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Set,
    Add,
    Remove,
}

#[derive(Clone, Debug)]
pub struct Pair {
    pub key: &'static str,
    pub sign: Sign,
    pub value: String,
}

impl Pair {
    /// None for a key that has no effect, which it warns of.
    pub fn read(word: &str) -> Result<Option<Self>, Failure> {
        let (signed, value) = word.split_once('=').unwrap_or(("Names", word));
        let typed = signed.trim().trim_end_matches(['+', '-']);
        let opt =
            find_word(KEYS, typed).ok_or_else(|| Failure::bare(format_args!(" Unknown option: {word}")))?;
        opt.screen(typed)?;
        let sign = match signed.chars().last() {
            Some('+') => Sign::Add,
            Some('-') => Sign::Remove,
            _ => Sign::Set,
        };
        let pair = Self { key: opt.name(), sign, value: unquoted(value).into() };
        if sign != Sign::Set && !["QOS", "Preempt", "Flags", "Coordinator"].contains(&pair.key) {
            return Err(pair.invalid("only QOS, Preempt, Flags and Coordinator take += and -=".into()));
        }
        Ok((opt.support == Support::Works).then_some(pair))
    }

    pub fn invalid(&self, Cause(cause): Cause) -> Failure {
        Failure::error(format!("Invalid {} value: {}", self.key, self.value)).because(cause)
    }

    pub fn misplaced(&self, place: &str) -> Failure {
        Failure::bare(format_args!(" Unknown option: {}={}", self.key, self.value))
            .because(format!("{} does not go with {place}", self.key))
    }
}

pub fn unquoted(text: &str) -> &str {
    let text = text.trim();
    ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

#[derive(Default)]
pub struct Words {
    pub conditions: Vec<Pair>,
    pub settings: Vec<Pair>,
    pub switches: Vec<&'static str>,
}

impl Words {
    /// With `adding`, every key that does not say whom is a setting.
    pub fn read<'a>(
        words: impl Iterator<Item = &'a String>,
        entity: &str,
        adding: bool,
        cluster: &str,
    ) -> Result<Self, Failure> {
        let (mut read, mut setting) = (Self::default(), false);
        for word in words {
            if let Some(at) = ["where", "set"].iter().position(|known| known.eq_ignore_ascii_case(word)) {
                setting = at == 1;
            } else if let Some(switch) = SWITCHES.into_iter().find(|switch| is_switch(switch, word)) {
                read.switches.push(switch);
            } else if let Some(mut pair) = Pair::read(word)? {
                pair.key = match (pair.key, entity) {
                    ("Names", "accounts" | "associations") => "Accounts",
                    ("Names", "users" | "coordinators") => "Users",
                    ("Names", "clusters") => "Clusters",
                    ("Names", _) => "QOS",
                    (key, _) => key,
                };
                let says_whom = ["Accounts", "Users", "Partitions"].contains(&pair.key)
                    || (pair.key, entity) == ("QOS", "qos");
                match pair.key {
                    "Clusters" if items(&pair.value).all(|name| name.eq_ignore_ascii_case(cluster)) => {}
                    "Clusters" => {
                        return Err(pair.invalid(format!("this host reaches only {cluster}").into()));
                    }
                    _ if adding && !says_whom || !adding && setting => read.settings.push(pair),
                    _ => read.conditions.push(pair),
                }
            }
        }
        Ok(read)
    }

    /// The values of a condition, or None if it is not given. Only the names of users and partitions keep their case.
    pub fn list(&self, key: &str) -> Option<Vec<String>> {
        let mut pairs = self.conditions.iter().filter(|pair| pair.key == key).peekable();
        pairs.peek()?;
        let name = |name: &str| {
            if ["Users", "Partitions"].contains(&key) { name.into() } else { name.to_ascii_lowercase() }
        };
        Some(pairs.flat_map(|pair| items(&pair.value)).map(name).collect())
    }

    /// A test for one condition. An empty list matches only what has no such value.
    pub fn matcher(&self, key: &str) -> impl Fn(Option<&str>) -> bool + use<> {
        let list = self.list(key);
        move |value| {
            list.as_ref().is_none_or(|list| {
                value.map_or(list.is_empty(), |value| list.iter().any(|name| name == value))
            })
        }
    }

    pub fn allow_only(&self, keys: &[&str], place: &str) -> Outcome {
        self.conditions
            .iter()
            .find(|pair| !keys.contains(&pair.key))
            .map_or(Ok(()), |pair| Err(pair.misplaced(place)))
    }
}

fn is_switch(switch: &str, word: &str) -> bool {
    switch.eq_ignore_ascii_case(word)
        || switch == "WithAssoc" && word.eq_ignore_ascii_case("WithAssociations")
        || switch == "WithCoord" && word.eq_ignore_ascii_case("WithCoordinators")
}
