//! One sandboxed instance: its limits, and calls into it.

use crate::bindings::guest::lifecycle;
use crate::desk::Desk;
use crate::engine::{Compiled, TICK};
use crate::error::{PluginError, one_line};
use crate::planner::TopologyLink;
use crate::powers::Powers;
use muster_model::config::PluginConfig;
use muster_model::plan::Site;
use muster_model::{LogLevel, Manifest, PluginKind, PluginSetup, Power};
use std::sync::Arc;
use std::time::{Duration, Instant};
use wasmtime::component::{InstancePre, Resource, ResourceTable};
use wasmtime::{ResourceLimiter, Store, Trap, bail};
use wasmtime_wasi::WasiCtx;

/// The most that one call or answer may carry to the host.
const MAX_TRANSFER_BYTES: usize = 64 << 20;
const MAX_TABLE_ELEMENTS: usize = 1_000_000;
const MAX_HANDLES: usize = 10_000;

/// What the host keeps for an instance.
pub(crate) struct State {
    pub name: String,
    pub wasi: WasiCtx,
    pub table: ResourceTable,
    pub desk: Arc<Desk>,
    pub powers: Powers,
    pub deadline: Instant,
    pub panic: Option<String>,
    /// For an admission plugin.
    pub site: Option<Arc<Site>>,
    /// For a scheduler.
    pub topology: Option<Box<TopologyLink>>,
    budget: Budget,
}

/// Counts all of an instance's memories and tables together.
struct Budget {
    memory_mib: u64,
    bytes: usize,
    elements: usize,
}

impl ResourceLimiter for Budget {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        let bytes = self.bytes.saturating_add(desired - current);
        if bytes as u64 >> 20 > self.memory_mib {
            bail!("it passed its memory limit of {} MiB", self.memory_mib);
        }
        self.bytes = bytes;
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.elements = self.elements.saturating_add(desired - current);
        if self.elements > MAX_TABLE_ELEMENTS {
            bail!("its tables passed {MAX_TABLE_ELEMENTS} elements");
        }
        Ok(true)
    }

    fn memories(&self) -> usize {
        // Each reserves gigabytes of address space.
        8
    }
}

/// After a call fails, the instance must be thrown away.
pub(crate) struct Instance {
    pub store: Store<State>,
    pre: InstancePre<State>,
    instance: wasmtime::component::Instance,
    deadline: Duration,
}

/// Gives an instance's exports of one interface, such as `guest::admit`.
macro_rules! exports {
    ($instance:expr, $($interface:ident)::+) => {
        $instance.load(|pre, store, instance| $($interface)::+::GuestIndices::new(pre)?.load(store, instance))
    };
}
pub(crate) use exports;

impl Instance {
    /// Instantiates and configures a plugin, which must be of this kind.
    pub fn start(compiled: &Compiled, setup: &PluginSetup, kind: PluginKind) -> Result<Self, PluginError> {
        let name = compiled.plugin.name.clone();
        if compiled.plugin.kind != kind {
            return Err(PluginError::WrongKind { name, found: compiled.plugin.kind, wanted: kind });
        }
        let mut instance = Self::new(compiled, &setup.config)?;
        let lifecycle = exports!(instance, lifecycle)?;
        let settings = serde_json::Value::Object(setup.config.settings.clone()).to_string();
        let answer = instance.call(|store| lifecycle.call_configure(store, &settings))?;
        answer.map_err(|message| PluginError::Settings { name, message: one_line(&message) })?;
        Ok(instance)
    }

    fn new(compiled: &Compiled, config: &PluginConfig) -> Result<Self, PluginError> {
        let (pre, kind, powers) =
            (&compiled.pre, compiled.plugin.kind, Powers::new(compiled, &config.grants));
        let deadline = Duration::from_millis(config.deadline_ms.unwrap_or(if kind == PluginKind::Hooks {
            600_000
        } else {
            2000
        }));
        let holds_queue = matches!(kind, PluginKind::Scheduler | PluginKind::Priority);
        let memory_mib = config.memory_mib.unwrap_or(if holds_queue { 1024 } else { 256 });
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        let has_clock = powers.of(Power::Clock).count() > 0;
        let state = State {
            name: compiled.plugin.name.clone(),
            wasi: crate::imports::empty_wasi(has_clock),
            table,
            desk: compiled.desk.clone(),
            powers,
            deadline: Instant::now(),
            panic: None,
            site: None,
            topology: None,
            budget: Budget { memory_mib, bytes: 0, elements: 0 },
        };
        let mut store = Store::new(pre.engine(), state);
        store.limiter(|state| &mut state.budget);
        store.set_hostcall_fuel(MAX_TRANSFER_BYTES);
        let instance = limited(&mut store, deadline, |store| pre.instantiate(store))?;
        Ok(Self { store, pre: pre.clone(), instance, deadline })
    }

    pub fn load<G>(
        &mut self,
        find: impl FnOnce(
            &InstancePre<State>,
            &mut Store<State>,
            &wasmtime::component::Instance,
        ) -> wasmtime::Result<G>,
    ) -> Result<G, PluginError> {
        find(&self.pre, &mut self.store, &self.instance)
            .map_err(|error| PluginError::Contract(format!("{error:#}")))
    }

    pub fn call<T>(
        &mut self,
        call: impl FnOnce(&mut Store<State>) -> wasmtime::Result<T>,
    ) -> Result<T, PluginError> {
        limited(&mut self.store, self.deadline, call)
    }

    /// The error for an answer that cannot be.
    pub fn failed(&self, cause: impl Into<String>) -> PluginError {
        self.store.data().failed(cause.into())
    }
}

impl State {
    fn failed(&self, cause: String) -> PluginError {
        self.desk.record_trap(&cause);
        PluginError::Failed { name: self.name.clone(), cause }
    }
}

/// Lends `value` to the plugin for the length of `call`, and gives it back.
pub(crate) fn lend<V: Send + 'static, T>(
    store: &mut Store<State>,
    value: V,
    call: impl FnOnce(&mut Store<State>, Resource<V>) -> wasmtime::Result<T>,
) -> wasmtime::Result<(T, V)> {
    let handle = store.data_mut().table.push(value)?;
    let answer = call(store, Resource::new_borrow(handle.rep()))?;
    Ok((answer, store.data_mut().table.delete(handle)?))
}

fn limited<T>(
    store: &mut Store<State>,
    deadline: Duration,
    call: impl FnOnce(&mut Store<State>) -> wasmtime::Result<T>,
) -> Result<T, PluginError> {
    // One more, since the current tick may be nearly over.
    store.set_epoch_deadline(deadline.as_millis().div_ceil(TICK.as_millis()) as u64 + 1);
    let began = Instant::now();
    store.data_mut().deadline = began + deadline;
    let answer = call(store);
    let State { desk, budget, .. } = store.data();
    let mut stats = desk.stats.lock();
    stats.record(began.elapsed().as_nanos() as u64);
    stats.memory_bytes = stats.memory_bytes.max(budget.bytes as u64);
    drop(stats);
    answer.map_err(|error| {
        let cause = match (error.downcast_ref::<Trap>(), store.data_mut().panic.take()) {
            (Some(Trap::Interrupt), _) => format!("it passed its deadline of {} ms", deadline.as_millis()),
            (_, Some(panic)) => panic,
            _ => one_line(&error.root_cause().to_string()),
        };
        store.data().failed(cause)
    })
}

pub(crate) fn read_manifest(unnamed: &Compiled) -> Result<Manifest, PluginError> {
    let mut instance =
        Instance::new(unnamed, &PluginConfig { deadline_ms: Some(2000), ..Default::default() })?;
    let lifecycle = exports!(instance, lifecycle)?;
    let text = instance.call(|store| lifecycle.call_manifest(store))?;
    Manifest::parse(&text).map_err(|error| PluginError::Contract(one_line(&error.to_string())))
}

/// An instance that is rebuilt, when next needed, after it fails.
pub(crate) struct Resident<G> {
    compiled: Compiled,
    setup: PluginSetup,
    load: fn(&mut Instance) -> Result<G, PluginError>,
    idle: parking_lot::Mutex<Vec<(Instance, G)>>,
}

impl<G> Resident<G> {
    pub fn start(
        compiled: &Compiled,
        setup: &PluginSetup,
        kind: PluginKind,
        load: fn(&mut Instance) -> Result<G, PluginError>,
    ) -> Result<Self, PluginError> {
        let mut instance = Instance::start(compiled, setup, kind)?;
        let exports = load(&mut instance)?;
        Ok(Self {
            compiled: compiled.clone(),
            setup: setup.clone(),
            load,
            idle: vec![(instance, exports)].into(),
        })
    }

    pub fn name(&self) -> &str {
        &self.compiled.plugin.name
    }

    /// Logs an error that the plugin gave as its answer.
    pub fn complain(&self, cause: &str) -> PluginError {
        self.compiled.desk.log(LogLevel::Error, cause);
        PluginError::Failed { name: self.name().into(), cause: one_line(cause) }
    }

    /// Callers that overlap get an instance each.
    pub fn with<T>(
        &self,
        work: impl FnOnce(&mut Instance, &mut G) -> Result<T, PluginError>,
    ) -> Result<T, PluginError> {
        const MAX_IDLE: usize = 4;
        let idle = self.idle.lock().pop();
        let (mut instance, mut exports) = match idle {
            Some(idle) => idle,
            None => {
                let mut instance = Instance::start(&self.compiled, &self.setup, self.compiled.plugin.kind)?;
                let exports = (self.load)(&mut instance)?;
                (instance, exports)
            }
        };
        let answer = work(&mut instance, &mut exports)?;
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push((instance, exports));
        }
        Ok(answer)
    }
}
