//! Calls into an admission plugin.

use crate::bindings::guest::admit;
use crate::engine::Compiled;
use crate::error::{PluginError, one_line};
use crate::imports::JobHandle;
use crate::instance::{Resident, exports, lend};
use bytes::Bytes;
use muster_model::plan::Site;
use muster_model::{JobRequest, JobSpec, PluginKind, PluginSetup, Refusal, RefusalCode, User};
use std::sync::Arc;

const MAX_WARNINGS: usize = 16;

/// A job on its way through the chain.
#[derive(Clone)]
pub struct Review {
    pub owner: User,
    pub request: JobRequest,
    pub script: Bytes,
    /// On an update, the job as it stands.
    pub stored: Option<Arc<JobSpec>>,
    pub warnings: Vec<String>,
}

pub struct AdmissionPlugin(Resident<admit::Guest>);

impl AdmissionPlugin {
    pub fn start(compiled: &Compiled, setup: &PluginSetup) -> Result<Self, PluginError> {
        Resident::start(compiled, setup, PluginKind::Admission, |instance| exports!(instance, admit))
            .map(Self)
    }

    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The outer error is the plugin's failure, and the inner one its verdict.
    pub fn review(
        &self,
        mut review: Review,
        site: &Arc<Site>,
    ) -> Result<Result<Review, Refusal>, PluginError> {
        let spec = JobSpec { owner: review.owner, request: review.request, ..JobSpec::default() };
        let job = JobHandle::Open { spec: Box::new(spec), script: review.script.clone() };
        let (verdict, job) = self.0.with(|instance, admit| {
            instance.store.data_mut().site = Some(site.clone());
            instance.call(|store| {
                lend(store, job, |store, job| match review.stored.clone() {
                    Some(stored) => Ok(lend(store, JobHandle::Fixed(stored), |store, stored| {
                        admit.call_review(store, job, Some(stored))
                    })?
                    .0),
                    None => admit.call_review(store, job, None),
                })
            })
        })?;
        Ok(match verdict {
            admit::Verdict::Accept(warnings) => {
                review.warnings.extend(warnings.iter().take(MAX_WARNINGS).map(|warning| one_line(warning)));
                let JobSpec { owner, request, .. } = job.into_spec();
                Ok(Review { owner, request, ..review })
            }
            admit::Verdict::Refuse((code, message)) => Err(refusal_code(code).because(one_line(&message))),
        })
    }
}

fn refusal_code(code: admit::RefusalCode) -> RefusalCode {
    match code {
        admit::RefusalCode::Policy => RefusalCode::Policy,
        admit::RefusalCode::Access => RefusalCode::AccessDenied,
        admit::RefusalCode::Account => RefusalCode::InvalidAccount,
        admit::RefusalCode::Qos => RefusalCode::InvalidQos,
        admit::RefusalCode::Partition => RefusalCode::InvalidPartition,
        admit::RefusalCode::TimeLimit => RefusalCode::InvalidTimeLimit,
        admit::RefusalCode::NodeCount => RefusalCode::InvalidNodeCount,
        admit::RefusalCode::Gres => RefusalCode::InvalidGres,
    }
}
