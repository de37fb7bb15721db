//! Compiles components, and keeps what it compiled.

use crate::bindings::{self, WIT_VERSION};
use crate::cache::Cache;
use crate::compiler;
use crate::desk::{Desk, Shelf};
use crate::error::PluginError;
use crate::instance::{self, Instance, State};
use muster_model::{Digest, Manifest, PluginKind, PluginReport, PluginSetup, PluginVersion};
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use wasmtime::Engine;
use wasmtime::component::{Component, HasSelf, InstancePre, Linker};

/// Deadlines are counted in these. Shorter ones would keep idle nodes awake.
pub(crate) const TICK: Duration = Duration::from_millis(100);

/// Each with its name.
const BUILT_IN: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/built_in.rs"));
static BUILT_IN_DIGESTS: LazyLock<Vec<Digest>> =
    LazyLock::new(|| BUILT_IN.iter().map(|(_, bytes)| Digest::of(bytes)).collect());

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
    cache: Cache,
    built_in: Mutex<HashMap<Digest, Compiled>>,
    shelf: Option<Arc<dyn Shelf>>,
    desks: Mutex<BTreeMap<String, Arc<Desk>>>,
}

/// A plugin that is ready to be instantiated.
#[derive(Clone)]
pub struct Compiled {
    pub plugin: PluginVersion,
    pub manifest: Arc<Manifest>,
    pub(crate) pre: InstancePre<State>,
    pub(crate) desk: Arc<Desk>,
}

impl Compiled {
    /// The package and version of the WIT that it was built against.
    pub fn contract(&self) -> String {
        let component = self.pre.component().component_type();
        let mut exports = component.exports(self.pre.engine());
        let version = exports.find_map(|(name, _)| name.strip_prefix("muster:plugin/lifecycle@"));
        format!("muster:plugin@{}", version.unwrap_or(WIT_VERSION))
    }

    pub(crate) fn imports(&self, prefix: &str) -> bool {
        let component = self.pre.component().component_type();
        component.imports(self.pre.engine()).any(|(name, _)| name.starts_with(prefix))
    }

    /// Its instances work on a copy of the plugin's store, and count for nothing in its reports.
    pub fn on_scratch(&self) -> Self {
        Self {
            desk: Arc::new(self.desk.scratch_copy(format!("{} (shadow)", self.plugin.name))),
            ..self.clone()
        }
    }

    /// Whether an instance starts with these settings.
    pub fn check_settings(&self, setup: &PluginSetup) -> Result<(), PluginError> {
        Instance::start(self, setup, self.plugin.kind).map(drop)
    }
}

impl Runtime {
    /// `cache_dir` keeps compiled plugins between runs. Plugins' stores last only as long as the runtime.
    pub fn new(cache_dir: &Path) -> Result<Self, PluginError> {
        Self::with_shelf(cache_dir, None)
    }

    pub fn with_shelf(cache_dir: &Path, shelf: Option<Arc<dyn Shelf>>) -> Result<Self, PluginError> {
        let failed = |error: wasmtime::Error| PluginError::Engine(format!("{error:#}"));
        let engine = compiler::engine()?;
        let mut linker = Linker::new(&engine);
        crate::imports::add_wasi(&mut linker).map_err(failed)?;
        bindings::Host_::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state).map_err(failed)?;

        let cache = Cache::open(cache_dir, &engine)?;

        let weak = engine.weak();
        let ticker = std::thread::Builder::new().name("deadlines".into()).spawn(move || {
            while weak.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                std::thread::sleep(TICK);
            }
        });
        ticker.map_err(|error| PluginError::Engine(error.to_string()))?;
        Ok(Self(Arc::new(Shared {
            engine,
            linker,
            cache,
            built_in: Mutex::default(),
            shelf,
            desks: Mutex::default(),
        })))
    }

    /// Every built-in plugin.
    pub fn built_in(&self) -> Result<Vec<Compiled>, PluginError> {
        let (first, second) = BUILT_IN.split_at(BUILT_IN.len() / 2);
        let compile = |half: &[(&str, &[u8])]| {
            half.iter().map(|(_, bytes)| self.compile(bytes)).collect::<Result<Vec<_>, _>>()
        };
        std::thread::scope(|scope| {
            let (second, first) = (scope.spawn(|| compile(second)), compile(first));
            Ok([first?, second.join().map_err(|_| PluginError::Engine("the compiler panicked".into()))??]
                .concat())
        })
    }

    /// None if no built-in plugin has that name.
    pub fn built_in_named(&self, name: &str) -> Option<Result<Compiled, PluginError>> {
        BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, bytes)| self.compile(bytes))
    }

    /// The component of the built-in plugin with this digest.
    pub fn built_in_bytes(digest: Digest) -> Option<&'static [u8]> {
        BUILT_IN_DIGESTS.iter().position(|&known| known == digest).map(|at| BUILT_IN[at].1)
    }

    /// A plugin that is built in, or was compiled before.
    pub fn find(&self, digest: Digest) -> Option<Compiled> {
        match Self::built_in_bytes(digest) {
            Some(bytes) => self.compile(bytes).ok(),
            None => self.prepare(digest, &self.0.cache.read(digest, &self.0.engine)?).ok(),
        }
    }

    pub fn compile(&self, bytes: &[u8]) -> Result<Compiled, PluginError> {
        let digest = Digest::of(bytes);
        if let Some(known) = self.0.built_in.lock().get(&digest) {
            return Ok(known.clone());
        }
        let compiled = match self.0.cache.read(digest, &self.0.engine) {
            Some(component) => self.prepare(digest, &component)?,
            None => {
                let component = compiler::compile(&self.0.engine, bytes)?;
                let compiled = self.prepare(digest, &component)?;
                self.0.cache.write(digest, &component)?;
                compiled
            }
        };
        if compiled.plugin.built_in {
            self.0.built_in.lock().insert(digest, compiled.clone());
        }
        Ok(compiled)
    }

    /// Like [`Compiled::on_scratch`], with reports of its own.
    pub fn shadow(&self, compiled: &Compiled) -> Compiled {
        let shadow = compiled.on_scratch();
        self.0.desks.lock().insert(shadow.desk.name.clone(), shadow.desk.clone());
        shadow
    }

    /// Of one plugin and its shadow, or of all, each with the last `lines` of its log.
    pub fn reports(&self, name: Option<&str>, lines: usize) -> Vec<PluginReport> {
        let is_named = |desk: &&Arc<Desk>| name.is_none() || desk.name.split(' ').next() == name;
        let desks = self.0.desks.lock();
        desks
            .values()
            .filter(is_named)
            .map(|desk| desk.report(lines))
            .filter(|report| report.stats.calls > 0)
            .collect()
    }

    fn prepare(&self, digest: Digest, component: &Component) -> Result<Compiled, PluginError> {
        let kind = self.kind_of(component)?;
        let pre = self
            .0
            .linker
            .instantiate_pre(component)
            .map_err(|error| PluginError::Contract(format!("{error:#}")))?;
        let (name, built_in) = (String::from("(unnamed)"), BUILT_IN_DIGESTS.contains(&digest));
        let unnamed = Compiled {
            desk: Arc::new(Desk::new(name.clone(), None)),
            plugin: PluginVersion { name, kind, version: String::new(), digest, built_in },
            manifest: Arc::default(),
            pre,
        };
        let manifest = Arc::new(instance::read_manifest(&unnamed)?);
        let (name, version) = (manifest.name.clone(), manifest.version.clone());
        let new_desk = |name: &String| Arc::new(Desk::new(name.clone(), self.0.shelf.clone()));
        let desk = self.0.desks.lock().entry(name.clone()).or_insert_with_key(new_desk).clone();
        Ok(Compiled {
            plugin: PluginVersion { name, version, ..unnamed.plugin },
            manifest,
            desk,
            pre: unnamed.pre,
        })
    }

    fn kind_of(&self, component: &Component) -> Result<PluginKind, PluginError> {
        let exports: Vec<_> =
            component.component_type().exports(&self.0.engine).map(|(name, _)| name.to_owned()).collect();
        let ours: Vec<_> =
            exports.iter().filter_map(|name| name.strip_prefix("muster:plugin/")?.split_once('@')).collect();
        // The engine takes any version that semantic versioning calls compatible.
        let is_found = |interface: &str| {
            component.get_export_index(None, format!("muster:plugin/{interface}@{WIT_VERSION}")).is_some()
        };
        if let Some((_, version)) = ours.iter().find(|(interface, _)| !is_found(interface)) {
            return Err(PluginError::Version(crate::error::one_line(version)));
        }
        let mut kinds = KINDS.into_iter().filter(|(interface, _)| is_found(interface));
        match (kinds.next(), kinds.next()) {
            (Some((_, kind)), None) => Ok(kind),
            _ => Err(PluginError::Contract(format!(
                "it must export exactly one world, and exports [{}]",
                exports.join(", ")
            ))),
        }
    }
}
