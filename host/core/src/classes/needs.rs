//! The part of a request that bears on where and when a job can run.

use muster_model::{GresRequest, JobRequest, LicenseRequest, Memory, NodeCount, Per, TimeLimit};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Needs {
    pub partitions: Vec<String>,
    pub time_limit: TimeLimit,
    pub nodes: Option<NodeCount>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: u32,
    pub min_cpus_per_node: u32,
    pub cpus_per_gpu: u32,
    pub threads_per_core: Option<u32>,
    pub min_sockets: u32,
    pub min_cores_per_socket: u32,
    pub min_tmp_mib: u64,
    pub memory: Option<Memory>,
    pub gres: Vec<GresRequest>,
    pub licenses: Vec<LicenseRequest>,
    pub constraint: Option<String>,
    pub prefer: Option<String>,
    pub required_nodes: Option<String>,
    pub excluded_nodes: Option<String>,
    pub exclusive: bool,
    pub overcommit: bool,
    pub max_switches: Option<u32>,
}

impl Needs {
    /// A job is `patient` until it has waited as long as it would for few switches.
    pub fn of(request: &JobRequest, patient: bool) -> Self {
        let text = |value: &Option<String>| value.clone().filter(|text| !text.is_empty());
        let mut needs = Self {
            partitions: request.partitions().to_vec(),
            time_limit: request.time_limit.unwrap_or(TimeLimit::UNLIMITED),
            nodes: request.nodes,
            tasks: request.tasks,
            tasks_per_node: request.tasks_per_node,
            cpus_per_task: request.cpus_per_task.unwrap_or(1),
            min_cpus_per_node: request.min_cpus_per_node.unwrap_or(0),
            cpus_per_gpu: request.cpus_per_gpu.unwrap_or(0),
            threads_per_core: request.threads_per_core,
            min_sockets: request.min_sockets.unwrap_or(0),
            min_cores_per_socket: request.min_cores_per_socket.unwrap_or(0),
            min_tmp_mib: request.min_tmp_mib.unwrap_or(0),
            memory: request.memory,
            gres: request.gres().iter().filter(|gres| gres.count > 0).cloned().collect(),
            licenses: Vec::new(),
            constraint: text(&request.constraint),
            prefer: text(&request.prefer),
            required_nodes: text(&request.required_nodes),
            excluded_nodes: text(&request.excluded_nodes),
            exclusive: request.exclusive.unwrap_or(false),
            overcommit: request.overcommit.unwrap_or(false),
            max_switches: request.switches.filter(|_| patient).map(|switches| switches.count),
        };
        for asked in request.licenses() {
            match needs.licenses.iter_mut().find(|known| known.name == asked.name) {
                Some(known) => known.count = known.count.saturating_add(asked.count),
                None => needs.licenses.push(asked.clone()),
            }
        }
        needs
    }

    /// The sum of what is asked for of one resource in one way.
    pub fn count(&self, name: &str, per: Per) -> u64 {
        self.gres
            .iter()
            .filter(|gres| gres.name == name && gres.per == per)
            .map(|gres| gres.count)
            .fold(0, u64::saturating_add)
    }
}
