//! The leader brings Raft's members into line with the configuration's, one step at a time.

use crate::types::Member;
use crate::{Leadership, ReplicaError, raft_error};
use muster_model::{ControllerRole, ControllerView};
use openraft::{ChangeMembers, Instant as _};
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;
use tokio::sync::watch;

const LOOK_EVERY: Duration = Duration::from_millis(200);
const SILENT_AFTER: Duration = Duration::from_secs(1);
/// A member gets its vote once it lacks no more groups than this.
const CAUGHT_UP: u64 = 100;

/// A member as the leader sees it.
struct Seen {
    id: u64,
    member: Member,
    role: ControllerRole,
    behind: Option<u64>,
}

impl Leadership {
    /// `wanted` has each one's address by name.
    pub async fn keep_members(&self, wanted: watch::Receiver<BTreeMap<String, String>>) -> Infallible {
        let mut last_failure = String::new();
        loop {
            let members = wanted.borrow().clone();
            if let Err(error) = self.step_towards(&members).await
                && std::mem::replace(&mut last_failure, error.to_string()) != last_failure
            {
                tracing::warn!("cannot change the controllers yet: {error}");
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    pub fn view(&self, wanted: &BTreeMap<String, String>) -> Vec<ControllerView> {
        let mut seen = self.seen();
        // Of two stores with one name, the one that is joining is the one that is there.
        seen.sort_by_key(|seen| seen.role == ControllerRole::Joining);
        let unreached = wanted
            .iter()
            .map(|(name, address)| (name.clone(), (address.clone(), ControllerRole::Joining, None)));
        let known = seen
            .into_iter()
            .map(|Seen { member, role, behind, .. }| (member.name, (member.address, role, behind)));
        let all: BTreeMap<_, _> = unreached.chain(known).collect();
        all.into_iter()
            .map(|(name, (address, role, behind))| ControllerView { name, address, role, behind })
            .collect()
    }

    fn seen(&self) -> Vec<Seen> {
        self.replica.metrics(|metrics| {
            let members = metrics.membership_config.membership();
            let see = |(&id, member): (&u64, &Member)| {
                let heard = metrics.heartbeat.as_ref().and_then(|all| *all.get(&id)?);
                let role = match members.voter_ids().any(|voter| voter == id) {
                    _ if id == metrics.id => ControllerRole::Leader,
                    false => ControllerRole::Joining,
                    true if heard.is_some_and(|at| at.elapsed() < SILENT_AFTER) => ControllerRole::Follower,
                    true => ControllerRole::Silent,
                };
                let has = metrics.replication.as_ref().and_then(|all| *all.get(&id)?);
                let behind =
                    has.zip(metrics.last_log_index).map(|(has, last)| last.saturating_sub(has.index));
                Seen { id, member: member.clone(), role, behind }
            };
            members.nodes().map(see).collect()
        })
    }

    async fn step_towards(&self, wanted: &BTreeMap<String, String>) -> Result<(), ReplicaError> {
        let (raft, network, seen) = (&self.replica.raft, &self.replica.network, self.seen());
        let is_well = |seen: &Seen| matches!(seen.role, ControllerRole::Leader | ControllerRole::Follower);
        let is_joint = self
            .replica
            .metrics(|metrics| metrics.membership_config.membership().get_joint_config().len() > 1);
        if !is_joint
            && seen.len() == wanted.len()
            && seen.iter().all(|seen| is_well(seen) && wanted.contains_key(&seen.member.name))
        {
            return Ok(());
        }
        let (answered, origin) = (network.survey(wanted).await, *network.own.origin.lock());
        for (name, standing) in &answered {
            if standing.origin.is_some_and(|theirs| Some(theirs) != origin) {
                return Err(ReplicaError::Refused(format!("{name} belongs to another group of controllers")));
            }
            if !seen.iter().any(|seen| seen.id == standing.id) {
                tracing::info!("{name} is being sent the cluster's state");
                let member = Member { name: name.clone(), address: wanted[name].clone() };
                return raft.add_learner(standing.id, member, false).await.map(drop).map_err(raft_error);
            }
        }
        let is_current = |seen: &&Seen| {
            wanted.contains_key(&seen.member.name)
                && answered.get(&seen.member.name).is_none_or(|standing| standing.id == seen.id)
        };
        let is_ready = |seen: &&Seen| {
            seen.role != ControllerRole::Joining
                || answered.contains_key(&seen.member.name)
                    && seen.behind.is_some_and(|behind| behind <= CAUGHT_UP)
        };
        let ids = |seen: &mut dyn Iterator<Item = &Seen>| seen.map(|seen| seen.id).collect::<BTreeSet<_>>();
        let voters = ids(&mut seen.iter().filter(|seen| seen.role != ControllerRole::Joining));
        let next = ids(&mut seen.iter().filter(is_current).filter(is_ready));
        let stale = &ids(&mut seen.iter().filter(|seen| !is_current(seen))) - &voters;
        let present = seen.iter().filter(|seen| {
            next.contains(&seen.id) && (is_well(seen) || answered.contains_key(&seen.member.name))
        });
        // Nobody leaves before all who replace them are ready, and two would be less sure than one.
        let is_sound = 2 * present.count() > next.len()
            && (next.len() == wanted.len() || next.is_superset(&voters) && next.len() > 2);
        if !stale.is_empty() {
            raft.change_membership(ChangeMembers::RemoveNodes(stale), false).await.map_err(raft_error)?;
        } else if is_sound && (is_joint || next != voters) {
            raft.change_membership(next, false).await.map_err(raft_error)?;
            tracing::info!(
                "the controllers are now {}",
                self.seen().iter().map(|seen| &*seen.member.name).collect::<Vec<_>>().join(", ")
            );
        }
        Ok(())
    }
}
