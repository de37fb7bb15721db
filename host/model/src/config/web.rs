//! `[web]`: where the controllers serve the API, the metrics and the dashboard.

use super::Config;
use super::flaws::Flaws;
use serde::{Deserialize, Serialize};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Web {
    pub enabled: bool,
    /// If not given: loopback, and the number of the controller's own port.
    pub listen: Option<SocketAddr>,
    /// In PEM, with its chain. Relative paths start from the folder of this file.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Default for Web {
    fn default() -> Self {
        Self { enabled: true, listen: None, certificate: None, key: None }
    }
}

impl Web {
    pub(super) fn check(&self, flaws: &mut Flaws) {
        let mut part = flaws.part(&["web"], "web");
        let key = if self.key.is_some() { "key" } else { "certificate" };
        part.require(key, self.certificate.is_some() == self.key.is_some(), || {
            "a certificate and its key go together".into()
        });
        let Some(listen) = self.listen else { return };
        part.require("listen", listen.port() != 0, || "listen needs a port".into());
        part.require("listen", listen.ip().is_loopback() || self.certificate.is_some(), || {
            format!("{listen} is not loopback, and so needs a certificate and a key")
        });
    }
}

impl Config {
    /// What this controller binds for HTTP. Its own port is UDP, so the same number is free for TCP.
    pub fn web_listen(&self, controller: &str) -> Option<SocketAddr> {
        let own = || {
            let address = self.controller.all().remove(controller)?;
            let port = address.rsplit_once(':')?.1.parse().ok()?;
            let ip = if address.starts_with('[') {
                Ipv6Addr::LOCALHOST.into()
            } else {
                Ipv4Addr::LOCALHOST.into()
            };
            Some(SocketAddr::new(ip, port))
        };
        self.web.listen.or_else(own).filter(|_| self.web.enabled)
    }

    /// Where the dashboard is of a controller that has bound this address, with no slash at the end.
    pub fn web_url(&self, controller: &str, bound: SocketAddr) -> String {
        let scheme = if self.web.certificate.is_some() { "https" } else { "http" };
        let address = self.controller.all().remove(controller).filter(|_| !bound.ip().is_loopback());
        match address.as_ref().and_then(|address| address.rsplit_once(':')) {
            Some((host, _)) => format!("{scheme}://{host}:{}", bound.port()),
            None => format!("{scheme}://{bound}"),
        }
    }
}
