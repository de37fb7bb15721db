//! Which hosts are let in: invitations, joining, renewal and revocation.

use crate::driver::Driver;
use crate::now;
use crate::requests::Service;
use muster_model::config::Controller;
use muster_model::record::{HostKey, Write};
use muster_model::{Digest, Refusal, RefusalCode};
use muster_wire::{Authority, Credentials, Join, Joined, Peer, RENEWAL_CHECK, Reply, Scope};
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::watch;

const MAX_NAME_BYTES: usize = 64;
const MAX_TOKEN_SECONDS: u32 = 30 * 86_400;

#[derive(Clone)]
pub struct HostKeys(watch::Sender<HashMap<String, HostKey>>);

fn is_shut_out(keys: &HashMap<String, HostKey>, peer: &Peer) -> bool {
    keys.get(&peer.name).is_some_and(|key| *key != HostKey::Only(Digest::of(&peer.key)))
}

impl HostKeys {
    pub fn new(stored: Vec<(String, HostKey)>) -> Self {
        Self(watch::Sender::new(stored.into_iter().collect()))
    }

    pub fn shuts_out(&self, peer: &Peer) -> bool {
        is_shut_out(&self.0.borrow(), peer)
    }

    pub async fn until_shut_out(&self, peer: &Peer) {
        let _ = self.0.subscribe().wait_for(|keys| is_shut_out(keys, peer)).await;
    }

    fn get(&self, name: &str) -> Option<HostKey> {
        self.0.borrow().get(name).copied()
    }

    /// On the core's thread, so that no two hosts get one name.
    fn set(&self, driver: &mut Driver, name: String, key: HostKey) {
        driver.core.save(Write::HostKey(name.clone(), key));
        // Every connection wakes to look, and only a revocation can shut one out.
        self.0.send_if_modified(|keys| {
            keys.insert(name, key);
            matches!(key, HostKey::Revoked(_))
        });
    }
}

fn invalid(detail: impl Into<String>) -> Refusal {
    RefusalCode::Invalid.because(detail)
}

fn check_name(name: &str) -> Result<(), Refusal> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !is_plain || name.len() > MAX_NAME_BYTES {
        Err(invalid(format!("a host's name is up to {MAX_NAME_BYTES} letters, digits and any of -_.")))
    } else if name.starts_with(Controller::NAME) {
        Err(invalid("a controller holds the authority itself, and is neither invited nor revoked"))
    } else {
        Ok(())
    }
}

impl Service {
    pub fn invite(&self, scope: Scope, name: Option<String>, seconds: u32) -> Result<Reply, Refusal> {
        name.as_deref().map_or(Ok(()), check_name)?;
        if scope == Scope::Controller || scope != Scope::Compute && name.is_none() {
            return Err(invalid(
                "a token is for compute nodes, or for one login or admin host that it names",
            ));
        }
        if !(1..=MAX_TOKEN_SECONDS).contains(&seconds) {
            return Err(invalid("a token lasts from a second to 30 days"));
        }
        let token = self.own.authority.invite(scope, name.as_deref(), now(), seconds);
        Ok(Reply::Invited(self.members.borrow().get(&self.own.name).cloned().unwrap_or_default(), token))
    }

    pub async fn join(&self, Join { token, name, key }: Join) -> Result<Reply, Refusal> {
        self.own.authority.check(&token, &name, now())?;
        check_name(&name)?;
        let (peer, keys) = (Peer { name, scope: token.scope, key }, self.host_keys.clone());
        let certificate = self.own.authority.certify(&peer).map_err(|error| invalid(error.to_string()))?;
        let entry = serde_json::json!({ "Join": { "name": peer.name, "scope": peer.scope } });
        let enrol = move |driver: &mut Driver| {
            let (name, key) = (peer.name, Digest::of(&peer.key));
            let node = driver.core.node_index(&name);
            match (peer.scope, node) {
                (Scope::Compute, None) if driver.core.config().group_matching(&name).is_none() => {
                    return Err(invalid(format!(
                        "the configuration has no node {name}, and no pattern for it"
                    )));
                }
                (Scope::Login, Some(_)) => return Err(invalid(format!("{name} is a compute node"))),
                _ => {}
            }
            let is_taken = match keys.get(&name) {
                Some(HostKey::Only(known)) => known != key,
                Some(HostKey::Revoked(at)) if token.made <= at => {
                    return Err(RefusalCode::AccessDenied
                        .because(format!("{name} was revoked after this token was made")));
                }
                Some(HostKey::Revoked(_)) => false,
                None => {
                    node.is_some_and(|node| driver.core.has_ever_registered(node))
                        || driver.sessions.has(&name)
                }
            };
            if is_taken {
                return Err(RefusalCode::AccessDenied.because(format!(
                    "another host goes by {name}; `muster host revoke {name}` frees the name"
                )));
            }
            if peer.scope == Scope::Compute {
                driver.core.set_joined(&name, true);
            }
            keys.set(driver, name, HostKey::Only(key));
            Ok(driver.core.config().cluster.clone())
        };
        let cluster = self.users.core.ask(enrol).await??;
        self.audit(None, &entry, None);
        let (controllers, authority) = (self.members.borrow().clone(), self.own.authority.pem().into());
        Ok(Reply::Joined(Box::new(Joined { cluster, controllers, certificate, authority })))
    }

    pub async fn revoke(&self, name: String) -> Result<Reply, Refusal> {
        check_name(&name)?;
        let keys = self.host_keys.clone();
        let revoke = move |driver: &mut Driver| {
            if keys.get(&name).is_none()
                && driver.core.node_index(&name).is_none()
                && !driver.sessions.has(&name)
            {
                return Err(invalid(format!(
                    "no host named {name} is configured, has joined or is connected"
                )));
            }
            driver.sessions.close_named(&mut driver.core, &name);
            driver.core.set_joined(&name, false);
            keys.set(driver, name, HostKey::Revoked(now()));
            Ok(Reply::Done)
        };
        self.users.core.ask(revoke).await?
    }
}

pub async fn keep_renewing_own(authority: Arc<Authority>, own: Arc<Credentials>) {
    loop {
        if own.are_due()
            && let Err(error) = authority.certify(own.holder()).and_then(|pem| own.renew(&pem))
        {
            tracing::error!("cannot renew this controller's certificate: {error}");
        }
        tokio::time::sleep(RENEWAL_CHECK).await;
    }
}
