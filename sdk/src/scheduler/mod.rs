//! Decide what starts now, and why the rest waits.
//!
//! The SDK keeps the cluster and the queue up to date, and hands the plugin a [`Pass`] over them.

mod classes;
mod cluster;
mod pass;
mod preempt;
mod profile;
mod queue;
mod rooms;
mod search;
mod timeline;

use crate::Settings;
use crate::bindings::Exported;
use crate::bindings::scheduler::exports::muster::plugin::schedule as wit;
use cluster::Cluster;
use std::cell::RefCell;

pub use muster_fit::{Claim, Class, Ledger, Shape, Share, Window};
pub use pass::{Candidate, Forecast, Pass, Placement};
pub use wit::Reason;

pub trait Scheduler {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.expect_none()
    }

    /// Called whenever something has changed.
    fn schedule(&mut self, pass: &mut Pass);
}

thread_local! {
    static CLUSTER: RefCell<Cluster> = RefCell::default();
}

impl<E: Exported<dyn Scheduler>> wit::Guest for E {
    fn update(changes: Vec<wit::Change>) {
        CLUSTER.with_borrow_mut(|cluster| changes.into_iter().for_each(|change| cluster.apply(change)));
    }

    fn pass(now: u64) -> wit::Plan {
        CLUSTER.with_borrow_mut(|cluster| {
            let mut pass = Pass::new(cluster, now);
            E::with(|plugin| plugin.schedule(&mut pass));
            pass.finish()
        })
    }
}

#[macro_export]
macro_rules! export_scheduler {
    ($($plugin_and_manifest:tt)*) => {
        $crate::export_world!(scheduler, Scheduler, $($plugin_and_manifest)*);
    };
}
