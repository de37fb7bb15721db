//! Every component that the roster names. They are in the store, so that they are replicated and backed up.

use super::refused;
use crate::driver::Handle;
use bytes::Bytes;
use muster_model::record::Write;
use muster_model::{Digest, PluginVersion, Refusal};
use muster_runtime::{Compiled, PluginError, Runtime};
use muster_store::Store;
use parking_lot::Mutex;
use std::collections::HashSet;
use std::sync::Arc;

/// A commit of this much holds nobody up.
const PIECE_BYTES: usize = 48 << 10;

#[derive(Clone)]
pub struct Library {
    pub runtime: Runtime,
    pub store: Store,
}

impl Library {
    pub fn component(&self, digest: Digest) -> Result<Bytes, Refusal> {
        let stored = || {
            self.store
                .component(digest)
                .map_err(refused)?
                .ok_or_else(|| refused(format!("the store lacks the component {digest}")))
        };
        Runtime::built_in_bytes(digest).map_or_else(stored, |bytes| Ok(Bytes::from_static(bytes)))
    }

    pub fn compiled(&self, plugin: &PluginVersion) -> Result<Compiled, Refusal> {
        self.runtime
            .find(plugin.digest)
            .map_or_else(|| self.runtime.compile(&self.component(plugin.digest)?).map_err(refused), Ok)
    }

    pub fn keep(&self, component: &Bytes, core: &Handle) -> Result<(), Refusal> {
        let digest = Digest::of(component);
        if self.component(digest).is_ok() {
            return Ok(());
        }
        for (piece, bytes) in (0..).zip(component.chunks(PIECE_BYTES)) {
            let write = Write::Component { digest, piece, bytes: Some(component.slice_ref(bytes)) };
            core.ask_blocking(|driver| driver.require_room().map(|()| driver.core.save(write)))??;
        }
        Ok(())
    }

    pub fn keep_only(&self, digests: &[Digest], core: &Handle) -> Result<(), Refusal> {
        let mut unwanted = self.store.component_pieces().map_err(refused)?;
        unwanted.retain(|(digest, _)| !digests.contains(digest));
        for pieces in unwanted.chunks(16).map(<[_]>::to_vec) {
            let remove = |(digest, piece)| Write::Component { digest, piece, bytes: None };
            core.ask_blocking(move |driver| {
                pieces.into_iter().map(remove).for_each(|write| driver.core.save(write))
            })?;
        }
        Ok(())
    }
}

/// On a follower: compiles what the leader loads, so that taking over does not have to.
#[derive(Clone)]
pub struct Standby {
    library: Library,
    compiled: Arc<Mutex<HashSet<Digest>>>,
}

impl Standby {
    pub fn start(cache: &std::path::Path, store: Store) -> Result<Self, PluginError> {
        Ok(Self { library: Library { runtime: Runtime::new(cache)?, store }, compiled: Arc::default() })
    }

    /// What fails here fails again on taking over, and is dealt with then.
    pub async fn catch_up(&self) {
        let Self { library, compiled } = self.clone();
        let compile = move || {
            let roster = library.store.roster().ok()??;
            library.runtime.built_in().ok()?;
            for plugin in roster.versions().map(|loaded| &loaded.plugin).filter(|plugin| !plugin.built_in) {
                if !compiled.lock().contains(&plugin.digest) && library.compiled(plugin).is_ok() {
                    compiled.lock().insert(plugin.digest);
                }
            }
            Some(())
        };
        let _ = tokio::task::spawn_blocking(compile).await;
    }
}
