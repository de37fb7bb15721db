//! Headless Chromium, driven through its DevTools pipe.

use muster_cluster_tests::{Background, expect};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use tempfile::TempDir;

/// The sandbox needs privileges that a container lacks. No name resolves, so the browser reaches only loopback.
const OPTIONS: [&str; 9] = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1400,1000",
    "--remote-debugging-pipe",
];

pub struct Browser {
    commands: ChildStdin,
    messages: BufReader<ChildStdout>,
    session: Value,
    last_id: u64,
    /// All that the page has done and been told.
    events: Vec<Value>,
    process: Background,
    _profile: TempDir,
}

impl Browser {
    /// If there is no Chromium, this says so.
    pub fn start() -> Option<Self> {
        if Command::new("chromium").arg("--version").output().is_err() {
            eprintln!("skipped: the dashboard is tested in `chromium`, which is not on PATH");
            return None;
        }
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .args(OPTIONS);
        command.arg(format!("--user-data-dir={}", profile.path().display())).env("HOME", profile.path());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (commands, messages) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        let process = Background(Some(child));
        let mut browser = Self {
            commands,
            messages,
            session: Value::Null,
            last_id: 0,
            events: Vec::new(),
            process,
            _profile: profile,
        };
        let page = browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        browser.session = browser.call("Target.attachToTarget", json!({ "targetId": page, "flatten": true }))
            ["sessionId"]
            .take();
        for domain in ["Log", "Network", "Runtime"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        Some(browser)
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({ "id": self.last_id, "method": method, "params": params });
        if !self.session.is_null() {
            command["sessionId"] = self.session.clone();
        }
        self.commands.write_all(format!("{command}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.messages.read_until(0, &mut bytes).unwrap();
            let mut message: Value =
                serde_json::from_slice(bytes.strip_suffix(&[0]).expect("Chromium has gone")).unwrap();
            if message["id"] == self.last_id {
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    pub fn open(&mut self, url: &str) {
        assert!(self.call("Page.navigate", json!({ "url": url }))["frameId"].is_string());
    }

    /// Null if it throws.
    pub fn eval(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({ "expression": expression, "returnByValue": true }))["result"]["value"].take()
    }

    /// The text of each visible element that matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        serde_json::from_value(
            self.eval(&format!("{all}.filter(it => it.checkVisibility()).map(it => it.textContent)")),
        )
        .unwrap_or_default()
    }

    #[track_caller]
    pub fn expect(&mut self, selector: &str, wanted: &[&str]) {
        expect(selector, wanted, || self.texts(selector));
    }

    #[track_caller]
    pub fn expect_words(&mut self, selector: &str, words: &str) {
        expect(selector, words, || {
            Some(self.texts(selector).concat()).filter(|text| !text.contains(words)).unwrap_or(words.into())
        });
    }

    /// With the mouse, so that what is covered or has no size cannot be clicked.
    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        expect(selector, false, || self.texts(selector).is_empty());
        let middle = "it.scrollIntoView({ block: 'center' }); const box = it.getBoundingClientRect(); [box.x + box.width / 2, box.y + box.height / 2]";
        let at =
            self.eval(&format!("{{ const it = document.querySelector({}); {middle} }}", json!(selector)));
        for kind in ["mousePressed", "mouseReleased"] {
            self.call(
                "Input.dispatchMouseEvent",
                json!({ "type": kind, "x": at[0], "y": at[1], "button": "left", "clickCount": 1 }),
            );
        }
    }

    #[track_caller]
    pub fn fill(&mut self, selector: &str, text: &str) {
        self.click(selector);
        self.eval("document.activeElement.select()");
        self.call("Input.insertText", json!({ "text": text }));
    }

    /// Exceptions, and breaches of the page's policy.
    pub fn errors(&self) -> Vec<String> {
        let is_error = |event: &&Value| {
            event["method"] == "Runtime.exceptionThrown" || event["params"]["entry"]["source"] == "security"
        };
        self.events.iter().filter(is_error).map(Value::to_string).collect()
    }

    pub fn urls_fetched(&self) -> Vec<&str> {
        self.events.iter().filter_map(|event| event["params"]["request"]["url"].as_str()).collect()
    }
}

/// Killed, it would leave its children writing to the profile.
impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.commands.write_all(b"{\"id\": 0, \"method\": \"Browser.close\"}\0");
        if !std::thread::panicking() {
            Background(self.process.0.take()).finish();
        }
    }
}
