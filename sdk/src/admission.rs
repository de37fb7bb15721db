//! Accept, change or refuse jobs.

use crate::Settings;
use crate::bindings::Exported;
use crate::bindings::admission::exports::muster::plugin::admit;
use std::ops::Deref;

pub use crate::bindings::host::site;
pub use admit::{RefusalCode, Verdict};

/// A job under review. It has the getters and setters of [`crate::job::Job`].
pub struct Job<'a>(&'a crate::job::Job);

impl Deref for Job<'_> {
    type Target = crate::job::Job;

    fn deref(&self) -> &Self::Target {
        self.0
    }
}

pub trait Admission {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.expect_none()
    }

    fn submit(&mut self, job: &mut Job) -> Verdict;

    /// `job` has the change, and `stored` does not. By default the rules of `submit` apply again.
    fn update(&mut self, job: &mut Job, _stored: &Job) -> Verdict {
        self.submit(job)
    }
}

impl Verdict {
    pub fn accept() -> Self {
        Self::Accept(Vec::new())
    }

    /// Accepts the job, and tells the user something.
    pub fn warn(message: impl Into<String>) -> Self {
        Self::Accept(vec![message.into()])
    }

    pub fn refuse(message: impl Into<String>) -> Self {
        Self::refuse_as(RefusalCode::Policy, message)
    }

    pub fn refuse_as(code: RefusalCode, message: impl Into<String>) -> Self {
        Self::Refuse((code, message.into()))
    }
}

impl<E: Exported<dyn Admission>> admit::Guest for E {
    fn review(job: &crate::job::Job, stored: Option<&crate::job::Job>) -> Verdict {
        E::with(|plugin| match stored {
            Some(stored) => plugin.update(&mut Job(job), &Job(stored)),
            None => plugin.submit(&mut Job(job)),
        })
    }
}

#[macro_export]
macro_rules! export_admission {
    ($plugin:expr) => {
        $crate::export_world!(admission, Admission, $plugin);
    };
}
