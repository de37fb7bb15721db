//! A caller of the HTTP API.

use muster_cluster_tests::{Cluster, succeed};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::process::Command;
use std::time::Duration;
use ureq::config::ConfigBuilder;
use ureq::http::{Request, Response};
use ureq::typestate::AgentScope;

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: String,
    pub agent: ureq::Agent,
}

pub fn agent() -> ConfigBuilder<AgentScope> {
    let patience = Some(Duration::from_secs(120));
    ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .max_idle_connections(0)
        .timeout_global(patience)
}

impl Api {
    /// With these options to `muster token`.
    pub fn of(cluster: &Cluster, options: &str) -> Self {
        Self::from(cluster.command(&format!("muster token --json {options}")))
    }

    pub fn of_nobody(cluster: &Cluster) -> Self {
        Self::from(cluster.as_nobody(cluster.command("muster token --json")))
    }

    fn from(mut command: Command) -> Self {
        let issued: Value = serde_json::from_str(&succeed(&mut command)).unwrap();
        let [url, token] = ["url", "token"].map(|key| issued[key].as_str().unwrap().into());
        Self { url, token, agent: agent().build().into() }
    }

    /// A path with no slash in front is beneath `/api/v1/`.
    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        body: &str,
    ) -> Result<Response<ureq::Body>, ureq::Error> {
        let url = format!("{}{}{path}", self.url, if path.starts_with('/') { "" } else { "/api/v1/" });
        let request = Request::builder()
            .method(method)
            .uri(url)
            .header("Authorization", format!("Bearer {}", self.token));
        self.agent.run(request.body(body).unwrap())
    }

    pub fn text(&self, method: &str, path: &str, body: &str) -> (u16, String) {
        let mut response = self.try_send(method, path, body).unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        let (status, text) =
            self.text(method, path, &body.as_object().map(|_| body.to_string()).unwrap_or_default());
        assert_eq!(status, 200, "{method} {path}: {text}");
        serde_json::from_str(&text).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, &Value::Null)
    }

    /// Gives the results.
    #[track_caller]
    pub fn submit(&self, jobs: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let answer = self.call("POST", "jobs", &json!({ "jobs": Value::from_iter(jobs) }));
        answer["results"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn refuses(&self, method: &str, path: &str, body: &str, status: u16, words: &str) {
        let (given, text) = self.text(method, path, body);
        let problem: Value = serde_json::from_str(&text).unwrap();
        assert!(
            given == status && problem["detail"].as_str().is_some_and(|it| it.contains(words)),
            "{path}: {given} {text}"
        );
    }

    /// Each event's name and data.
    pub fn events(&self, kinds: &str) -> impl Iterator<Item = (String, Value)> + use<> {
        let response = self.try_send("GET", &format!("events?kinds={kinds}"), "").unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let mut lines = BufReader::new(response.into_body().into_reader()).lines().map(Result::unwrap);
        std::iter::from_fn(move || {
            let name = lines.find_map(|line| line.strip_prefix("event: ").map(String::from))?;
            Some((name, serde_json::from_str(lines.next()?.strip_prefix("data: ")?).unwrap()))
        })
    }
}

/// A job for [`Api::submit`], in the cluster's work folder.
pub fn job(cluster: &Cluster, options: &[&str], body: &str) -> Value {
    json!({ "script": format!("#!/bin/sh\n{body}\n"), "options": options, "work_dir": cluster.path("") })
}

/// This key of each item of a list.
pub fn each(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}
