//! Posts each job's end to a URL as JSON, and if wanted its start, as a fabric manager needs.

use muster_sdk::hooks::{Event, Hook, Hooks, Job, Outcome, Run};
use muster_sdk::powers::{clock, http, secrets};
use muster_sdk::{Manifest, Power, Settings};
use serde::{Deserialize, Serialize};

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Webhook {
    url: String,
    /// Sends the secret `token` as a bearer token.
    authorize: bool,
    on_start: bool,
}

impl Hooks for Webhook {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        *self = settings.parse()?;
        if self.url.is_empty() { Err("it needs a url".into()) } else { Ok(()) }
    }

    fn hooks(&self) -> Vec<Hook> {
        vec![Hook::JobEvents]
    }

    fn event(&mut self, event: Event, job: &Job, run: &Run) -> Result<(), String> {
        let state = match event {
            Event::Started if self.on_start => "RUNNING",
            Event::Requeued => "REQUEUED",
            Event::Ended(Outcome::Completed) => "COMPLETED",
            Event::Ended(Outcome::Cancelled) => "CANCELLED",
            Event::Ended(Outcome::Failed) => "FAILED",
            Event::Ended(Outcome::Timeout) => "TIMEOUT",
            Event::Ended(Outcome::NodeFail) => "NODE_FAIL",
            Event::Ended(Outcome::OutOfMemory) => "OUT_OF_MEMORY",
            Event::Ended(Outcome::Deadline) => "DEADLINE",
            Event::Ended(Outcome::Preempted) => "PREEMPTED",
            _ => return Ok(()),
        };
        let body = serde_json::json!({
            "cluster": run.cluster(), "job": run.id(), "name": job.name(), "user": job.user(), "state": state,
            "exit_code": run.exit_code(), "nodes": run.nodes(), "seconds": run.elapsed(), "sent_ms": clock::now()?,
        });
        let mut headers = vec![("Content-Type".into(), "application/json".into())];
        if self.authorize {
            headers.push(("Authorization".into(), format!("Bearer {}", secrets::get("token")?)));
        }
        match http::send("POST", &self.url, &headers, body.to_string().as_bytes())?.status {
            200..300 => Ok(()),
            status => Err(format!("the server answered {status}")),
        }
    }
}

muster_sdk::export_hooks!(
    Webhook::default(),
    Manifest::new()
        .settings(&Webhook::default())
        .ask(Power::Host, "the host of the url")
        .ask_for(Power::Secret, "token", "with `authorize`")
        .ask(Power::Clock, "to date each message")
);
