//! The part of a request that bears on where and when a job can run.

use crate::accounts::StandingRef;
use muster_model::{
    GresRequest, JobRequest, LicenseRequest, Memory, NodeCount, Per, Refusal, RefusalCode, TimeLimit,
};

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
    pub segment: u32,
    /// Those of plugins.
    pub options: std::collections::BTreeMap<String, String>,
    pub standing: StandingRef,
    /// With whether the job's owner and account may use it.
    pub reservation: Option<(String, bool)>,
    /// It has preempted jobs, and must be the first to have what they free.
    pub preempting: bool,
}

impl Needs {
    /// A job is `patient` until it has waited as long as it would for few switches.
    pub fn of(request: &JobRequest, patient: bool, standing: StandingRef, may_use_reservation: bool) -> Self {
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
            segment: request.segment.unwrap_or(0),
            options: request.options.clone().unwrap_or_default(),
            max_switches: request.switches.filter(|_| patient).map(|switches| switches.count),
            standing,
            reservation: request.reservation.clone().map(|name| (name, may_use_reservation)),
            preempting: false,
        };
        for asked in request.licenses() {
            match needs.licenses.iter_mut().find(|known| known.name == asked.name) {
                Some(known) => known.count = known.count.saturating_add(asked.count),
                None => needs.licenses.push(asked.clone()),
            }
        }
        needs
    }

    /// The same needs with each resource counted in one way. Where a request counts one in several,
    /// they are views of the same devices: they must agree, and they settle the tasks and nodes.
    pub fn reconciled(&self) -> Result<Self, Refusal> {
        let mut needs = self.clone();
        let invalid = |detail: String| RefusalCode::InvalidGres.because(detail);
        for (outer, inner) in [(Per::Job, Per::Task), (Per::Job, Per::Node), (Per::Node, Per::Task)] {
            for whole in self.gres.iter().filter(|gres| gres.per == outer) {
                let is_part = |gres: &GresRequest| gres.name == whole.name && gres.per == inner;
                let each = self
                    .gres
                    .iter()
                    .filter(|gres| is_part(gres))
                    .map(|gres| gres.count)
                    .fold(0, u64::saturating_add);
                let Some(times) =
                    whole.count.checked_div(each).map(|times| u32::try_from(times).unwrap_or(u32::MAX))
                else {
                    continue;
                };
                let (name, count) = (&whole.name, whole.count);
                let place = |per| match per {
                    Per::Job => "in all",
                    Per::Node => "for each node",
                    Per::Task => "for each task",
                };
                let clash = |why: &str| {
                    invalid(format!(
                        "the job asks for {count} of {name} {} and {each} {}, {why}.",
                        place(outer),
                        place(inner)
                    ))
                };
                let mut models =
                    self.gres.iter().filter(|gres| gres.name == *name).filter_map(|gres| gres.model.clone());
                let model = models.next();
                if models.any(|other| Some(other) != model) {
                    return Err(clash("of different types"));
                }
                needs
                    .gres
                    .iter_mut()
                    .filter(|gres| gres.name == *name)
                    .for_each(|gres| gres.model.clone_from(&model));
                let divides = count.is_multiple_of(each);
                match (outer, inner) {
                    (Per::Job, Per::Task) if divides && needs.tasks.is_none_or(|tasks| tasks == times) => {
                        needs.tasks = Some(times)
                    }
                    (Per::Job, Per::Node)
                        if divides
                            && needs.nodes.is_none_or(|nodes| (nodes.min..=nodes.max).contains(&times)) =>
                    {
                        needs.nodes = Some(NodeCount { min: times, max: times })
                    }
                    (Per::Node, _)
                        if times > 0 && needs.tasks_per_node.is_none_or(|tasks| tasks <= times) =>
                    {
                        needs.tasks_per_node = needs.tasks_per_node.or(Some(times))
                    }
                    _ => return Err(clash("which do not agree with each other or with its tasks and nodes")),
                }
                needs.gres.retain(|gres| {
                    gres.name != *name || gres.per != if outer == Per::Job { outer } else { inner }
                });
            }
        }
        Ok(needs)
    }
}
