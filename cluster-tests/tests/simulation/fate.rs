//! The true time, what is due, and every throw of the dice.

use crate::world::Event;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Arguments};
use std::ops::RangeBounds;

/// Jobs arrive, and faults begin, only before this time in milliseconds.
pub const CALM: u64 = 90_000;

macro_rules! faults {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Fault { $($(#[$doc])* $name,)* }

        impl Fault {
            pub const ALL: [Self; [$(Self::$name),*].len()] = [$(Self::$name),*];
        }
    };
}

faults! {
    ControllerCrashesBeforeCommit,
    /// The writes are durable, and nobody has heard.
    ControllerCrashesAfterCommit,
    SlowCommit,
    SlowPass,
    DaemonCrashes,
    KeeperCrashes,
    /// Its processes die, and so does any tail of the keeper's journal.
    PowerCut,
    Fenced,
    ConnectionBreaks,
    Partition,
    MessageLost,
    MessageLate,
    MessageRepeated,
    RequestLost,
    ReplyLost,
    RequestRepeated,
    ClockJumpsForward,
    ClockJumpsBack,
    AdmissionTraps,
    PlannerTraps,
    PlannerGivesWay,
    HookFails,
}

#[derive(Default)]
pub struct Tally {
    pub faults: BTreeMap<Fault, u64>,
    pub work: BTreeMap<String, u64>,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        other.faults.iter().for_each(|(&fault, count)| *self.faults.entry(fault).or_default() += count);
        other.work.iter().for_each(|(what, count)| *self.work.entry(what.clone()).or_default() += count);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.work.iter().try_for_each(|(what, count)| writeln!(f, "{count:>9} {what}"))?;
        self.faults.iter().try_for_each(|(fault, count)| writeln!(f, "{count:>9} {fault:?}"))
    }
}

pub struct Fate {
    pub now: u64,
    pub random: fastrand::Rng,
    pub tally: Tally,
    pub trace: Option<Vec<String>>,
    /// By time, and then in the order of their making.
    due: BTreeMap<(u64, u64), Event>,
    made: u64,
    /// Each seed leaves some out, since one kind of fault often heals what another broke.
    allowed: BTreeSet<Fault>,
}

impl Fate {
    pub fn new(seed: u64, with_trace: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let allowed = Fault::ALL.into_iter().filter(|_| random.u8(..3) > 0).collect();
        let (tally, due) = Default::default();
        Self { now: 0, random, tally, trace: with_trace.then(Vec::new), due, made: 0, allowed }
    }

    pub fn at(&mut self, time: u64, event: Event) {
        self.made += 1;
        self.due.insert((time.max(self.now), self.made), event);
    }

    pub fn within(&mut self, milliseconds: impl RangeBounds<u64>, event: Event) {
        let time = self.now + self.random.u64(milliseconds);
        self.at(time, event);
    }

    /// The next event, unless `alarm` comes first.
    pub fn next(&mut self, alarm: Option<u64>) -> Option<Event> {
        if let Some(alarm) =
            alarm.filter(|&alarm| self.due.keys().next().is_none_or(|&(time, _)| alarm < time))
        {
            self.now = self.now.max(alarm);
            return Some(Event::Timer);
        }
        let ((time, _), event) = self.due.pop_first()?;
        self.now = time;
        Some(event)
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.random.u32(..odds) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    pub fn allows(&self, fault: Fault) -> bool {
        self.now < CALM && self.allowed.contains(&fault)
    }

    /// If so, the caller has to make it happen.
    pub fn befalls(&mut self, fault: Fault, odds: u32) -> bool {
        let befalls = self.allows(fault) && self.one_in(odds);
        if befalls {
            self.record(fault);
        }
        befalls
    }

    pub fn record(&mut self, fault: Fault) {
        *self.tally.faults.entry(fault).or_default() += 1;
        self.log(format_args!("FAULT {fault:?}"));
    }

    pub fn count(&mut self, what: impl Into<String>) {
        *self.tally.work.entry(what.into()).or_default() += 1;
    }

    /// Mostly brief, and now and then longer than every timeout.
    pub fn outage(&mut self) -> u64 {
        let longest = self.pick(&[50, 2000, 15_000, 60_000]);
        self.random.u64(1..longest)
    }

    pub fn log(&mut self, line: Arguments) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>8} {line}", self.now));
        }
    }
}
