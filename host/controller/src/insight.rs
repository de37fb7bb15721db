//! Questions about the queue that take plugins to answer. They are put to fresh instances, on a copy.

use crate::listing::Slices;
use crate::now;
use crate::requests::{Service, internal};
use crate::worker::stopping;
use muster_core::{Core, Listing, Trial};
use muster_model::*;
use muster_runtime::Forecaster;
use std::time::Instant;
use tokio::sync::{Mutex, oneshot};

/// Estimates are kept for this many times as long as they took, so that they cannot fill a CPU.
const REST: u32 = 4;
/// Those that took less are cheap enough to make for every question.
const CHEAP: std::time::Duration = std::time::Duration::from_millis(100);
/// As many as a reply has room for.
const MAX_FACTORED_JOBS: usize = 200_000;

/// Until when the last estimates stand. It is held while new ones are made.
#[derive(Default)]
pub struct Estimates(Mutex<Option<Instant>>);

impl Service {
    /// Reads the core, and has `work` use that and a copy of the planner as of the same moment.
    async fn with_copy<R: Send + 'static, A: Send + 'static>(
        &self,
        with_queue: bool,
        read: impl FnOnce(&mut Core) -> Result<R, Refusal> + Send + 'static,
        work: impl FnOnce(R, Option<Forecaster>) -> A + Send + 'static,
    ) -> Result<A, Refusal> {
        let (planner, (reply, copy)) = (self.users.planner.clone(), oneshot::channel());
        let read = self.users.core.ask(move |driver| {
            let (read, untold) = (read(&mut driver.core)?, driver.core.untold_changes());
            let only = if with_queue { driver.core.front_of_queue() } else { Some(Vec::new()) };
            planner.tell(move |planning| {
                drop(reply.send(planning.planner.forecaster(only.as_deref(), &untold)))
            });
            Ok::<R, Refusal>(read)
        });
        let (read, copy) = (read.await??, copy.await.map_err(stopping)?);
        tokio::task::spawn_blocking(move || work(read, copy)).await.map_err(internal)
    }

    pub async fn forecast(&self, Trial { class, not_before, .. }: Trial) -> Result<Forecast, Refusal> {
        let found =
            self.with_copy(false, |_| Ok(()), move |(), copy| copy?.forecast(class, not_before)).await?;
        let forecast =
            self.users.core.ask(|driver| found.and_then(|(at, start)| driver.core.forecast(at, &start)));
        forecast.await?.ok_or_else(|| {
            RefusalCode::ConfigurationUnavailable.because(
                "the job would be queued, but its partition or its nodes are down, or a limit forbids it",
            )
        })
    }

    pub async fn estimate(&self) -> Result<(), Refusal> {
        let (mut stand_until, began) = (self.estimates.0.lock().await, Instant::now());
        if stand_until.is_some_and(|until| began < until) {
            return Ok(());
        }
        let starts = self.with_copy(true, |_| Ok(()), |(), copy| copy.map(|copy| copy.starts(now()))).await?;
        *stand_until =
            Some(began.elapsed()).filter(|&took| took > CHEAP).map(|took| Instant::now() + took * REST);
        self.users.core.ask(|driver| driver.core.set_estimates(starts.unwrap_or_default())).await
    }

    pub async fn why(&self, job: JobRef) -> Result<Why, Refusal> {
        let named = job.clone();
        if let (why, false) = self.users.core.ask(move |driver| driver.core.why(&named)).await?? {
            return Ok(why);
        }
        self.estimate().await?;
        let _one_at_a_time = self.estimates.0.lock().await;
        let try_variants = |(variants, mut why): (_, Why), copy: Option<Forecaster>| {
            why.remedies.extend(
                copy.into_iter()
                    .zip([variants])
                    .flat_map(|(copy, variants)| copy.remedies(why.job.id, variants, why.job.start, now())),
            );
            why
        };
        let read = move |core: &mut Core| core.why(&job).map(|(why, _)| (core.variants(why.job.id), why));
        self.with_copy(true, read, try_variants).await
    }

    pub async fn shares(&self) -> Result<Vec<ShareRow>, Refusal> {
        let add_standings = |rows: Vec<(u32, ShareRow)>, copy: Option<Forecaster>| {
            let standings = copy
                .map(|copy| copy.explain(&[], now()))
                .transpose()?
                .map(|all| all.standings)
                .unwrap_or_default();
            let row = |(member, row)| {
                let standing = standings.get(&member);
                ShareRow { level: standing.map(|of| of.0), factor: standing.and_then(|of| of.1), ..row }
            };
            Ok(rows.into_iter().map(row).collect())
        };
        self.with_copy(false, |core| Ok(core.shares()), add_standings).await?.map_err(failed)
    }

    pub async fn factors(&self, filter: JobFilter) -> Result<Factors, Refusal> {
        let slice = |core: &mut Core, listing: &mut Listing| {
            core.list_slice(listing).map(|rows| core.queued_of(&rows))
        };
        let (mut slices, mut jobs) = (Slices::new(&self.users.core, filter), Vec::new());
        while let Some(queued) = slices.next(slice).await? {
            jobs.extend(queued);
            if jobs.len() > MAX_FACTORED_JOBS {
                let detail = format!("over {MAX_FACTORED_JOBS} jobs match; name some, or their users");
                return Err(RefusalCode::Limit.because(detail));
            }
        }
        let explained = self.with_copy(
            false,
            |_| Ok(()),
            move |(), copy| copy.map(|copy| copy.explain(&jobs, now())).transpose(),
        );
        Ok(explained.await?.map_err(failed)?.map(|explained| explained.factors).unwrap_or_default())
    }
}

fn failed(error: muster_runtime::PluginError) -> Refusal {
    RefusalCode::Plugin.because(error.to_string())
}
