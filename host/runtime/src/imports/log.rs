//! A plugin's messages, at a bounded rate.

use crate::bindings::host::log::{Host, Level};
use crate::error::one_line;
use crate::instance::State;
use std::time::{Duration, Instant};

const MAX_LINES_A_SECOND: u32 = 100;

impl Host for State {
    fn write(&mut self, level: Level, message: String) -> wasmtime::Result<()> {
        if self.logged.0.elapsed() > Duration::from_secs(1) {
            self.logged = (Instant::now(), 0);
        }
        self.logged.1 = self.logged.1.saturating_add(1);
        let (plugin, lines) = (self.name.as_str(), self.logged.1);
        match level {
            Level::Panic => self.panic = Some(one_line(&message)),
            _ if lines == MAX_LINES_A_SECOND + 1 => {
                tracing::warn!(plugin, "the rest of this second's messages are dropped")
            }
            _ if lines > MAX_LINES_A_SECOND => {}
            Level::Debug => tracing::debug!(plugin, "{}", one_line(&message)),
            Level::Info => tracing::info!(plugin, "{}", one_line(&message)),
            Level::Warn => tracing::warn!(plugin, "{}", one_line(&message)),
            Level::Error => tracing::error!(plugin, "{}", one_line(&message)),
        }
        Ok(())
    }
}
