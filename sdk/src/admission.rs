//! Accept, change or refuse jobs.

use crate::Settings;
use crate::bindings::admission::exports::muster::plugin::admit;

pub use crate::host::site;
pub use crate::job::Job;
pub use admit::{RefusalCode, Verdict};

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

    /// The message, if the job is refused.
    pub fn refusal(&self) -> Option<&str> {
        if let Self::Refuse((_, message)) = self { Some(message) } else { None }
    }
}

#[cfg(target_arch = "wasm32")]
impl<E: crate::bindings::Exported<dyn Admission>> admit::Guest for E {
    fn review(job: &Job, stored: Option<&Job>) -> Verdict {
        // SAFETY: it is the same borrowed handle, and is never dropped.
        #[allow(unsafe_code, reason = "the bindings lend a job only as shared")]
        let mut job = std::mem::ManuallyDrop::new(unsafe { Job::from_handle(job.handle()) });
        E::with(|plugin| match stored {
            Some(stored) => plugin.update(&mut job, stored),
            None => plugin.submit(&mut job),
        })
    }
}

#[macro_export]
macro_rules! export_admission {
    ($($plugin_and_manifest:tt)*) => {
        $crate::export_world!(admission, Admission, $($plugin_and_manifest)*);
    };
}
