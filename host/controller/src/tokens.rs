//! Tokens for the HTTP API.
//!
//! A token is signed with a key that the store keeps for its user. So nothing is stored for each token, any
//! controller that leads can check one, and dropping the key revokes all of that user's.

use crate::now;
use crate::requests::{Service, internal};
use bytes::Bytes;
use muster_model::record::Write;
use muster_model::{Operation, Reach, Refusal, RefusalCode, Timestamp, User};
use muster_wire::{Bearer, IssuedToken, Reply, TokenRequest};
use ring::hmac::{self, HMAC_SHA256};

/// So that a token which has strayed into a file can be known for one.
const PREFIX: &str = "muster1";
const MAX_DAYS: u32 = 366;

/// Or two first tokens at once would each make a key.
static CHANGING_KEYS: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// The controller's own user can read its private key, and so gains nothing by this.
pub fn act_for(caller: &mut User, user: User) -> Reply {
    if caller.uid != nix::unistd::geteuid().as_raw() {
        return Reply::Refused(
            RefusalCode::AccessDenied.because("only the controller acts for another user"),
        );
    }
    *caller = user;
    Reply::Done
}

impl Service {
    pub async fn token(&self, caller: User, request: TokenRequest) -> Result<Reply, Refusal> {
        match request {
            TokenRequest::Issue { seconds, .. } if !(1..=MAX_DAYS * 86_400).contains(&seconds) => {
                Err(RefusalCode::Limit.because(format!("a token lasts from a second to {MAX_DAYS} days")))
            }
            TokenRequest::Issue { seconds, read_only } => {
                let expires = Timestamp::from_seconds(now().seconds() + u64::from(seconds));
                self.issue(Bearer { user: caller, expires, read_only }).await.map(Reply::Token)
            }
            TokenRequest::Revoke(uid) => {
                if uid != caller.uid
                    && self.roles.borrow().role(&caller).reach(Operation::Token) != Some(Reach::All)
                {
                    return Err(RefusalCode::AccessDenied
                        .because("only an administrator may revoke another's tokens"));
                }
                let _alone = CHANGING_KEYS.lock().await;
                self.users
                    .core
                    .ask(move |driver| driver.core.save(Write::TokenKey(uid, None)))
                    .await
                    .map(|()| Reply::Done)
            }
            TokenRequest::Check(token) => {
                let key = |uid| self.store.token_key(uid).map_err(internal);
                check(&token, now(), key).map(Reply::Bearer)
            }
        }
    }

    async fn issue(&self, bearer: Bearer) -> Result<IssuedToken, Refusal> {
        let (uid, _alone) = (bearer.user.uid, CHANGING_KEYS.lock().await);
        let key = match self.store.token_key(uid).map_err(internal)? {
            Some(key) => key,
            None => {
                let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
                let key = Bytes::copy_from_slice(&random.map_err(internal)?.expose());
                let write = Write::TokenKey(uid, Some(key.clone()));
                self.users.core.ask(move |driver| driver.core.save(write)).await.map(|()| key)?
            }
        };
        Ok(IssuedToken { url: self.own.web_url.clone(), token: sign(&bearer, &key), expires: bearer.expires })
    }
}

fn sign(Bearer { user: User { uid, gid, name }, expires, read_only }: &Bearer, key: &[u8]) -> String {
    let rights = if *read_only { "r" } else { "rw" };
    let claims = format!("{PREFIX}.{uid}.{gid}.{}.{}.{rights}", hex::encode(name), expires.seconds());
    format!("{claims}.{}", hex::encode(hmac::sign(&hmac::Key::new(HMAC_SHA256, key), claims.as_bytes())))
}

fn check(
    token: &str,
    now: Timestamp,
    key_of: impl FnOnce(u32) -> Result<Option<Bytes>, Refusal>,
) -> Result<Bearer, Refusal> {
    let denied =
        |why: &str| RefusalCode::AccessDenied.because(format!("{why}; `muster token` prints a new one"));
    let read = || {
        let (claims, signature) = token.rsplit_once('.')?;
        let [PREFIX, uid, gid, name, expires, rights] = claims.splitn(7, '.').collect::<Vec<_>>()[..] else {
            return None;
        };
        let name = String::from_utf8(hex::decode(name).ok()?).ok()?;
        let user = User { uid: uid.parse().ok()?, gid: gid.parse().ok()?, name };
        let expires = Timestamp(expires.parse::<u64>().ok()?.checked_mul(1000)?);
        Some((Bearer { user, expires, read_only: rights != "rw" }, claims, hex::decode(signature).ok()?))
    };
    let (bearer, claims, signature) = read().ok_or_else(|| denied("this is not a token"))?;
    let signed =
        |key: Bytes| hmac::verify(&hmac::Key::new(HMAC_SHA256, &key), claims.as_bytes(), &signature).is_ok();
    if !key_of(bearer.user.uid)?.is_some_and(signed) {
        return Err(denied("the token was revoked, or is not this cluster's"));
    }
    if bearer.expires <= now { Err(denied("the token has expired")) } else { Ok(bearer) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_until_it_expires_and_only_as_it_was_signed() {
        let user = User { uid: 1000, gid: 100, name: "a.b".into() };
        let bearer = Bearer { user, expires: Timestamp(9000), read_only: true };
        let token = sign(&bearer, b"key");
        let checked = |token: &str, now| check(token, Timestamp(now), |_| Ok(Some(Bytes::from("key"))));
        assert_eq!(checked(&token, 8999), Ok(bearer.clone()));
        assert!(checked(&token, 9000).unwrap_err().detail.contains("expired"));
        for (from, to) in
            [(".1000.", ".0."), (".100.", ".0."), (".9.", ".99."), (".r.", ".rw."), ("612e62", "61")]
        {
            assert!(
                checked(&token.replacen(from, to, 1), 0).unwrap_err().detail.contains("revoked"),
                "{from}"
            );
        }
        assert!(checked(&sign(&bearer, b"other"), 0).is_err());
        assert!(checked(&token[..token.len() - 2], 0).is_err());
        assert!(check(&token, Timestamp(0), |_| Ok(None)).is_err());
    }

    #[test]
    fn no_other_user_than_the_controllers_acts_for_another() {
        let mut caller = User { uid: nix::unistd::geteuid().as_raw() + 1, ..User::default() };
        let before = caller.clone();
        assert!(matches!(act_for(&mut caller, User::default()), Reply::Refused(_)));
        assert_eq!(caller, before);
    }
}
