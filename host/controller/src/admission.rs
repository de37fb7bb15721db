//! Puts submissions and updates through the chain of admission plugins.

use crate::driver::{Driver, Handle};
use crate::plugins::{AdmissionShadow, Faults, Sample};
use bytes::Bytes;
use muster_core::{Admitted, Answer, Proposal};
use muster_model::plan::Site;
use muster_model::*;
use muster_runtime::{AdmissionPlugin, Review};
use muster_wire::SubmitRequest;
use std::sync::Arc;
use tokio::sync::oneshot;

/// What became of each job of a message, with warnings for its user.
pub type Answers = Vec<Result<(Answer, Vec<String>), Refusal>>;

/// What shadows are to be shown, once the job has its id.
type Samples = Vec<(Arc<AdmissionShadow>, Sample)>;

pub struct Chain {
    /// One that could not be started refuses every job, so that no policy is ever off by accident.
    pub plugins: Vec<Result<Arc<AdmissionPlugin>, Refusal>>,
    pub shadows: Vec<Arc<AdmissionShadow>>,
    pub site: Arc<Site>,
    core: Handle,
    faults: Faults,
}

impl Chain {
    pub fn new(core: Handle, faults: Faults) -> Self {
        Self { plugins: Vec::new(), shadows: Vec::new(), site: Arc::default(), core, faults }
    }

    /// Hands the jobs straight to the core, which answers.
    pub fn submit(&mut self, owner: User, jobs: Vec<SubmitRequest>, reply: oneshot::Sender<Answers>) {
        let review = |job: SubmitRequest| {
            let mut samples = Samples::new();
            (job.key, self.admit(&owner, job, &mut samples), samples)
        };
        let reviewed: Vec<_> = jobs.into_iter().map(review).collect();
        self.core.answer(reply, move |driver| {
            let answer = |(key, job, samples)| {
                let answer = enter(driver, &owner, key, job);
                show(samples, if let Ok((Answer::Queued(id), _)) = answer { Some(id) } else { None });
                answer
            };
            reviewed.into_iter().map(answer).collect()
        });
    }

    pub fn review_updates(&mut self, proposals: Vec<Proposal>) -> Vec<(JobId, Result<Proposal, Refusal>)> {
        let review = |Proposal { job, stored, request }| {
            let (owner, mut samples) = (stored.owner.clone(), Samples::new());
            let update = Review {
                owner,
                request,
                script: Bytes::new(),
                stored: Some(stored.clone()),
                warnings: Vec::new(),
            };
            let reviewed = self.review(update, &mut samples);
            show(samples, Some(job));
            (job, reviewed.map(|review| Proposal { job, stored, request: review.request }))
        };
        proposals.into_iter().map(review).collect()
    }

    fn admit(
        &self,
        owner: &User,
        SubmitRequest { key, job, other_parts, test_only }: SubmitRequest,
        samples: &mut Samples,
    ) -> Result<(Admitted, Vec<String>), Refusal> {
        let Submission { request, script, environment } = job;
        let origin = Origin {
            script: Digest::of(&script),
            environment: Digest::of(&environment),
            key,
            ..Origin::default()
        };
        let (mut parts, mut warnings) = (Vec::new(), Vec::new());
        for asked in [request].into_iter().chain(other_parts) {
            let (owner, request, script) = (owner.clone(), asked.clone(), script.clone());
            let review =
                self.review(Review { owner, request, script, stored: None, warnings: Vec::new() }, samples)?;
            let mut origin = origin.clone();
            origin.record_admission(&asked, &review.request);
            parts.push((review.request, origin));
            warnings.extend(review.warnings);
        }
        Ok((Admitted { owner: owner.clone(), parts, script, environment, test_only }, warnings))
    }

    fn review(&self, mut review: Review, samples: &mut Samples) -> Result<Review, Refusal> {
        for at in 0..=self.plugins.len() {
            let shadows = || self.shadows.iter().filter(|shadow| shadow.stage.at == at);
            let input = shadows().next().map(|_| review.clone());
            let outcome = match self.plugins.get(at) {
                Some(plugin) => {
                    plugin.as_ref().map_err(Refusal::clone).and_then(|plugin| self.call(plugin, review))
                }
                None => Ok(review),
            };
            for (shadow, input) in shadows().zip(input.iter().cycle().cloned()) {
                let live = if shadow.stage.replaces { outcome.clone() } else { Ok(input.clone()) };
                samples.push((shadow.clone(), Sample { input, live, site: self.site.clone(), job: None }));
            }
            review = outcome?;
        }
        if review.stored.as_ref().is_none_or(|stored| stored.request.partitions != review.request.partitions)
        {
            crate::groups::check(&self.site, &review.owner, &review.request)?;
        }
        Ok(review)
    }

    fn call(&self, plugin: &AdmissionPlugin, review: Review) -> Result<Review, Refusal> {
        plugin.review(review, &self.site).unwrap_or_else(|error| {
            self.faults.record(plugin.name(), error.to_string());
            Err(RefusalCode::Policy.because(format!("the job could not be checked, since {error}")))
        })
    }
}

fn show(samples: Samples, job: Option<JobId>) {
    samples.into_iter().for_each(|(shadow, sample)| shadow.show(Sample { job, ..sample }));
}

fn enter(
    driver: &mut Driver,
    owner: &User,
    key: u128,
    job: Result<(Admitted, Vec<String>), Refusal>,
) -> Result<(Answer, Vec<String>), Refusal> {
    // A retry gets its job even if a policy loaded since would refuse it.
    if let Some(id) = driver.core.submitted_with(owner, key) {
        return Ok((Answer::Queued(id), Vec::new()));
    }
    let (job, mut warnings) = job?;
    driver.require_room()?;
    let asks_for_mail =
        job.parts.iter().flat_map(|(request, _)| &request.mail_events).any(|events| !events.is_empty());
    if asks_for_mail && !driver.core.listeners().mail {
        warnings.push("--mail-type has no effect, since this cluster is not set up to send mail".into());
    }
    Ok((driver.with_history(|core, past| core.submit(job, past))?, warnings))
}
