//! A plugin's messages and its store.

use crate::bindings::host::log::{self, Level};
use crate::bindings::host::store;
use crate::error::one_line;
use crate::instance::State;
use muster_model::LogLevel;
use wasmtime::{Error, Result};

impl log::Host for State {
    fn write(&mut self, level: Level, message: String) -> Result<()> {
        match level {
            Level::Panic => self.panic = Some(one_line(&message)),
            Level::Debug => self.desk.log(LogLevel::Debug, &message),
            Level::Info => self.desk.log(LogLevel::Info, &message),
            Level::Warn => self.desk.log(LogLevel::Warn, &message),
            Level::Error => self.desk.log(LogLevel::Error, &message),
        }
        Ok(())
    }
}

impl store::Host for State {
    fn get(&mut self, key: String) -> Result<Option<Vec<u8>>> {
        self.desk.with_values(|values, _| values.get(&key).map(|value| value.to_vec())).map_err(Error::msg)
    }

    fn keys(&mut self, prefix: String) -> Result<Vec<String>> {
        let keys = self.desk.with_values(|values, _| {
            let from_prefix = values.range(prefix.clone()..).map(|(key, _)| key);
            from_prefix.take_while(|key| key.starts_with(&prefix)).cloned().collect()
        });
        keys.map_err(Error::msg)
    }

    fn set(&mut self, key: String, value: Option<Vec<u8>>) -> Result<Result<(), String>> {
        Ok(self.desk.set(key, |_| true, value.map(Into::into)).map(drop))
    }

    fn swap(
        &mut self,
        key: String,
        expected: Option<Vec<u8>>,
        value: Option<Vec<u8>>,
    ) -> Result<Result<bool, String>> {
        Ok(self.desk.set(key, |present| present == expected.as_deref(), value.map(Into::into)))
    }
}
