//! Compiles components, and keeps what it compiled.

use crate::bindings::{self, WIT_VERSION};
use crate::error::PluginError;
use crate::instance::{self, Instance, State};
use muster_model::{Digest, PluginKind, PluginSetup, PluginVersion};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::fs::{DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use wasmtime::component::{Component, HasSelf, InstancePre, Linker};
use wasmtime::{Config, Engine};

/// Deadlines are counted in these. Shorter ones would keep idle nodes awake.
pub(crate) const TICK: Duration = Duration::from_millis(100);

const BUILT_IN: &[&[u8]] = include!(concat!(env!("OUT_DIR"), "/built_in.rs"));
static BUILT_IN_DIGESTS: LazyLock<Vec<Digest>> =
    LazyLock::new(|| BUILT_IN.iter().map(|bytes| Digest::of(bytes)).collect());

/// The export by which each kind is known.
const KINDS: [(&str, PluginKind); 6] = [
    ("admit", PluginKind::Admission),
    ("prioritize", PluginKind::Priority),
    ("schedule", PluginKind::Scheduler),
    ("choose-nodes", PluginKind::Topology),
    ("devices", PluginKind::Gres),
    ("subscribe", PluginKind::Hooks),
];

#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    engine: Engine,
    linker: Linker<State>,
    cache: PathBuf,
    built_in: Mutex<HashMap<Digest, Compiled>>,
}

/// A plugin that is ready to be instantiated.
#[derive(Clone)]
pub struct Compiled {
    pub plugin: PluginVersion,
    pub(crate) pre: InstancePre<State>,
}

impl Compiled {
    /// Whether an instance starts with these settings.
    pub fn check_settings(&self, setup: &PluginSetup) -> Result<(), PluginError> {
        Instance::start(self, setup, self.plugin.kind).map(drop)
    }
}

impl Runtime {
    /// `cache_dir` keeps compiled plugins between runs.
    pub fn new(cache_dir: &Path) -> Result<Self, PluginError> {
        let failed = |error: wasmtime::Error| PluginError::Engine(format!("{error:#}"));
        let engine = Engine::new(Config::new().epoch_interruption(true)).map_err(failed)?;
        let mut linker = Linker::new(&engine);
        crate::imports::add_wasi(&mut linker).map_err(failed)?;
        bindings::Host_::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state).map_err(failed)?;

        // Machine code does not carry over to another CPU, engine or user.
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        let cache = cache_dir.join(format!("{}-{:016x}", nix::unistd::geteuid(), hasher.finish()));
        let made = std::fs::create_dir_all(cache_dir)
            .and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(&cache));
        made.map_err(|source| PluginError::Cache { path: cache.clone(), source })?;

        let weak = engine.weak();
        let ticker = std::thread::Builder::new().name("deadlines".into()).spawn(move || {
            while weak.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                std::thread::sleep(TICK);
            }
        });
        ticker.map_err(|error| PluginError::Engine(error.to_string()))?;
        Ok(Self(Arc::new(Shared { engine, linker, cache, built_in: Mutex::default() })))
    }

    /// Every built-in plugin.
    pub fn built_in(&self) -> Result<Vec<Compiled>, PluginError> {
        // Two at a time and no more, since the engine keeps the scratch memory of each compiler.
        let (first, second) = BUILT_IN.split_at(BUILT_IN.len() / 2);
        let compile =
            |half: &[&[u8]]| half.iter().map(|bytes| self.compile(bytes)).collect::<Result<Vec<_>, _>>();
        std::thread::scope(|scope| {
            let (second, first) = (scope.spawn(|| compile(second)), compile(first));
            Ok([first?, second.join().map_err(|_| PluginError::Engine("the compiler panicked".into()))??]
                .concat())
        })
    }

    /// The component of the built-in plugin with this digest.
    pub fn built_in_bytes(digest: Digest) -> Option<&'static [u8]> {
        BUILT_IN_DIGESTS.iter().position(|&known| known == digest).map(|at| BUILT_IN[at])
    }

    /// A plugin that is built in, or was compiled before.
    pub fn find(&self, digest: Digest) -> Option<Compiled> {
        match Self::built_in_bytes(digest) {
            Some(bytes) => self.compile(bytes).ok(),
            None => self.prepare(digest, &self.read_cache(digest)?).ok(),
        }
    }

    pub fn compile(&self, bytes: &[u8]) -> Result<Compiled, PluginError> {
        let digest = Digest::of(bytes);
        if let Some(known) = self.0.built_in.lock().get(&digest) {
            return Ok(known.clone());
        }
        let compiled = match self.read_cache(digest) {
            Some(component) => self.prepare(digest, &component)?,
            None => {
                let component = Component::from_binary(&self.0.engine, bytes)
                    .map_err(|error| not_a_component(bytes, &error))?;
                release_freed_memory();
                let compiled = self.prepare(digest, &component)?;
                self.write_cache(digest, &component)
                    .map_err(|source| PluginError::Cache { path: self.0.cache.clone(), source })?;
                compiled
            }
        };
        if compiled.plugin.built_in {
            self.0.built_in.lock().insert(digest, compiled.clone());
        }
        Ok(compiled)
    }

    fn prepare(&self, digest: Digest, component: &Component) -> Result<Compiled, PluginError> {
        let exports = |interface: &str| {
            component.get_export_index(None, format!("muster:plugin/{interface}@{WIT_VERSION}")).is_some()
        };
        let mut kinds = KINDS.into_iter().filter(|(interface, _)| exports(interface));
        let (Some((_, kind)), None) = (kinds.next(), kinds.next()) else {
            let found: Vec<_> =
                component.component_type().exports(&self.0.engine).map(|(name, _)| name.to_owned()).collect();
            return Err(PluginError::Contract(format!(
                "it must export exactly one world, and exports [{}]",
                found.join(", ")
            )));
        };
        let pre = self
            .0
            .linker
            .instantiate_pre(component)
            .map_err(|error| PluginError::Contract(format!("{error:#}")))?;
        let (name, version) = instance::read_manifest(&pre)?;
        let built_in = BUILT_IN_DIGESTS.contains(&digest);
        Ok(Compiled { plugin: PluginVersion { name, kind, version, digest, built_in }, pre })
    }

    fn cache_path(&self, digest: Digest) -> PathBuf {
        self.0.cache.join(format!("{digest}.cwasm"))
    }

    #[allow(unsafe_code)]
    fn read_cache(&self, digest: Digest) -> Option<Component> {
        let mut file = File::open(self.cache_path(digest)).ok()?;
        file.metadata()
            .ok()
            .filter(|found| found.uid() == nix::unistd::geteuid().as_raw() && found.mode() & 0o077 == 0)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        // SAFETY: only this user could have written the file, and `write_cache` names it only once
        // all that `serialize` gave is on disk.
        unsafe { Component::deserialize(&self.0.engine, bytes) }.ok()
    }

    fn write_cache(&self, digest: Digest, component: &Component) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.0.cache)?;
        file.write_all(&component.serialize().map_err(io::Error::other)?)?;
        file.as_file().sync_data()?;
        file.persist(self.cache_path(digest))?;
        Ok(())
    }
}

fn not_a_component(bytes: &[u8], error: &wasmtime::Error) -> PluginError {
    PluginError::NotAComponent(match bytes {
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
            "it is a core module; `wasm-tools component new` makes a component of one".into()
        }
        [0, b'a', b's', b'm', ..] => format!("{error:#}"),
        _ => "it does not begin as WebAssembly does".into(),
    })
}

/// The compiler frees tens of megabytes, which the allocator would keep for good.
#[allow(unsafe_code)]
fn release_freed_memory() {
    // SAFETY: it takes no pointers, and any thread may call it.
    unsafe { nix::libc::malloc_trim(0) };
}
