//! Making, changing and ending reservations.

use crate::Core;
use crate::cluster::Cluster;
use muster_fit::{Calendar, NodeSet, Reserved, Window};
use muster_model::accounts::ROOT;
use muster_model::constraint::Constraint;
use muster_model::plan::Change;
use muster_model::record::Write;
use muster_model::*;

const MAX_RESERVATIONS: usize = 1000;
const MAX_SECONDS: u64 = 100 * 365 * 86_400;
/// Enough for an hourly reservation to meet every day of a weekly one.
const WINDOWS_COMPARED: usize = 400;

pub struct Booked {
    pub reservation: Reservation,
    pub id: u32,
    pub nodes: NodeSet,
}

fn invalid(detail: impl Into<String>) -> Refusal {
    RefusalCode::InvalidReservation.because(detail)
}

impl Cluster {
    pub fn reservation(&self, name: &str) -> Result<&Booked, Refusal> {
        let found = self.reservations.iter().find(|booked| booked.reservation.name == name);
        found.ok_or_else(|| invalid(format!("there is no reservation {name}; it may have ended.")))
    }

    pub fn usable_reservation(&self, name: &str, allowed: bool) -> Result<&Booked, Refusal> {
        let booked = self.reservation(name)?;
        let Reservation { users, accounts, .. } = &booked.reservation;
        let lists =
            [("users", users), ("accounts", accounts)].into_iter().filter(|(_, list)| !list.is_empty());
        let whom = || {
            lists.map(|(what, list)| format!("{what} {}", list.join(","))).collect::<Vec<_>>().join(" in ")
        };
        allowed.then_some(booked).ok_or_else(|| {
            RefusalCode::ReservationDenied.because(format!("reservation {name} is for {}.", whom()))
        })
    }

    pub fn add_reservation(&mut self, reservation: Reservation) {
        let id = self.reservations.iter().map(|booked| booked.id + 1).max().unwrap_or(0);
        self.reservations.push(Booked { reservation, id, nodes: NodeSet::default() });
    }

    pub fn build_calendar(&mut self, changes: &mut Vec<Change>) {
        let mut calendar = Calendar::default();
        for at in 0..self.reservations.len() {
            self.reservations[at].nodes = self.remaining(&self.reservations[at].reservation.nodes);
            let Booked { reservation, id, nodes } = &self.reservations[at];
            let (id, period, maintenance) = (*id, reservation.period(), reservation.maintenance);
            let reserved = |first| Reserved { id, nodes: nodes.clone(), first, period, maintenance };
            calendar.0.extend(reservation.first_windows().map(reserved));
        }
        if calendar != self.ledger.calendar {
            changes.push(Change::Calendar(calendar.clone()));
            (self.ledger.calendar, self.reshaped) = (calendar, true);
        }
    }
}

fn ever_overlap(a: &Reservation, b: &Reservation, now: Timestamp) -> bool {
    let mut time = now.max(a.start).max(b.start);
    for _ in 0..WINDOWS_COMPARED {
        let Some((a, b)) = a.window(time).zip(b.window(time)) else { break };
        if a.overlaps(b) {
            return true;
        }
        time = Timestamp::from_seconds(a.start.max(b.start));
    }
    false
}

impl Core {
    /// Gives the reservation's name.
    pub fn change_reservation(&mut self, change: ReservationChange) -> Result<String, Refusal> {
        let name = match change {
            ReservationChange::Create(mut new, pick) => {
                if new.name.is_empty() {
                    let stem = new
                        .accounts
                        .iter()
                        .chain(&new.users)
                        .next()
                        .map_or("", |name| name.trim_start_matches('-'));
                    let mut names = (1..).map(|number| format!("{stem}_{number}"));
                    new.name = names.find(|name| self.cluster.reservation(name).is_err()).unwrap_or_default();
                }
                if self.cluster.reservation(&new.name).is_ok() {
                    return Err(invalid(format!("there is a reservation {} already", new.name)));
                }
                if self.cluster.reservations.len() >= MAX_RESERVATIONS {
                    return Err(RefusalCode::Limit
                        .because(format!("a cluster has at most {MAX_RESERVATIONS} reservations")));
                }
                let new = self.vetted(new, pick)?;
                let name = new.name.clone();
                self.cluster.add_reservation(new);
                name
            }
            ReservationChange::Replace(new, pick) => {
                let id = self.cluster.reservation(&new.name)?.id;
                let new = self.vetted(new, pick)?;
                let booked = self.cluster.reservations.iter_mut().filter(|booked| booked.id == id);
                booked.for_each(|booked| booked.reservation.clone_from(&new));
                new.name
            }
            ReservationChange::Delete(name) => {
                self.cluster.reservation(&name)?;
                let unfinished = self.table.jobs.iter().filter(|(_, entry)| !entry.state().is_finished());
                let mut jobs = unfinished.map(|(_, entry)| entry.peek());
                if let Some(entry) = jobs.find(|entry| entry.spec.request.reservation.as_ref() == Some(&name))
                {
                    let detail =
                        format!("job {} names it; cancel that, or update its ReservationName", entry.job.id);
                    return Err(RefusalCode::ReservationInUse.because(detail));
                }
                self.cluster.reservations.retain(|booked| booked.reservation.name != name);
                name
            }
        };
        self.follow_reservations();
        for id in self.running_jobs() {
            if self.table[id].spec.request.reservation.as_ref() == Some(&name) {
                self.table.edit(id).cutoff = self.cutoff(id).or(Some(self.now));
            }
        }
        self.reclassify(|entry| entry.spec.request.reservation.as_ref() == Some(&name));
        self.settle();
        Ok(name)
    }

    /// When the reservation of a job that runs now closes.
    pub(crate) fn cutoff(&self, id: JobId) -> Option<Timestamp> {
        let booked = self.cluster.reservation(self.table[id].spec.request.reservation.as_ref()?).ok()?;
        let window =
            booked.reservation.window(self.now).filter(|window| window.start <= self.now.seconds())?;
        Some(Timestamp::from_seconds(window.end))
    }

    pub(crate) fn may_use_reservation(&self, owner: &User, request: &JobRequest) -> bool {
        let booked = request.reservation.as_ref().and_then(|name| self.cluster.reservation(name).ok());
        booked.is_some_and(|booked| {
            let account = request.account.as_deref().unwrap_or(ROOT);
            let above = self.cluster.accounts.lineage(account).map(|(name, _)| name.as_str());
            booked.reservation.admits(&owner.name, &above.chain([account]).collect::<Vec<_>>())
        })
    }

    /// Has the scheduler look again whenever a reservation opens or closes, and drops those that are over.
    pub(crate) fn turn_calendar(&mut self) {
        if self.calendar_turns.is_none_or(|at| at > self.now) {
            return;
        }
        let before = self.cluster.reservations.len();
        self.cluster.reservations.retain(|booked| booked.reservation.window(self.now).is_some());
        if self.cluster.reservations.len() < before {
            self.follow_reservations();
        }
        self.calendar_turns =
            self.cluster.ledger.calendar.next_change(self.now.seconds()).map(Timestamp::from_seconds);
        self.replan();
    }

    fn follow_reservations(&mut self) {
        self.cluster.build_calendar(&mut self.changes);
        self.calendar_turns =
            self.cluster.ledger.calendar.next_change(self.now.seconds()).map(Timestamp::from_seconds);
        let all = self.cluster.reservations.iter().map(|booked| booked.reservation.clone());
        self.writes.push(Write::Reservations(all.collect()));
    }

    fn vetted(&self, mut new: Reservation, pick: Option<NodePick>) -> Result<Reservation, Refusal> {
        let is_word = |word: &String| {
            (1..=128).contains(&word.len())
                && !word.contains(|c: char| c.is_whitespace() || c.is_control() || c == ',')
        };
        if let Some(bad) =
            [&new.name].into_iter().chain(&new.users).chain(&new.accounts).find(|word| !is_word(word))
        {
            return Err(invalid(format!("{bad:.200} is empty, too long, or holds a space or a comma")));
        }
        if new.users.is_empty() && new.accounts.is_empty() {
            return Err(invalid("a reservation needs Users or Accounts"));
        }
        let accounts = &self.cluster.accounts;
        let is_unknown = |name: &&String| {
            accounts.has_accounts() && !accounts.accounts.contains_key(name.trim_start_matches('-'))
        };
        if let Some(name) = new.accounts.iter().find(is_unknown) {
            return Err(RefusalCode::InvalidAccount.because(format!("there is no account {name}")));
        }
        let between = new.period().map(|period| {
            if matches!(new.repeat, Some(Repeat::Weekly)) { period } else { period.min(86_400) }
        });
        if !(1..=between.unwrap_or(MAX_SECONDS)).contains(&new.seconds)
            || new.start.seconds() > self.now.seconds() + MAX_SECONDS
        {
            return Err(invalid(
                "it must last some time, end before it comes round again, and lie within a century",
            ));
        }
        let window = new.window(self.now).ok_or_else(|| invalid("it would be over already"))?;
        let nodes = match pick {
            Some(pick) => self.pick_nodes(&new, window, &pick)?,
            None => self.cluster.partition_nodes(&new.nodes)?,
        };
        if nodes.is_empty() {
            return Err(invalid("a reservation needs Nodes, NodeCnt or PartitionName"));
        }
        if let Some(other) = self.rivals(&new).find(|other| other.nodes.intersects(&nodes)) {
            let (name, shared) =
                (&other.reservation.name, self.cluster.host_list(other.nodes.intersection(&nodes).iter()));
            return Err(RefusalCode::ReservationOverlap
                .because(format!("reservation {name} has {shared} then; Flags=OVERLAP allows that")));
        }
        if let Some((node, job)) =
            nodes.iter().find_map(|node| Some((node, self.job_in_the_way(&new, window, node)?)))
        {
            let node = &self.cluster.nodes[node as usize].name;
            return Err(RefusalCode::NodesBusy.because(format!(
                "job {job} may still be running on {node} then; Flags=IGNORE_JOBS allows that"
            )));
        }
        new.nodes = self.cluster.host_list(nodes.iter());
        Ok(new)
    }

    /// The reservations that may not share a node with this one.
    fn rivals<'a>(&'a self, new: &'a Reservation) -> impl Iterator<Item = &'a Booked> {
        self.cluster.reservations.iter().filter(move |Booked { reservation: other, .. }| {
            other.name != new.name
                && ![new, other].iter().any(|either| either.maintenance || either.overlap)
                && ever_overlap(new, other, self.now)
        })
    }

    fn job_in_the_way(&self, new: &Reservation, window: Window, node: u32) -> Option<JobId> {
        let had_it = self.cluster.reservation(&new.name).is_ok_and(|old| {
            old.nodes.contains(node)
                && old.reservation.window(self.now).is_some_and(|old| old.start <= window.start)
        });
        let mut jobs = self.cluster.nodes[node as usize].jobs.iter().filter(|_| !new.ignore_jobs && !had_it);
        let runs_on = |&&id: &&JobId| {
            let entry = &self.table[id];
            entry.job.state != JobState::Completing
                && entry.run.as_ref().is_some_and(|run| run.running.end > window.start)
        };
        jobs.find(runs_on).copied()
    }

    /// Of the nodes that are up and free then, the idle and the light come first.
    fn pick_nodes(&self, new: &Reservation, window: Window, pick: &NodePick) -> Result<NodeSet, Refusal> {
        let cluster = &self.cluster;
        let pool = match &pick.partition {
            Some(name) => cluster.partitions[cluster.partition(name)? as usize].1.clone(),
            None if !new.nodes.is_empty() => cluster.partition_nodes(&new.nodes)?,
            None => {
                let default = cluster.partitions.iter().find(|(partition, _)| partition.default);
                default.map_or_else(|| cluster.order.iter().copied().collect(), |(_, nodes)| nodes.clone())
            }
        };
        let constraint = pick.constraint.as_deref().map(str::parse::<Constraint>).transpose();
        let constraint =
            constraint.map_err(|error| RefusalCode::InvalidFeature.because(error.to_string()))?;
        if constraint.as_ref().is_some_and(|all| !all.alternatives.is_empty() || !all.counts.is_empty()) {
            return Err(RefusalCode::InvalidFeature
                .because("the Features of a reservation take no counts or brackets"));
        }
        let wanted = constraint.and_then(|constraint| constraint.every_node);
        let suits = |&node: &u32| {
            wanted.as_ref().is_none_or(|expr| expr.matches(&cluster.nodes[node as usize].hardware.features))
        };
        let Some(count) = pick.count else { return Ok(pool.iter().filter(suits).collect()) };
        let rivals: Vec<_> = self.rivals(new).collect();
        let is_free = |&node: &u32| {
            cluster.ledger.node(node).up
                && !rivals.iter().any(|other| other.nodes.contains(node))
                && self.job_in_the_way(new, window, node).is_none()
        };
        let mut free: Vec<u32> = pool.iter().filter(suits).filter(is_free).collect();
        if free.len() < count as usize {
            return Err(RefusalCode::NodesBusy.because(format!(
                "it asks for {count} nodes, and {} that suit it are free then",
                free.len()
            )));
        }
        let own = cluster.reservation(&new.name).ok();
        free.sort_by_key(|&index| {
            let node = &cluster.nodes[index as usize];
            (!own.is_some_and(|own| own.nodes.contains(index)), !node.jobs.is_empty(), node.weight())
        });
        Ok(free.into_iter().take(count as usize).collect())
    }
}
