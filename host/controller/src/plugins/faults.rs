//! Counts each plugin's faults, and says each loudly.

use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<HashMap<String, (u64, String)>>>);

impl Faults {
    pub fn record(&self, plugin: &str, fault: String) {
        tracing::error!("{fault}");
        let mut faults = self.0.lock();
        let (count, last) = faults.entry(plugin.into()).or_default();
        (*count, *last) = (*count + 1, fault);
    }

    /// How many, and the last.
    pub fn of(&self, plugin: &str) -> (u64, Option<String>) {
        self.0.lock().get(plugin).map_or((0, None), |(count, last)| (*count, Some(last.clone())))
    }
}
