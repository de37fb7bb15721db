//! The uids of the administrators whom `sacctmgr` has appointed. Those go by name, and jobs by uid.

use muster_model::Roles;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Mutex;

const LIFETIME: Duration = Duration::from_secs(60);

struct Known {
    roles: Arc<Roles>,
    at: Instant,
    uids: Vec<u32>,
}

#[derive(Default)]
pub struct Appointed(Mutex<Option<Known>>);

impl Appointed {
    pub async fn has(&self, roles: Arc<Roles>, uid: u32) -> Result<bool, tokio::task::JoinError> {
        let mut known = self.0.lock().await;
        let fresh =
            match known.take().filter(|it| Arc::ptr_eq(&it.roles, &roles) && it.at.elapsed() < LIFETIME) {
                Some(fresh) => fresh,
                None => {
                    let uid_of = |name: &String| Some(nix::unistd::User::from_name(name).ok()??.uid.as_raw());
                    let look_up = move || {
                        let uids = roles.accounts.administrators().filter_map(uid_of).collect();
                        Known { roles, at: Instant::now(), uids }
                    };
                    tokio::task::spawn_blocking(look_up).await?
                }
            };
        Ok(known.insert(fresh).uids.contains(&uid))
    }
}
