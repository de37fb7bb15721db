//! What the tasks of one node share: keys and values, the barrier, and who has joined.

use crate::{Exchange, World, mapping};
use parking_lot::{Condvar, Mutex};
use std::collections::{HashMap, HashSet};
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
    joined: HashSet<u32>,
}

impl Board {
    pub fn new(world: World, exchange: Arc<dyn Exchange>) -> Self {
        Self { world, exchange, state: Mutex::default(), changed: Condvar::new() }
    }

    pub fn set_joined(&self, rank: u32, joined: bool) {
        let ranks = &mut self.state.lock().joined;
        if joined {
            ranks.insert(rank)
        } else {
            ranks.remove(&rank)
        };
    }

    pub fn has_joined(&self, rank: u32) -> bool {
        self.state.lock().joined.contains(&rank)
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
