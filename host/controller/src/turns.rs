//! A user who floods the controller waits behind their own requests, and not in front of others'.

use muster_wire::Request;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A client that has stopped reading holds up its own user no longer than this.
const LONGEST_TURN: Duration = Duration::from_secs(30);

/// How much each user may have under way at once.
const LISTINGS: usize = 4;
const SUBMITTED_JOBS: usize = 64;
const OTHERS: usize = 8;
/// Each is told of every commit, for as long as it likes.
const WATCHES: usize = 32;

/// Apart, so that a flood of listings does not keep its user from cancelling what causes it.
struct Lanes {
    listings: Arc<Semaphore>,
    submitted: Arc<Semaphore>,
    watches: Arc<Semaphore>,
    others: Arc<Semaphore>,
}

#[derive(Default)]
pub struct Turns(Mutex<FxHashMap<u32, Arc<Lanes>>>);

/// A lane, and how much of it a request takes.
pub struct Claim(fn(&Lanes) -> &Arc<Semaphore>, usize);

impl Claim {
    pub fn of(request: &Request) -> Self {
        use Request::*;
        match request {
            // These last as long as a job or a step does, and cost nothing meanwhile.
            _ if request.outlasts_outages() => Self(|lanes| &lanes.others, 0),
            Watch => Self(|lanes| &lanes.watches, 1),
            Submit(jobs) if jobs.iter().all(|job| !job.test_only) => {
                Self(|lanes| &lanes.submitted, jobs.len().clamp(1, SUBMITTED_JOBS))
            }
            Submit(_)
            | Jobs(_)
            | BriefJobs(_)
            | Find(_)
            | History(_)
            | Steps(_)
            | Cluster { .. }
            | Shares
            | Factors(_)
            | Estimate
            | Why(_) => Self(|lanes| &lanes.listings, 1),
            _ => Self(|lanes| &lanes.others, 1),
        }
    }
}

pub struct Turn {
    place: Option<OwnedSemaphorePermit>,
    lanes: Arc<Lanes>,
}

impl Turn {
    pub async fn spend<T>(self, work: impl Future<Output = T>) -> T {
        let expiry = async {
            tokio::time::sleep(LONGEST_TURN).await;
            let _kept = self.place.filter(|place| Arc::ptr_eq(place.semaphore(), &self.lanes.watches));
            std::future::pending().await
        };
        tokio::select! { biased; done = work => done, never = expiry => never }
    }
}

impl Turns {
    /// Completes once the user has room for the request.
    pub async fn take(&self, uid: u32, Claim(lane, size): Claim) -> Turn {
        let lanes = self.lanes(uid);
        Turn { place: lane(&lanes).clone().acquire_many_owned(size as u32).await.ok(), lanes }
    }

    fn lanes(&self, uid: u32) -> Arc<Lanes> {
        let mut all = self.0.lock();
        // A host may name any uid, so those that are idle must not pile up.
        if all.len() == all.capacity() && !all.contains_key(&uid) {
            all.retain(|_, lanes| Arc::strong_count(lanes) > 1);
        }
        let [listings, submitted, watches, others] =
            [LISTINGS, SUBMITTED_JOBS, WATCHES, OTHERS].map(|size| Semaphore::new(size).into());
        all.entry(uid).or_insert_with(|| Arc::new(Lanes { listings, submitted, watches, others })).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    #[tokio::test]
    async fn a_flood_waits_behind_itself_and_holds_up_no_other_user_or_lane() {
        let (turns, begun, gate) =
            (Arc::new(Turns::default()), Arc::new(AtomicUsize::new(0)), Arc::new(Semaphore::new(0)));
        let listing = || Claim::of(&Request::Jobs(Default::default()));
        let mut flood = tokio::task::JoinSet::new();
        for _ in 0..200 {
            let (turns, begun, gate) = (turns.clone(), begun.clone(), gate.clone());
            let work = async move {
                begun.fetch_add(1, Relaxed);
                drop(gate.acquire().await);
            };
            flood.spawn(async move { turns.take(1, listing()).await.spend(work).await });
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
        let _others = (turns.take(2, listing()).await, turns.take(1, Claim::of(&Request::Status)).await);
        assert_eq!(begun.load(Relaxed), LISTINGS);
        gate.add_permits(1);
        flood.join_all().await;
        assert_eq!(begun.load(Relaxed), 200);
    }
}
