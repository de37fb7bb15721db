//! A plugin's table in `muster.toml`.

use serde::de::DeserializeOwned;

/// The contents of `[plugins.NAME.settings]`.
pub struct Settings(String);

impl Settings {
    pub fn new(json: impl Into<String>) -> Self {
        Self(json.into())
    }

    /// Give `T` `#[serde(default, deny_unknown_fields)]`, so that a misspelt key is refused.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        let value = serde_json::from_str(&self.0).map_err(|error| error.to_string())?;
        serde_json::from_value(value).map_err(|error| error.to_string())
    }

    /// For a plugin that has no settings.
    pub fn expect_none(&self) -> Result<(), String> {
        if self.0 == "{}" { Ok(()) } else { Err(format!("it has no settings, but was given {}", self.0)) }
    }
}
