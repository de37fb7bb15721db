//! HTTP, secrets and the clock.

use super::blocking;
use crate::bindings::host::{clock, http, secrets};
use crate::instance::State;
use muster_model::{Grant, Power, Timestamp};
use std::io::Read;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};
use ureq::http::{Request, Uri};
use ureq::tls::{RootCerts, TlsConfig};

const MAX_BODY_BYTES: u64 = 1 << 20;
const MAX_SECRET_BYTES: u64 = 64 << 10;
/// Hooks may take minutes, and the events of other jobs wait behind a host that does not answer.
const MAX_REQUEST_TIME: Duration = Duration::from_secs(30);

/// A redirect or a proxy would lead to a host that was not granted.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, and is what the cluster itself uses")]
static AGENT: LazyLock<ureq::Agent> = LazyLock::new(|| {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = ureq::Agent::config_builder().max_redirects(0).proxy(None).http_status_as_error(false);
    config.user_agent(concat!("muster/", env!("CARGO_PKG_VERSION"))).tls_config(tls.build()).build().into()
});

impl State {
    fn request(&self, request: Request<Vec<u8>>) -> Result<http::Response, String> {
        let (host, port, is_usual) =
            address(request.uri()).ok_or("a URL has to begin http://HOST or https://HOST")?;
        let with_port = format!("{host}:{port}");
        let names = |grant: &Grant| grant.subject == with_port || is_usual && grant.subject == host;
        if !self.powers.of(Power::Host).any(names) {
            return Err(self.powers.deny(Grant::new(Power::Host, if is_usual { host } else { with_port })));
        }
        if request.headers().contains_key("host") {
            return Err("the Host header comes from the URL".into());
        }
        let time = self.deadline.saturating_duration_since(Instant::now()).min(MAX_REQUEST_TIME);
        let exchange = || {
            let mut response =
                AGENT.run(AGENT.configure_request(request).timeout_global(Some(time)).build())?;
            let body = response.body_mut().with_config().limit(MAX_BODY_BYTES).read_to_vec()?;
            let headers = response.headers().iter();
            let headers = headers
                .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
            Ok(http::Response { status: response.status().as_u16(), headers: headers.collect(), body })
        };
        exchange().map_err(|error: ureq::Error| format!("{with_port}: {error}"))
    }
}

/// The host and port, and whether that is the scheme's own.
fn address(url: &Uri) -> Option<(String, u16, bool)> {
    let (_, usual) =
        [("http", 80), ("https", 443)].into_iter().find(|(scheme, _)| url.scheme_str() == Some(scheme))?;
    let port = url.port_u16().unwrap_or(usual);
    Some((url.host()?.to_ascii_lowercase(), port, port == usual))
}

impl http::Host for State {
    fn send(
        &mut self,
        method: String,
        url: String,
        headers: Vec<(String, String)>,
        body: Vec<u8>,
    ) -> wasmtime::Result<Result<http::Response, String>> {
        let request = Request::builder().method(method.as_str()).uri(url);
        let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let request = request.body(body).map_err(|error| format!("the request is malformed: {error}"));
        Ok(request.and_then(|request| self.request(request)))
    }
}

impl secrets::Host for State {
    fn get(&mut self, name: String) -> wasmtime::Result<Result<String, String>> {
        let mut granted = self.powers.of(Power::Secret).filter_map(Grant::secret);
        let Some(file) = granted.find(|(granted, _)| *granted == name).map(|(_, file)| file.to_owned())
        else {
            return Ok(Err(self.powers.deny(Grant::new(Power::Secret, format!("{name}=FILE")))));
        };
        let path = file.clone();
        let read = move || std::io::read_to_string(std::fs::File::open(path)?.take(MAX_SECRET_BYTES));
        let secret = blocking::until(self.deadline, read)
            .map(|text| text.trim_start_matches('\u{feff}').trim().to_owned());
        Ok(secret.map_err(|error| format!("secret {name}: {file}: {error}")))
    }
}

impl clock::Host for State {
    fn now(&mut self) -> wasmtime::Result<Result<u64, String>> {
        Ok(self.powers.require(Power::Clock, "").map(|()| Timestamp::from(SystemTime::now()).0))
    }
}
