//! The tree as the priority plugin knows it, and what each user has run in each account.

use muster_model::accounts::{Accounts, Holder, ROOT, Shares};
use muster_model::plan::{Change, Member};
use muster_model::record::{PastRun, Tally, Write};
use muster_model::{ShareRow, Timestamp};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// How many of a user's last runs are remembered.
const RECENT_RUNS: usize = 8;

struct Entry {
    /// Account and user. An account's own has no user.
    names: Arc<(String, String)>,
    member: Option<Member>,
    tally: Arc<Tally>,
    running: u32,
}

/// Ids are positions, and stay with their names.
#[derive(Default)]
pub struct Members {
    entries: Vec<Entry>,
    ids: BTreeMap<(String, String), u32>,
    /// In seconds.
    pub half_life: u64,
    untold: BTreeSet<u32>,
    unsaved: BTreeSet<u32>,
}

impl Members {
    /// The jobs that were running are counted in again afterwards.
    pub fn restore(&mut self, (account, user): (String, String), tally: Tally, now: Timestamp) {
        let id = self.id(&account, &user);
        self.entries[id as usize].tally = Arc::new(tally);
        self.edit(id, now).rate = 0.0;
    }

    /// Users who have run in the root account keep their place there, in it or not.
    pub fn follow(&mut self, accounts: &Accounts, changes: &mut Vec<Change>, writes: &mut Vec<Write>) {
        accounts.accounts.keys().for_each(|account| _ = self.id(account, ""));
        for (user, person) in &accounts.users {
            person.associations.keys().for_each(|(account, _)| _ = self.id(account, user));
        }
        for id in 0..self.entries.len() as u32 {
            let entry = &self.entries[id as usize];
            let (account, user) = &*entry.names;
            let id_of = |account: &String| self.ids.get(&(account.clone(), String::new())).copied();
            let member = if user.is_empty() {
                let own = accounts.accounts.get(account);
                own.map(|own| Member {
                    parent: own.parent.as_ref().and_then(id_of),
                    is_user: false,
                    shares: own.terms.shares.own(),
                })
            } else {
                let is_guest = account == ROOT && (entry.running > 0 || entry.tally.usage > 0.0);
                let shares = accounts.shares(user, account).or(is_guest.then(Shares::default));
                shares.map(|shares| Member { parent: id_of(account), is_user: true, shares: shares.own() })
            };
            let entry = &mut self.entries[id as usize];
            if std::mem::replace(&mut entry.member, member) != member {
                changes.push(Change::Member(id, member));
            }
            if member.is_none() && entry.running == 0 && *entry.tally != Tally::default() {
                entry.tally = Arc::default();
                writes.push(Write::Tally(entry.names.clone(), None));
                _ = (self.untold.remove(&id), self.unsaved.remove(&id));
            }
        }
    }

    /// A user who is not in the account is a guest of the root.
    pub fn of_user(&mut self, account: &str, user: &str, changes: &mut Vec<Change>) -> u32 {
        let known = self.ids.get(&(account.into(), user.into()));
        if let Some(&id) = known.filter(|&&id| self.entries[id as usize].member.is_some()) {
            return id;
        }
        let (id, parent) = (self.id(ROOT, user), Some(self.id(ROOT, "")));
        if self.entries[id as usize].member.is_none() {
            self.entries[id as usize].member = Some(Member { parent, is_user: true, shares: Some(1) });
            changes.push(Change::Member(id, self.entries[id as usize].member));
        }
        id
    }

    /// A job begins to be billed at this rate.
    pub fn begin(&mut self, id: u32, rate: f64, now: Timestamp) {
        self.entries[id as usize].running += 1;
        self.edit(id, now).rate += rate;
    }

    pub fn end(&mut self, id: u32, rate: f64, now: Timestamp) {
        self.entries[id as usize].running -= 1;
        // Exactly 0, whatever rounding has left.
        let is_idle = self.entries[id as usize].running == 0;
        let tally = self.edit(id, now);
        tally.rate = if is_idle { 0.0 } else { (tally.rate - rate).max(0.0) };
    }

    pub fn remember(&mut self, id: u32, run: PastRun, now: Timestamp) {
        let recent = &mut self.edit(id, now).recent;
        recent.truncate(RECENT_RUNS - 1);
        recent.insert(0, run);
    }

    /// An account's usage is that of everyone beneath it.
    pub fn reset(&mut self, holder: &Holder, now: Timestamp) {
        let top = match holder {
            Holder::Account(account) => self.ids.get(&(account.clone(), String::new())),
            Holder::User { user, account, .. } => self.ids.get(&(account.clone(), user.clone())),
            Holder::Qos(_) => None,
        };
        let Some(&top) = top else { return };
        for id in 0..self.entries.len() as u32 {
            let is_user = self.entries[id as usize].member.is_some_and(|member| member.is_user);
            if is_user && self.lineage(id).any(|above| above == top) {
                self.edit(id, now).usage = 0.0;
            }
        }
    }

    pub fn tell(&mut self, changes: &mut Vec<Change>) {
        let untold = std::mem::take(&mut self.untold).into_iter();
        changes.extend(untold.map(|id| Change::Tally(id, self.entries[id as usize].tally.clone())));
    }

    pub fn save(&mut self, writes: &mut Vec<Write>) {
        let unsaved = std::mem::take(&mut self.unsaved).into_iter().map(|id| &self.entries[id as usize]);
        writes.extend(unsaved.map(|entry| Write::Tally(entry.names.clone(), Some(entry.tally.clone()))));
    }

    /// Each with its id. An account is followed by its users, and then by its accounts.
    pub fn rows(&self, now: Timestamp) -> Vec<(u32, ShareRow)> {
        let mut children = BTreeMap::<Option<u32>, Vec<u32>>::new();
        for &id in self.ids.values() {
            if let Some(member) = self.entries[id as usize].member {
                children.entry(member.parent).or_default().push(id);
            }
        }
        let (mut rows, mut open) =
            (Vec::new(), Vec::from_iter(children.remove(&None).into_iter().flatten().map(|id| (id, None))));
        while let Some((id, parent)) = open.pop() {
            let Entry { names, member, tally, .. } = &self.entries[id as usize];
            let mut below = children.remove(&Some(id)).unwrap_or_default();
            below.sort_by_key(|&child| self.entries[child as usize].names.1.is_empty());
            open.extend(below.into_iter().rev().map(|child| (child, Some(rows.len()))));
            rows.push((
                id,
                ShareRow {
                    account: names.0.clone(),
                    user: Some(names.1.clone()).filter(|user| !user.is_empty()),
                    parent,
                    shares: member.and_then(|member| member.shares).map_or(Shares::Parent, Shares::Own),
                    usage: tally.meter().read(now.0 as f64 / 1000.0, self.half_life),
                    level: None,
                    factor: None,
                },
            ));
        }
        for at in (0..rows.len()).rev() {
            let ShareRow { parent, usage, .. } = rows[at].1;
            parent.into_iter().for_each(|parent| rows[parent].1.usage += usage);
        }
        rows
    }

    fn lineage(&self, id: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(id), |&id| self.entries[id as usize].member?.parent)
    }

    fn id(&mut self, account: &str, user: &str) -> u32 {
        *self.ids.entry((account.into(), user.into())).or_insert_with_key(|names| {
            self.entries.push(Entry {
                names: Arc::new(names.clone()),
                member: None,
                tally: Arc::default(),
                running: 0,
            });
            self.entries.len() as u32 - 1
        })
    }

    /// The tally, brought up to now.
    fn edit(&mut self, id: u32, now: Timestamp) -> &mut Tally {
        _ = (self.untold.insert(id), self.unsaved.insert(id));
        let tally = Arc::make_mut(&mut self.entries[id as usize].tally);
        (tally.usage, tally.since) = (tally.meter().read(now.0 as f64 / 1000.0, self.half_life), now);
        tally
    }
}
