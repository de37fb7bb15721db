//! Fair Tree: every user of an account that is ahead of its sibling outranks every user of the sibling.

use muster_sdk::priority::{Member, Standing, Usage};

/// The tree is ranked again after this long, or as soon as one user's usage has moved by `DRIFT`.
const PERIOD_SECONDS: u64 = 300;
const DRIFT: f64 = 0.1;

#[derive(Default)]
struct Entry {
    member: Option<Member>,
    meter: Option<Usage>,
    /// Without the accounts that have no shares of their own, whose children stand in their place.
    children: Vec<usize>,
    /// These three are as of the last ranking.
    usage: f64,
    level: f64,
    factor: f64,
}

/// By id of member, which the host keeps small.
#[derive(Default)]
pub struct Tree {
    entries: Vec<Entry>,
    roots: Vec<usize>,
    users: usize,
    half_life: u64,
    linked: bool,
    fresh_until: u64,
}

impl Tree {
    pub fn set_half_life(&mut self, seconds: u64) {
        (self.half_life, self.fresh_until) = (seconds, 0);
    }

    pub fn set_member(&mut self, id: u32, member: Option<Member>) {
        let entry = self.entry(id);
        entry.meter = entry.meter.take().filter(|_| member.is_some());
        entry.member = member;
        (self.linked, self.fresh_until) = (false, 0);
    }

    pub fn set_usage(&mut self, usage: Usage) {
        let (member, since) = (usage.member, usage.since as u64);
        self.entry(member).meter = Some(usage);
        self.check_drift(member, since);
    }

    pub fn check_drift(&mut self, member: u32, now: u64) {
        if let Some(Entry { meter: Some(meter), usage, .. }) = self.entries.get(member as usize)
            && (meter.at(now, self.half_life) - usage).abs() > usage * DRIFT
        {
            self.fresh_until = 0;
        }
    }

    /// From 1 for the user who is furthest below their share, down to just above 0.
    pub fn factor(&self, member: u32) -> f64 {
        self.entries.get(member as usize).map_or(0.0, |entry| entry.factor)
    }

    pub fn standings(&self) -> Vec<Standing> {
        let standing = |Entry { member, level, factor, .. }: &Entry| {
            let member = member
                .filter(|member| member.parent.is_some() && (member.is_user || member.shares.is_some()))?;
            Some(Standing { member: member.id, level: *level, factor: member.is_user.then_some(*factor) })
        };
        self.entries.iter().filter_map(standing).collect()
    }

    /// Whether it was due to be ranked.
    pub fn refresh(&mut self, now: u64) -> bool {
        if now < self.fresh_until {
            return false;
        }
        self.fresh_until = now + PERIOD_SECONDS;
        if !std::mem::replace(&mut self.linked, true) {
            self.link();
        }
        let (roots, mut ranks) = (self.roots.clone(), (self.users, self.users));
        roots.iter().for_each(|&root| self.weigh(root, now));
        self.rank_children(&roots, false, &mut ranks);
        true
    }

    fn entry(&mut self, id: u32) -> &mut Entry {
        self.entries.resize_with(self.entries.len().max(id as usize + 1), Entry::default);
        &mut self.entries[id as usize]
    }

    fn link(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.children.clear());
        (self.roots, self.users) = (Vec::new(), 0);
        let members: Vec<Member> = self.entries.iter().filter_map(|entry| entry.member).collect();
        let is_passed_over =
            |member: &Member| !member.is_user && member.shares.is_none() && member.parent.is_some();
        for member in members.iter().filter(|member| !is_passed_over(member)) {
            let parent = |child: &Member| self.entries.get(child.parent? as usize)?.member;
            match std::iter::successors(parent(member), parent).find(|above| !is_passed_over(above)) {
                Some(above) => self.entries[above.id as usize].children.push(member.id as usize),
                None => self.roots.push(member.id as usize),
            }
            self.users += usize::from(member.is_user);
        }
    }

    /// Sums usage up the tree, and gives each child its share of the shares over its share of the usage.
    fn weigh(&mut self, at: usize, now: u64) {
        let children = std::mem::take(&mut self.entries[at].children);
        children.iter().for_each(|&child| self.weigh(child, now));
        let shares_of = |entry: &Entry| entry.member.and_then(|member| member.shares).map(f64::from);
        let shares: f64 = children.iter().filter_map(|&child| shares_of(&self.entries[child])).sum();
        let own = self.entries[at].meter.as_ref().map_or(0.0, |meter| meter.at(now, self.half_life));
        let usage = own + children.iter().map(|&child| self.entries[child].usage).sum::<f64>();
        for &child in &children {
            let entry = &mut self.entries[child];
            entry.level = match shares_of(entry) {
                Some(0.0) => 0.0,
                Some(own) if entry.usage > 0.0 => (own / shares) / (entry.usage / usage),
                _ => f64::INFINITY,
            };
        }
        (self.entries[at].usage, self.entries[at].children) = (usage, children);
    }

    /// The children of accounts that tie are ranked together. `ranks` are the last that was given
    /// and the next, and `tied` says that the first user shares the last.
    fn rank_children(&mut self, accounts: &[usize], mut tied: bool, ranks: &mut (usize, usize)) {
        let is_user = |entry: &Entry| entry.member.is_some_and(|member| member.is_user);
        let children = accounts.iter().flat_map(|&account| &self.entries[account].children);
        let mut all: Vec<(f64, bool, usize)> =
            children.map(|&at| (self.entries[at].level, is_user(&self.entries[at]), at)).collect();
        all.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
        for equals in all.chunk_by(|a, b| a.0 == b.0) {
            let (users, accounts) = equals.split_at(equals.partition_point(|child| child.1));
            for &(_, _, user) in users {
                let rank = if std::mem::replace(&mut tied, true) { ranks.0 } else { ranks.1 };
                *ranks = (rank, ranks.1 - 1);
                self.entries[user].factor = rank as f64 / self.users as f64;
            }
            if !accounts.is_empty() {
                self.rank_children(&accounts.iter().map(|child| child.2).collect::<Vec<_>>(), tied, ranks);
            }
            tied = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parent, shares, and for a user their usage. The id is the position.
    fn ranked(rows: &[(u32, Option<u32>, Option<f64>)]) -> Tree {
        let mut tree = Tree::default();
        for (id, &(parent, shares, usage)) in (0..).zip(rows) {
            tree.set_member(
                id,
                Some(Member { id, parent: (id > 0).then_some(parent), is_user: usage.is_some(), shares }),
            );
            tree.set_usage(Usage {
                member: id,
                usage: usage.unwrap_or(0.0),
                since: 0.0,
                rate: 0.0,
                recent: Vec::new(),
            });
        }
        assert!(tree.refresh(0));
        tree
    }

    /// LevelFS and FairShare are as `sshare` of Slurm 22.05 gave them for this tree and usage.
    #[test]
    fn the_numbers_are_slurms() {
        let rows = [
            ((0, Some(1), None), ""),
            ((0, Some(1), Some(0.0)), "inf 1.000000"),
            ((0, Some(10), None), "0.470588"),
            ((2, Some(1), Some(500.0)), "0.333333 0.125000"),
            ((2, Some(1), Some(0.0)), "inf 0.375000"),
            ((2, Some(1), Some(0.0)), "inf 0.375000"),
            ((0, Some(40), None), "1.344538"),
            ((6, Some(1), None), "0.583333"),
            ((7, None, Some(100.0)), "inf 0.625000"),
            ((7, Some(2), Some(200.0)), "1.500000 0.500000"),
            ((6, Some(3), None), "1.312500"),
            ((10, Some(1), Some(300.0)), "0.666667 0.750000"),
            ((10, Some(1), Some(100.0)), "2.000000 0.875000"),
        ];
        let shown = |of: &Standing| {
            format!("{:.6}{}", of.level, of.factor.map(|factor| format!(" {factor:.6}")).unwrap_or_default())
        };
        let standings = ranked(&rows.map(|(row, _)| row)).standings();
        assert_eq!(standings.iter().map(shown).collect::<Vec<_>>(), rows.map(|(_, wanted)| wanted)[1..]);
    }

    #[test]
    fn the_users_of_accounts_that_tie_are_ranked_together() {
        let (account, user) =
            (|parent| (parent, Some(1), None), |parent, usage| (parent, Some(1), Some(usage)));
        let tree = ranked(&[
            account(0),
            account(0),
            account(0),
            user(1, 10.0),
            user(1, 90.0),
            user(2, 40.0),
            user(2, 60.0),
        ]);
        assert_eq!([3, 5, 6, 4].map(|user| tree.factor(user)), [1.0, 0.75, 0.5, 0.25]);
    }

    #[test]
    fn a_small_change_of_usage_waits_for_the_period_and_a_large_one_does_not() {
        let mut tree = ranked(&[(0, Some(1), None), (0, Some(1), Some(1000.0))]);
        let usage = |usage| Usage { member: 1, usage, since: 5.0, rate: 0.0, recent: Vec::new() };
        tree.set_usage(usage(1050.0));
        assert!(!tree.refresh(5));
        tree.set_usage(usage(1200.0));
        assert!(tree.refresh(5) && !tree.refresh(6) && tree.refresh(5 + PERIOD_SECONDS));
    }
}
