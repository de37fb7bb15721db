//! Making, changing and showing reservations.

use super::record::Records;
use super::update::{Change, changes};
use super::{Session, too_few};
use crate::cli::{Failure, Opt, Outcome, refused, works};
use crate::listing::Text;
use crate::spelling::date::{self, Tense};
use crate::spelling::{Cause, choice, duration, items, or_null, positive, strip_prefix_in_any_case};
use muster_model::{
    ClusterView, NodePick, Repeat, Reservation, ReservationChange, TimeLimit, Timestamp, hostlist,
};
use muster_wire::{Reply, Request};
use std::collections::HashSet;

/// What Slurm makes of `Duration=UNLIMITED`.
const YEAR: u64 = 365 * 86_400;

pub const KEYS: &[Opt] = &[
    works("ReservationName Name", "Its name. A new one is given one if need be."),
    works("StartTime", "When it opens."),
    works("Duration", "How long it lasts. `+=` and `-=` change that."),
    works("EndTime", "When it closes, in place of `Duration`."),
    works("Nodes", "A host list, or `ALL`."),
    works("NodeCnt NodeCount", "How many nodes are to be picked."),
    works("PartitionName", "Where they are picked. With no count, it is the whole partition."),
    works("Features", "What they must have."),
    works("Users", "Who may use it. `-` before a name shuts it out, and `+=` and `-=` change the list."),
    works("Accounts", "The same for accounts, with those beneath them."),
    works("Flags", "`MAINT`, `OVERLAP`, `IGNORE_JOBS`, `HOURLY`, `DAILY`, `WEEKDAY`, `WEEKEND` or `WEEKLY`."),
    refused("CoreCnt Licenses TRES TRESPerNode BurstBuffer Watts", "a reservation is of whole nodes"),
    refused("Groups QOS", "a reservation is for Users and Accounts"),
    refused("Comment MaxStartDelay Skip", "Muster has nothing like it"),
];

#[derive(Clone, Copy)]
enum Flag {
    Maintenance,
    Overlap,
    IgnoreJobs,
    Repeat(Repeat),
    /// It asks for what always holds.
    Static,
}

const FLAGS: &[(&str, Flag)] = &[
    ("MAINT", Flag::Maintenance),
    ("MAINTENANCE", Flag::Maintenance),
    ("OVERLAP", Flag::Overlap),
    ("IGNORE_JOBS", Flag::IgnoreJobs),
    ("HOURLY", Flag::Repeat(Repeat::Hourly)),
    ("DAILY", Flag::Repeat(Repeat::Daily)),
    ("WEEKDAY", Flag::Repeat(Repeat::Weekdays(0))),
    ("WEEKEND", Flag::Repeat(Repeat::Weekends(0))),
    ("WEEKLY", Flag::Repeat(Repeat::Weekly)),
    ("STATIC_ALLOC", Flag::Static),
    ("SPEC_NODES", Flag::Static),
];

pub fn flags(reservation: &Reservation) -> Vec<&'static str> {
    let repeat = reservation.repeat.map(|repeat| match repeat {
        Repeat::Hourly => "HOURLY",
        Repeat::Daily => "DAILY",
        Repeat::Weekdays(_) => "WEEKDAY",
        Repeat::Weekends(_) => "WEEKEND",
        Repeat::Weekly => "WEEKLY",
    });
    let Reservation { maintenance, overlap, ignore_jobs, .. } = *reservation;
    let set = [(maintenance, "MAINT"), (overlap, "OVERLAP"), (ignore_jobs, "IGNORE_JOBS")];
    set.into_iter().filter_map(|(is_set, word)| is_set.then_some(word)).chain(repeat).collect()
}

/// In an update, a sign before the list adds to it or takes from it.
fn edit_list(list: &mut Vec<String>, value: &str, is_new: bool) {
    let names = |text| items(text).map(String::from);
    match value.split_at_checked(1).filter(|_| !is_new) {
        Some(("+", more)) => list.extend(names(more).filter(|name| !list.contains(name)).collect::<Vec<_>>()),
        Some(("-", less)) if names(less).all(|name| list.contains(&name)) => {
            list.retain(|name| !names(less).any(|gone| gone == *name))
        }
        Some(("-", shut_out)) => {
            list.extend(names(shut_out).map(|name| format!("-{}", name.trim_start_matches('-'))))
        }
        _ => *list = names(value).collect(),
    }
}

struct Draft {
    reservation: Reservation,
    pick: Option<NodePick>,
    end: Option<Timestamp>,
    is_new: bool,
}

impl Draft {
    fn set(&mut self, name: &str, value: &str) -> Result<(), Cause> {
        let new = &mut self.reservation;
        match name {
            "ReservationName" => new.name = value.into(),
            "StartTime" => new.start = Timestamp::from_seconds(date::parse(value, Tense::Future)?.seconds()),
            "EndTime" => self.end = Some(date::parse(value, Tense::Future)?),
            "Duration" => {
                let length = value.strip_prefix(['+', '-']).filter(|_| !self.is_new);
                let seconds =
                    TimeLimit::parse_exact(length.unwrap_or(value))?.seconds().map_or(YEAR, u64::from);
                new.seconds = match length {
                    None => seconds,
                    Some(_) if value.starts_with('+') => new.seconds + seconds,
                    Some(_) => new.seconds.saturating_sub(seconds),
                };
            }
            "Nodes" => new.nodes = value.into(),
            "NodeCnt" => self.pick.get_or_insert_default().count = Some(positive(value)?),
            "PartitionName" => self.pick.get_or_insert_default().partition = Some(value.into()),
            "Features" => self.pick.get_or_insert_default().constraint = Some(value.into()),
            "Users" => edit_list(&mut new.users, value, self.is_new),
            "Accounts" => edit_list(&mut new.accounts, &value.to_ascii_lowercase(), self.is_new),
            "Flags" => {
                for word in items(value) {
                    let is_set = !value.starts_with('-') && !word.starts_with('-');
                    match choice(word.trim_start_matches(['+', '-']), FLAGS)? {
                        Flag::Maintenance => new.maintenance = is_set,
                        Flag::Overlap => new.overlap = is_set,
                        Flag::IgnoreJobs => new.ignore_jobs = is_set,
                        Flag::Repeat(repeat) => new.repeat = is_set.then_some(repeat),
                        Flag::Static => {}
                    }
                }
            }
            _ => return Err("it cannot be changed".into()),
        }
        Ok(())
    }

    fn finish(mut self, changes: &[Change]) -> Result<(Reservation, Option<NodePick>), Failure> {
        changes.iter().try_for_each(|change| {
            self.set(change.name, &change.value).map_err(|cause| change.invalid(cause))
        })?;
        let (mut new, gives) = (self.reservation, |key| changes.iter().any(|change| change.name == key));
        if gives("EndTime") && gives("Duration") {
            return Err(Failure::error("Give EndTime or Duration, and not both"));
        }
        new.seconds = self.end.map_or(new.seconds, |end| end.seconds().saturating_sub(new.start.seconds()));
        if let Some(Repeat::Weekdays(day) | Repeat::Weekends(day)) = &mut new.repeat {
            *day = date::standard(new.start).weekday().to_monday_zero_offset() as u8;
        }
        match &self.pick {
            Some(NodePick { partition: Some(_), .. })
                if gives("Nodes") && !new.nodes.eq_ignore_ascii_case("ALL") =>
            {
                return Err(Failure::error("Give Nodes or PartitionName, and not both"));
            }
            Some(_) if !gives("Nodes") => new.nodes.clear(),
            _ => {}
        }
        Ok((new, self.pick))
    }
}

/// `reservation` may stand before the keys, or before a bare name.
fn keyed(arguments: &[String], verb: &str) -> Result<Vec<Change>, Failure> {
    let is_entity =
        |word: &str| word.len() >= 3 && strip_prefix_in_any_case("ReservationName", word).is_some();
    if !arguments.iter().any(|argument| is_entity(argument.split('=').next().unwrap_or_default())) {
        let only = Failure::error(format!("Only a reservation can be given to {verb}"));
        return Err(if arguments.is_empty() {
            too_few(verb)
        } else {
            only.because("nodes and partitions come from muster.toml")
        });
    }
    let words = arguments.iter().enumerate().filter(|(_, word)| !is_entity(word));
    let words = words
        .map(|(at, word)| if at == 1 && !word.contains('=') { format!("Name={word}") } else { word.clone() });
    changes(&words.collect::<Vec<_>>(), KEYS)
}

fn name_in(changes: &[Change]) -> Result<String, Failure> {
    let name =
        changes.iter().find(|change| change.name == "ReservationName").map(|change| change.value.clone());
    name.ok_or_else(|| Failure::error("The reservation must be named"))
}

impl Session {
    pub fn create(&mut self, arguments: &[String]) -> Outcome {
        let changes = keyed(arguments, "create")?;
        for keys in [&["StartTime"][..], &["Duration", "EndTime"]] {
            if !changes.iter().any(|change| keys.contains(&change.name)) {
                return Err(Failure::error(format!(
                    "A reservation needs {}.  No reservation created.",
                    keys.join(" or ")
                )));
            }
        }
        let (new, pick) = Draft { reservation: Reservation::default(), pick: None, end: None, is_new: true }
            .finish(&changes)?;
        let name = self.reserve("Error creating the reservation: ", ReservationChange::Create(new, pick))?;
        Text::of_line(format_args!("Reservation created: {name}")).print()
    }

    pub fn update_reservation(&mut self, arguments: &[String]) -> Outcome {
        let changes = changes(arguments, KEYS)?;
        let (name, cluster) = (name_in(&changes)?, self.daemon.cluster(false)?);
        let old = cluster.reservations.into_iter().find(|each| each.name == name);
        let mut reservation = old.unwrap_or(Reservation { name, ..Reservation::default() });
        reservation.start = reservation
            .window(cluster.now)
            .map_or(reservation.start, |next| Timestamp::from_seconds(next.start));
        let (new, pick) = Draft { reservation, pick: None, end: None, is_new: false }.finish(&changes)?;
        self.reserve("Error updating the reservation: ", ReservationChange::Replace(new, pick))?;
        Text::of_line("Reservation updated.").print()
    }

    pub fn delete(&mut self, arguments: &[String]) -> Outcome {
        let changes = keyed(arguments, "delete")?;
        if changes.len() > 1 {
            return Err(Failure::error("delete takes one ReservationName, and nothing else"));
        }
        self.reserve("delete_reservation: ", ReservationChange::Delete(name_in(&changes)?)).map(drop)
    }

    fn reserve(&mut self, lead: &'static str, change: ReservationChange) -> Result<String, Failure> {
        self.daemon.lead = lead;
        match self.daemon.call(&Request::Reserve(Box::new(change)))? {
            Reply::Reserved(name) => Ok(name),
            _ => Err(self.daemon.unexpected()),
        }
    }
}

/// Its state, and the start and end of its present or next time.
fn times(reservation: &Reservation, now: Timestamp) -> (&'static str, [String; 2]) {
    let window = reservation.window(now).unwrap_or_default();
    let time = |seconds| date::show(Some(Timestamp::from_seconds(seconds)), "").to_string();
    (if reservation.is_open(now) { "ACTIVE" } else { "INACTIVE" }, [window.start, window.end].map(time))
}

pub(super) fn show(reservation: &Reservation, cluster: &ClusterView, out: &mut Records) {
    let (state, [start, end]) = times(reservation, cluster.now);
    let names: HashSet<String> = hostlist::expand(&reservation.nodes).into_iter().flatten().collect();
    let hardware = cluster.nodes.iter().filter(|node| names.contains(&node.name)).map(|node| &node.hardware);
    let list = |names: &[String]| or_null((!names.is_empty()).then(|| names.join(",")));
    out.pair("ReservationName", &reservation.name).pair("StartTime", start).pair("EndTime", end);
    out.pair("Duration", duration::long(reservation.seconds));
    out.line().pair("Nodes", &reservation.nodes).pair("NodeCnt", names.len());
    out.pair(
        "CoreCnt",
        hardware.clone().map(|each| u64::from(each.sockets * each.cores_per_socket)).sum::<u64>(),
    );
    out.constant("Features=(null) PartitionName=(null)").pair("Flags", flags(reservation).join(","));
    out.line().pair("TRES", format_args!("cpu={}", hardware.map(|each| u64::from(each.cpus)).sum::<u64>()));
    out.line()
        .pair("Users", list(&reservation.users))
        .constant("Groups=(null)")
        .pair("Accounts", list(&reservation.accounts));
    out.constant("Licenses=(null)").pair("State", state).constant("BurstBuffer=(null)");
    out.line().constant("MaxStartDelay=(null)").end();
}

/// For `sinfo --reservation`.
pub fn table(cluster: &ClusterView, with_header: bool) -> Text {
    if cluster.reservations.is_empty() {
        return Text::of_line("No reservations in the system");
    }
    let width = cluster.reservations.iter().map(|each| each.name.len()).fold(9, usize::max);
    let mut text = Text::default();
    let mut line = |[name, state, start, end, length, nodes]: [&str; 6]| {
        text.line(format_args!("{name:width$}  {state:>8}  {start:>19}  {end:>19}  {length:>11}  {nodes}"))
    };
    if with_header {
        line(["RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"]);
    }
    for each in &cluster.reservations {
        let (state, [start, end]) = times(each, cluster.now);
        line([&each.name, state, &start, &end, &duration::long(each.seconds).to_string(), &each.nodes]);
    }
    text
}
