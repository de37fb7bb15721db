//! Where a node keeps its plugins and their stores, and what it tells the controller about them.

use bytes::Bytes;
use muster_model::{Digest, PluginKind, PluginSetup};
use muster_runtime::{Compiled, GresPlugin, HooksPlugin, Runtime, Shelf, Values};
use muster_store::PluginFiles;
use muster_wire::relay::Relay;
use muster_wire::{FrameReader, FrameWriter, Framing, NodeQuestion, Opening, WireError, quic};
use quinn::Connection;
use std::convert::Infallible;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone)]
pub struct PluginHost {
    runtime: Runtime,
    /// A job's epilog needs the version that ran its prolog, which the controller may no longer have.
    files: PluginFiles,
}

impl PluginHost {
    pub fn open(folder: &Path, cache: &Path) -> io::Result<Self> {
        let stores = folder.join("plugin-stores");
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&stores)?;
        let runtime =
            Runtime::with_shelf(cache, Some(Arc::new(FileShelf(stores)))).map_err(io::Error::other)?;
        Ok(Self { runtime, files: PluginFiles::open(&folder.join("plugins")).map_err(io::Error::other)? })
    }

    /// One that is built in, or has been obtained. It blocks.
    pub fn compiled(&self, digest: Digest) -> Result<Compiled, String> {
        let from_file = || {
            let bytes = self.files.read(digest).map_err(|error| error.to_string())?;
            self.runtime.compile(&bytes).map_err(|error| error.to_string())
        };
        self.runtime.find(digest).map_or_else(from_file, Ok)
    }

    /// The outer error is the connection's, and the inner one the plugin's.
    pub async fn obtain(
        &self,
        digest: Digest,
        controller: &Connection,
    ) -> Result<Result<Compiled, String>, WireError> {
        let host = self.clone();
        if Runtime::built_in_bytes(digest).is_some() || self.files.has(digest) {
            let known = blocking(move || host.compiled(digest)).await?;
            if known.is_ok() {
                return Ok(known);
            }
        }
        let (_sending, mut replies) = quic::open(controller, &Opening::FetchPlugin(digest)).await?;
        let (host, component) =
            (self.clone(), replies.read::<Option<Bytes>>().await?.ok_or(WireError::Truncated)?);
        blocking(move || match component {
            Some(bytes) if Digest::of(&bytes) == digest => {
                host.files.keep(&bytes).map_err(|error| error.to_string())?;
                host.runtime.compile(&bytes).map_err(|error| error.to_string())
            }
            Some(_) => Err(format!("what the controller sent does not have the digest {digest}")),
            None => Err(format!("the controller has no component with the digest {digest}")),
        })
        .await
    }

    pub fn keep_only(&self, digests: &[Digest]) {
        if let Err(error) = self.files.keep_only(digests) {
            tracing::warn!("cannot remove the plugins that are no longer needed: {error}");
        }
    }

    /// For as long as the connection lasts.
    pub async fn answer_questions(
        &self,
        controller: &Connection,
        relay: &Arc<Relay>,
    ) -> Result<Infallible, WireError> {
        loop {
            let (send, receive) = controller.accept_bi().await?;
            let (host, controller, relay) = (self.clone(), controller.clone(), relay.clone());
            tokio::spawn(async move {
                let mut writer = FrameWriter::new(send);
                match FrameReader::new(receive).read().await?.ok_or(WireError::Truncated)? {
                    NodeQuestion::Reports { name, lines } => {
                        writer.send(&host.runtime.reports(name.as_deref(), lines)).await
                    }
                    NodeQuestion::Examine { users, asker } => {
                        let plugins = host.runtime.reports(None, 0);
                        writer.send(&super::examine::examine(users, &asker, &relay, plugins).await).await
                    }
                    NodeQuestion::Prepare(setup) => {
                        let build = host.obtain(setup.plugin.digest, &controller).await?;
                        writer.send(&blocking(move || try_out(&build?, &setup)).await?).await
                    }
                }
            });
        }
    }
}

fn try_out(build: &Compiled, setup: &PluginSetup) -> Result<(), String> {
    let started = match setup.plugin.kind {
        PluginKind::Gres => GresPlugin::start(build, setup).map(drop),
        _ => HooksPlugin::start(build, setup).map(drop),
    };
    started.map_err(|error| error.to_string())
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, WireError> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(io::Error::from)?)
}

/// A file for each plugin, which is replaced whole.
struct FileShelf(PathBuf);

impl Shelf for FileShelf {
    fn load(&self, plugin: &str) -> Result<Values, String> {
        let path = self.0.join(plugin);
        let read = || match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Values::new()),
            bytes => Ok(STORE_FORMAT.decode(&bytes?)?.ok_or(WireError::Truncated)?.0),
        };
        read().map_err(|error: WireError| format!("cannot read {}: {error}", path.display()))
    }

    fn keep(&self, plugin: &str, _: &str, values: &Values) -> Result<(), String> {
        let write = || {
            let (mut file, mut bytes) = (tempfile::NamedTempFile::new_in(&self.0)?, Vec::new());
            STORE_FORMAT.encode(&mut bytes, values)?;
            file.write_all(&bytes)?;
            file.as_file().sync_data()?;
            file.persist(self.0.join(plugin)).map_err(io::Error::from)?;
            Ok(std::fs::File::open(&self.0)?.sync_all()?)
        };
        write().map_err(|error: WireError| format!("cannot write to {}: {error}", self.0.display()))
    }
}

const STORE_FORMAT: Framing = Framing { version: 1 };
