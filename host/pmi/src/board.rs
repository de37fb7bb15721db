//! What the tasks of one node share: keys and values, the barrier, and who has joined.

use crate::{Exchange, World, mapping};
use parking_lot::{Condvar, Mutex};
use std::collections::HashMap;
use std::io;
use std::sync::Arc;

pub struct Board {
    pub world: World,
    pub exchange: Arc<dyn Exchange>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    values: HashMap<String, String>,
    /// Those that were put here since the last barrier.
    unshared: Vec<(String, String)>,
    node_values: HashMap<String, String>,
    at_barrier: usize,
    barriers: u64,
    /// Those that have joined, each with whether it has yet to finalize.
    joined: HashMap<u32, bool>,
    /// A rank that ended without joining.
    never_joined: Option<u32>,
}

impl Board {
    pub fn new(world: World, exchange: Arc<dyn Exchange>) -> Self {
        Self { world, exchange, state: Mutex::default(), changed: Condvar::new() }
    }

    pub fn set_joined(&self, rank: u32, joined: bool) {
        let mut state = self.state.lock();
        state.joined.insert(rank, joined);
        self.abort_if_stranded(&state);
    }

    /// Whether the task leaves others waiting, since it joined and did not finalize.
    pub fn end(&self, rank: u32) -> bool {
        let mut state = self.state.lock();
        let joined = state.joined.get(&rank).copied();
        state.never_joined = state.never_joined.or(joined.is_none().then_some(rank));
        self.abort_if_stranded(&state);
        joined == Some(true) && self.world.size() > 1
    }

    /// A task's call to abort. One that is alone ends by itself, and may have a shell around it.
    pub fn abort(&self, status: i32, message: &str) {
        if self.world.size() > 1 {
            self.exchange.abort(status, message);
        }
    }

    fn abort_if_stranded(&self, state: &State) {
        if let Some(rank) = state.never_joined.filter(|_| state.joined.values().any(|&joined| joined)) {
            self.abort(1, &format!("MPI is waiting for rank {rank}, which ended without joining"));
        }
    }

    pub fn put(&self, key: &str, value: &str) {
        let mut state = self.state.lock();
        state.values.insert(key.into(), value.into());
        state.unshared.push((key.into(), value.into()));
    }

    pub fn get(&self, key: &str) -> Option<String> {
        match key {
            "PMI_process_mapping" => mapping::process_mapping(&self.world),
            "universeSize" => Some(self.world.size().to_string()),
            _ => self.state.lock().values.get(key).cloned(),
        }
    }

    pub fn put_on_node(&self, key: &str, value: &str) {
        self.state.lock().node_values.insert(key.into(), value.into());
        self.changed.notify_all();
    }

    pub fn get_on_node(&self, key: &str, wait: bool) -> Option<String> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| wait && !state.node_values.contains_key(key));
        state.node_values.get(key).cloned()
    }

    /// Returns once every rank of the world has called it, with all that they put before.
    pub fn barrier(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        state.at_barrier += 1;
        if state.at_barrier < self.world.local_ranks().len() {
            let passed = state.barriers;
            self.changed.wait_while(&mut state, |state| state.barriers == passed);
            return Ok(());
        }
        let ours = rmp_serde::to_vec(&std::mem::take(&mut state.unshared)).map_err(io::Error::other)?;
        for theirs in parking_lot::MutexGuard::unlocked(&mut state, || self.exchange.allgather(ours))? {
            state
                .values
                .extend(rmp_serde::from_slice::<Vec<(String, String)>>(&theirs).map_err(io::Error::other)?);
        }
        (state.at_barrier, state.barriers) = (0, state.barriers + 1);
        self.changed.notify_all();
        Ok(())
    }
}
