//! What the host keeps for a plugin's name, across its instances and versions.

use crate::error::one_line;
use bytes::Bytes;
use muster_model::{LogLevel, LogLine, PluginReport, PluginStats};
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

const MAX_LINES: usize = 1000;
const MAX_LINES_A_SECOND: u32 = 100;
const MAX_KEY_BYTES: usize = 256;
const MAX_STORE_BYTES: usize = 1 << 20;
/// What an entry counts for beside its key and value, so that empty ones are limited too.
const ENTRY_BYTES: usize = 32;

pub type Values = BTreeMap<String, Bytes>;

/// Where plugins' stores last. An error is for the plugin to read.
pub trait Shelf: Send + Sync {
    fn load(&self, plugin: &str) -> Result<Values, String>;

    /// `values` has had `key` set or removed.
    fn keep(&self, plugin: &str, key: &str, values: &Values) -> Result<(), String>;
}

pub(crate) struct Desk {
    /// The plugin's, with a remark if it is on trial.
    pub name: String,
    pub stats: Mutex<PluginStats>,
    log: Mutex<Log>,
    /// With their size. None until they are first needed.
    values: Mutex<Option<(Values, usize)>>,
    shelf: Option<Arc<dyn Shelf>>,
}

struct Log {
    lines: VecDeque<LogLine>,
    /// When the current second began, and its lines so far.
    second: (Instant, u32),
}

fn size(key: &str, value: Option<&Bytes>) -> usize {
    value.map_or(0, |value| ENTRY_BYTES + key.len() + value.len())
}

impl Desk {
    pub fn new(name: String, shelf: Option<Arc<dyn Shelf>>) -> Self {
        let log = Log { lines: VecDeque::new(), second: (Instant::now(), 0) }.into();
        Self { name, stats: Mutex::default(), log, values: Mutex::default(), shelf }
    }

    /// It starts with the same values, and what it changes is not kept.
    pub fn scratch_copy(&self, name: String) -> Self {
        let values = self.with_values(|values, bytes| (values.clone(), *bytes)).ok().into();
        Self { values, ..Self::new(name, None) }
    }

    pub fn log(&self, level: LogLevel, message: &str) {
        let mut log = self.log.lock();
        if log.second.0.elapsed() > Duration::from_secs(1) {
            log.second = (Instant::now(), 0);
        }
        log.second.1 = log.second.1.saturating_add(1);
        let (level, text) = match log.second.1.checked_sub(MAX_LINES_A_SECOND) {
            None | Some(0) => (level, one_line(message)),
            Some(1) => (LogLevel::Warn, "the rest of this second's messages are dropped".into()),
            Some(_) => return,
        };
        let plugin = self.name.as_str();
        match level {
            LogLevel::Debug => tracing::debug!(plugin, "{text}"),
            LogLevel::Info => tracing::info!(plugin, "{text}"),
            LogLevel::Warn => tracing::warn!(plugin, "{text}"),
            LogLevel::Error => tracing::error!(plugin, "{text}"),
        }
        log.push(level, text);
    }

    /// It is never dropped for the rate, which a plugin may have used up as it failed.
    pub fn record_trap(&self, cause: &str) {
        self.stats.lock().traps += 1;
        self.log.lock().push(LogLevel::Error, format!("failed: {cause}"));
    }

    pub fn report(&self, lines: usize) -> PluginReport {
        let all = &self.log.lock().lines;
        let log = all.range(all.len().saturating_sub(lines)..).cloned().collect();
        PluginReport { plugin: self.name.clone(), node: None, stats: self.stats.lock().clone(), log }
    }

    pub fn with_values<T>(&self, work: impl FnOnce(&mut Values, &mut usize) -> T) -> Result<T, String> {
        let mut known = self.values.lock();
        let (values, bytes) = match &mut *known {
            Some(known) => known,
            None => {
                let values = self.shelf.as_ref().map_or(Ok(Values::new()), |shelf| shelf.load(&self.name))?;
                let bytes = values.iter().map(|(key, value)| size(key, Some(value))).sum();
                known.insert((values, bytes))
            }
        };
        Ok(work(values, bytes))
    }

    /// Sets or removes a value if `is_expected` holds of the present one, and says whether it did.
    pub fn set(
        &self,
        key: String,
        is_expected: impl FnOnce(Option<&[u8]>) -> bool,
        value: Option<Bytes>,
    ) -> Result<bool, String> {
        self.with_values(|values, bytes| {
            if !is_expected(values.get(&key).map(|value| &value[..])) {
                return Ok(false);
            }
            let total = *bytes - size(&key, values.get(&key)) + size(&key, value.as_ref());
            if key.len() > MAX_KEY_BYTES || total > MAX_STORE_BYTES {
                return Err(format!(
                    "a plugin's store takes keys of up to {MAX_KEY_BYTES} bytes, and {MAX_STORE_BYTES} bytes in all"
                ));
            }
            let put = |values: &mut Values, value: Option<Bytes>| match value {
                Some(value) => values.insert(key.clone(), value),
                None => values.remove(&key),
            };
            let old = put(values, value);
            if let Some(Err(cause)) = self.shelf.as_ref().map(|shelf| shelf.keep(&self.name, &key, values)) {
                put(values, old);
                return Err(cause);
            }
            *bytes = total;
            Ok(true)
        })?
    }
}

impl Log {
    fn push(&mut self, level: LogLevel, text: String) {
        if self.lines.len() == MAX_LINES {
            self.lines.pop_front();
        }
        self.lines.push_back(LogLine { at: SystemTime::now().into(), level, text });
    }
}
