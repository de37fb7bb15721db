//! Plugins' stores on the controller. They are written as all else is, with the core's next commit.

use crate::driver::Handle;
use muster_model::record::Write;
use muster_runtime::{Shelf, Values};
use muster_store::Store;

pub struct CoreShelf {
    pub store: Store,
    pub core: Handle,
}

impl Shelf for CoreShelf {
    fn load(&self, plugin: &str) -> Result<Values, String> {
        self.store.plugin_values(plugin).map_err(|error| error.to_string())
    }

    fn keep(&self, plugin: &str, key: &str, values: &Values) -> Result<(), String> {
        let write =
            Write::PluginValue { plugin: plugin.into(), key: key.into(), value: values.get(key).cloned() };
        // It waits, so that a plugin cannot queue writes faster than they are made.
        self.core.ask_blocking(|driver| driver.core.save(write)).map_err(|refusal| refusal.detail)
    }
}
