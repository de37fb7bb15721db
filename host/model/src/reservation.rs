//! Nodes that are set aside for a time.

use crate::Timestamp;
use muster_fit::Window;
use serde::{Deserialize, Serialize};

const DAY: u64 = 86_400;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reservation {
    /// A new one with no name is given one.
    pub name: String,
    /// Of its first time.
    pub start: Timestamp,
    pub seconds: u64,
    /// A host list, or `ALL`.
    pub nodes: String,
    /// Who may use it. A job must match both lists, and a name with `-` before it is shut out.
    pub users: Vec<String>,
    pub accounts: Vec<String>,
    /// It may overlap other reservations, and keeps their jobs out.
    pub maintenance: bool,
    /// It may share nodes with other reservations.
    pub overlap: bool,
    /// It may be laid over running jobs.
    pub ignore_jobs: bool,
    pub repeat: Option<Repeat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Repeat {
    Hourly,
    Daily,
    Weekly,
    /// Monday to Friday. The start falls on this day of the week, with 0 for Monday.
    Weekdays(u8),
    Weekends(u8),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReservationChange {
    Create(Reservation, Option<NodePick>),
    Replace(Reservation, Option<NodePick>),
    Delete(String),
}

/// Has the controller choose a reservation's nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodePick {
    /// None is all that suit.
    pub count: Option<u32>,
    /// If not given, the reservation's own nodes, or else the default partition.
    pub partition: Option<String>,
    pub constraint: Option<String>,
}

impl Reservation {
    /// The seconds after which its first windows come round again.
    pub fn period(&self) -> Option<u64> {
        self.repeat.map(|repeat| match repeat {
            Repeat::Hourly => 3600,
            Repeat::Daily => DAY,
            _ => 7 * DAY,
        })
    }

    pub fn first_windows(&self) -> impl Iterator<Item = Window> {
        let is_on = |&day: &u8| match self.repeat {
            Some(Repeat::Weekdays(first)) => (first % 7 + day) % 7 < 5,
            Some(Repeat::Weekends(first)) => (first % 7 + day) % 7 >= 5,
            _ => day == 0,
        };
        let starts = (0..7).filter(is_on).map(|day| self.start.seconds() + u64::from(day) * DAY);
        starts.map(|start| Window { start, end: start + self.seconds })
    }

    /// The window that is open at `now`, or else the next. None once it is over.
    pub fn window(&self, now: Timestamp) -> Option<Window> {
        let windows =
            self.first_windows().filter_map(|first| first.repeat_after(self.period(), now.seconds()));
        windows.min_by_key(|window| window.start)
    }

    pub fn is_open(&self, now: Timestamp) -> bool {
        self.window(now).is_some_and(|window| window.start <= now.seconds())
    }

    /// `accounts` are the job's, and those above it.
    pub fn admits(&self, user: &str, accounts: &[&str]) -> bool {
        let admits = |list: &[String], names: &[&str]| {
            let (out, within): (Vec<_>, Vec<_>) = list.iter().partition(|name| name.starts_with('-'));
            !out.iter().any(|name| names.contains(&&name[1..]))
                && (within.is_empty() || within.iter().any(|name| names.contains(&name.as_str())))
        };
        admits(&self.users, &[user]) && admits(&self.accounts, accounts)
    }
}
