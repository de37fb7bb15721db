//! Asks the nodes about what `muster doctor` cannot see from the controller's records.

use crate::driver::Driver;
use crate::now;
use crate::requests::{Service, internal};
use muster_model::{Refusal, Timestamp, User};
use muster_wire::relay::Host;
use muster_wire::{Examined, NodeQuestion, Reply};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

/// Each costs every node a look-up, which may go to a directory server.
const MAX_USERS: usize = 32;
const MAX_PROBES_AT_ONCE: usize = 256;
const MAX_SKEW_SECONDS: u64 = 5;

/// The node read its clock at some time between the question and the answer.
fn skew(clock: Timestamp, asked: Timestamp, answered: Timestamp) -> Option<String> {
    let (ahead, behind) = (clock.0.saturating_sub(answered.0) / 1000, asked.0.saturating_sub(clock.0) / 1000);
    let (seconds, way) = if ahead > 0 { (ahead, "ahead of") } else { (behind, "behind") };
    (seconds >= MAX_SKEW_SECONDS).then(|| {
        format!("its clock is {seconds} s or more {way} the controller's, which falsifies accounting; run chrony on both")
    })
}

impl Service {
    /// `asker` is the host on which the doctor runs, and so most likely `srun` too.
    pub async fn examine(
        self: &Arc<Self>,
        caller: User,
        only: Option<BTreeSet<String>>,
        asker: Host,
    ) -> Result<Reply, Refusal> {
        let owners = |driver: &mut Driver| BTreeMap::from_iter(driver.core.latest_users().take(MAX_USERS));
        let mut users = self.users.core.ask(owners).await?;
        users.insert(caller.uid, caller.name);
        let (question, nodes, asked) =
            (NodeQuestion::Examine { users, asker }, self.users.nodes.clone(), now());
        let is_meant = move |node: &str| only.as_ref().is_none_or(|only| only.contains(node));
        let ask =
            move || nodes.ask::<Examined>(|node| Vec::from_iter(is_meant(node).then(|| question.clone())));
        let (answers, answered) = (tokio::task::spawn_blocking(ask).await.map_err(internal)?, now());

        let silence =
            "it did not answer in time; see its daemon's log, and whether looking up a user hangs there";
        let mut found: Vec<_> = answers.silent.into_iter().map(|node| (node, silence.to_owned())).collect();
        let (mut probes, turns) = (JoinSet::new(), Arc::new(Semaphore::new(MAX_PROBES_AT_ONCE)));
        for (node, Examined { clock, host, problems }) in answers.given {
            found.extend(
                problems.into_iter().chain(skew(clock, asked, answered)).map(|text| (node.clone(), text)),
            );
            let (relay, turns) = (self.own.relay.clone(), turns.clone());
            probes.spawn(async move {
                let _turn = turns.acquire().await;
                Some((node, relay.probe(&host?).await?))
            });
        }
        found.extend(probes.join_all().await.into_iter().flatten());
        Ok(Reply::Problems(found))
    }
}

#[test]
fn only_a_clock_that_no_delay_explains_is_skewed() {
    let found = |seconds| {
        skew(Timestamp::from_seconds(seconds), Timestamp::from_seconds(100), Timestamp::from_seconds(110))
    };
    assert_eq!([96, 105, 114].map(found), [None, None, None]);
    assert!(
        found(170).unwrap().contains("60 s or more ahead")
            && found(90).unwrap().contains("10 s or more behind")
    );
}
