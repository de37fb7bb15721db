//! Values that outlast instances, versions and restarts, as JSON, up to 1 MiB in all.
//!
//! They belong to the plugin's name. The controller and each node have their own. A write waits for the disk.

use crate::host::store;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use store::keys;

fn decode<T: DeserializeOwned>(key: &str, bytes: Option<&[u8]>) -> Result<Option<T>, String> {
    bytes.map(serde_json::from_slice).transpose().map_err(|error| format!("the stored {key}: {error}"))
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>, String> {
    serde_json::to_vec(value).map_err(|error| error.to_string())
}

pub fn get<T: DeserializeOwned>(key: &str) -> Result<Option<T>, String> {
    decode(key, store::get(key).as_deref())
}

pub fn set(key: &str, value: &impl Serialize) -> Result<(), String> {
    store::set(key, Some(&encode(value)?))
}

pub fn remove(key: &str) -> Result<(), String> {
    store::set(key, None)
}

/// Changes a value, and gives the new one. If another instance gets in between, `change` is called again.
pub fn update<T: Default + Serialize + DeserializeOwned>(
    key: &str,
    change: impl Fn(T) -> T,
) -> Result<T, String> {
    loop {
        let old = store::get(key);
        let new = change(decode(key, old.as_deref())?.unwrap_or_default());
        if store::swap(key, old.as_deref(), Some(&encode(&new)?))? {
            return Ok(new);
        }
    }
}
