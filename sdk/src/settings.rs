//! A plugin's settings, from `muster.toml` and from `muster plugin config`.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub struct Settings(String);

impl Settings {
    /// From a JSON object.
    pub fn new(json: impl Into<String>) -> Self {
        Self(json.into())
    }

    /// Give `T` `#[serde(default, deny_unknown_fields)]`, so that a misspelt key is refused.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        let all: Map<String, Value> = serde_json::from_str(&self.0).map_err(|error| error.to_string())?;
        let read = |map| serde_json::from_value::<T>(Value::Object(map)).map_err(|error| error.to_string());
        read(all.clone()).map_err(|error| {
            // Serde says what is wrong with a value, and not whose it is.
            let is_cause = |entry: &(String, Value)| {
                read(Map::from_iter([entry.clone()])).err().as_ref() == Some(&error)
            };
            match all.into_iter().find(is_cause) {
                Some((key, _)) if error.starts_with("invalid") || error.starts_with("unknown variant") => {
                    format!("{key}: {error}")
                }
                _ => error,
            }
        })
    }

    /// For a plugin that has no settings.
    pub fn expect_none(&self) -> Result<(), String> {
        if self.0 == "{}" { Ok(()) } else { Err(format!("it has no settings, but was given {}", self.0)) }
    }
}
