//! Puts past submissions through an admission plugin, as their users typed them.

use super::shadow::{Sample, Stage};
use super::{Plugins, refused};
use crate::requests::internal;
use muster_model::*;
use muster_runtime::{AdmissionPlugin, PluginError, Review};
use muster_wire::Offer;
use parking_lot::Mutex;
use std::collections::BTreeMap;

/// By the id that users know and the part of a heterogeneous job: the first spec, and when it came.
type Submissions = BTreeMap<(JobId, u32), (SpecId, Timestamp)>;

impl Plugins {
    /// All plugins work on copies of their stores, so that nothing of this lasts.
    pub(super) fn replay(&self, offer: Offer, since: Timestamp) -> Result<Comparison, Refusal> {
        let roster = self.roster();
        let (compiled, candidate) = self.candidate(&offer, &roster)?;
        let plugin = AdmissionPlugin::start(&compiled.on_scratch(), &roster.setup(&candidate.loaded))
            .map_err(refused)?;
        let stage = Stage::of(&candidate, &roster)?;
        let start = |loaded: &Loaded| {
            AdmissionPlugin::start(
                &self.library.compiled(&loaded.plugin)?.on_scratch(),
                &roster.setup(loaded),
            )
            .map_err(refused)
        };
        let chain = roster.active().filter(|loaded| loaded.plugin.kind == PluginKind::Admission);
        let chain =
            chain.take(stage.at + usize::from(stage.replaces)).map(start).collect::<Result<Vec<_>, _>>()?;
        let site = self.users.core.ask_blocking(|driver| driver.core.site())?;
        let through = |plugins: &[AdmissionPlugin], review| {
            let failed = |error: PluginError| Err(RefusalCode::Policy.because(error.to_string()));
            plugins
                .iter()
                .try_fold(review, |review, plugin| plugin.review(review, &site).unwrap_or_else(failed))
        };

        let findings = Mutex::new(Comparison::new(compiled.plugin));
        for ((job, _), (spec, at)) in self.submissions(since)? {
            // A spec is missing only if it expired just now.
            let Some(spec) = self.store.spec(spec).map_err(internal)? else { continue };
            let script = spec
                .origin
                .as_ref()
                .and_then(|origin| self.store.blob(origin.script).ok())
                .unwrap_or_default();
            let asked = Review {
                request: spec.asked(),
                owner: spec.owner,
                script,
                stored: None,
                warnings: Vec::new(),
            };
            match through(&chain[..stage.at], asked) {
                Ok(input) => {
                    let live = through(&chain[stage.at..], input.clone());
                    Sample { input, live, site: site.clone(), job: Some(job) }
                        .compare(at, &plugin, &findings);
                }
                Err(_) => findings.lock().missed += 1,
            }
        }
        Ok(findings.into_inner())
    }

    fn submissions(&self, since: Timestamp) -> Result<Submissions, Refusal> {
        let mut found = Submissions::new();
        let mut add = |job: &Job| {
            if job.submit >= since {
                let key = (job.leader(), job.het.map_or(0, |het| het.offset));
                let first = found.entry(key).or_insert((job.spec, job.submit));
                *first = (job.spec, job.submit).min(*first);
            }
        };
        crate::listing::Slices::new(&self.users.core, JobFilter::default()).each_blocking(|rows| {
            rows.iter().for_each(|row| add(row.record()));
            Ok(true)
        })?;
        let visit = |job| {
            add(&job);
            Ok(true)
        };
        self.store.scan_history(&[], since, None, |_| true, visit).map_err(internal)?;
        Ok(found)
    }
}
