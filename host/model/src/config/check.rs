//! Reading a configuration, and checking that it makes sense.

use super::Config;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Syntax(#[from] toml::de::Error),
}

impl Config {
    /// Reads and checks the text of a `muster.toml` that lies in `folder`.
    pub fn parse(text: &str, folder: &std::path::Path) -> Result<Self, ConfigError> {
        let mut config: Self = toml::from_str(text)?;
        config.state_dir = folder.join(&config.state_dir);
        Ok(config)
    }
}
