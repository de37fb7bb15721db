//! The log of what coordinators, operators and administrators asked for, and of the hosts that joined.

use crate::requests::Service;
use muster_model::{Operation, RefusalCode, User};
use muster_wire::{PluginChange, PluginRequest, PluginSource, Request};
use serde_json::{Value, json};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const FILE: &str = "audit.log";

/// None if the request needs no record.
pub fn describe(request: &Request) -> Option<Value> {
    match request {
        Request::Plugin(PluginRequest::Change(change)) => Some(json!({ "Plugin": without_settings(change) })),
        Request::Plugin(_) | Request::Examine(..) => None,
        // Its text may hold plugins' secrets.
        Request::ApplyConfig(text) => {
            Some(json!({ "ApplyConfig": muster_model::Digest::of(text.as_bytes()).to_string() }))
        }
        _ if matches!(request, Request::Act { .. })
            || request.operation() == Operation::Token
            || is_privileged(request.operation()) =>
        {
            Some(serde_json::to_value(request).unwrap_or_else(|_| format!("{request:?}").into()))
        }
        _ => None,
    }
}

fn is_privileged(operation: Operation) -> bool {
    muster_model::Role::User.reach(operation).is_none()
}

/// Settings may be secrets, and a component is megabytes.
fn without_settings(change: &PluginChange) -> Value {
    match change {
        PluginChange::Load { offer, .. } => match &offer.source {
            PluginSource::Named(name) => json!({ "Load": name }),
            PluginSource::Component(bytes) => json!({ "Load": muster_model::Digest::of(bytes).to_string() }),
        },
        PluginChange::Configure { name, .. } => json!({ "Configure": name }),
        other => json!(other),
    }
}

impl Service {
    /// A refusal's words are left out, since they may quote a secret.
    pub fn audit(&self, caller: Option<&User>, request: &Value, refusal: Option<RefusalCode>) {
        let mut entry = json!({ "time": crate::now().seconds(), "request": request });
        if let Some(User { uid, name, .. }) = caller {
            (entry["user"], entry["uid"]) = (json!(name), json!(uid));
        }
        if let Some(refusal) = refusal {
            entry["refused"] = json!(refusal);
        }
        let path = self.own.folder.join(FILE);
        if let Err(error) = append(&path, &entry) {
            tracing::error!("cannot add {entry} to {}: {error}", path.display());
        }
    }
}

/// It is opened each time, so that it can be rotated.
fn append(path: &Path, entry: &Value) -> io::Result<()> {
    File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)?
        .write_all(format!("{entry}\n").as_bytes())
}
