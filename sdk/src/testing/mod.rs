//! Stand-ins for the host, for native unit tests. Each test's thread has its own.
//!
//! A job is `Job::default()` with its setters, and a run or a launch a plain value with public fields.
//! The store is in memory. No power is granted, apart from programs whose answers a test gives.

pub(crate) mod host;

use crate::admission::site::NodeKind;
use crate::job::Memory;
use std::cell::RefCell;
use std::collections::BTreeMap;

pub use host::jobs::JobFacts;

#[derive(Clone, Default)]
pub struct Partition {
    pub name: String,
    pub is_default: bool,
    pub nodes: Vec<NodeKind>,
    pub max_nodes: Option<u32>,
    /// In seconds.
    pub default_time: Option<u32>,
    pub max_time: Option<u32>,
    pub default_memory: Option<Memory>,
    pub default_memory_per_gpu: Option<u64>,
    pub default_cpus_per_gpu: Option<u32>,
}

#[derive(Default)]
struct World {
    partitions: Vec<Partition>,
    /// User, account, and the QOS that they may use there.
    associations: Vec<(String, String, Vec<String>)>,
    qos_max_times: BTreeMap<String, u32>,
    values: BTreeMap<String, Vec<u8>>,
    logged: Vec<String>,
    programs: BTreeMap<String, (u32, String)>,
    ran: Vec<String>,
}

thread_local! {
    static WORLD: RefCell<World> = RefCell::default();
}

/// For `admission::site` to tell of.
pub fn add_partition(partition: Partition) {
    WORLD.with_borrow_mut(|world| world.partitions.push(partition));
}

/// Puts a user in an account, where they may use these QOS. Their first account is their default.
pub fn add_association(user: &str, account: &str, qos: &[&str]) {
    let qos = qos.iter().map(|&name| name.into()).collect();
    WORLD.with_borrow_mut(|world| world.associations.push((user.into(), account.into(), qos)));
}

pub fn set_qos_max_time(qos: &str, seconds: u32) {
    WORLD.with_borrow_mut(|world| world.qos_max_times.insert(qos.into(), seconds));
}

/// Grants a program, which then exits with this status and output, and does nothing.
pub fn fake_program(path: &str, status: u32, output: &str) {
    WORLD.with_borrow_mut(|world| world.programs.insert(path.into(), (status, output.into())));
}

/// The command lines that were run since this was last called.
pub fn take_commands() -> Vec<String> {
    WORLD.with_borrow_mut(|world| std::mem::take(&mut world.ran))
}

/// What was logged since this was last called.
pub fn take_log() -> Vec<String> {
    WORLD.with_borrow_mut(|world| std::mem::take(&mut world.logged))
}
