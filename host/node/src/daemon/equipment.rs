//! The node's hardware as its plugins describe it, and what a job or a step is given of it.

use super::hooks::{self, Fault};
use super::plugins::Plugins;
use super::runs::{Outfit, Provision, Wishes};
use muster_confine::{DeviceNumber, Limits};
use muster_hardware::{Root, Survey};
use muster_model::config::NodeGroup;
use muster_model::{GpuUse, JobSpec, NodeShare, Per, RunEnd, StepLaunch};
use muster_runtime::{Description, Facts, Hook, NodeDevice};
use muster_step::{Binding, GpuBinding, MAX_NODE_TASKS, Variables};
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Equipment {
    pub plugins: Arc<Plugins>,
    pub facts: Facts,
    pub description: Description,
    /// Why the node must take no jobs: it would run them without a policy that the site has set.
    pub fault: Option<Fault>,
    /// Whether new jobs are confined.
    pub confines: bool,
}

pub fn facts(declared: &NodeGroup, survey: Option<&Survey>) -> Facts {
    let Some(survey) = survey.filter(|_| declared.emulate.is_none()) else {
        return Facts { declared: declared.clone(), ..Facts::default() };
    };
    let (root, files) = (Root::from_env(), declared.gres.iter().flat_map(|gres| &gres.files));
    let missing_files = files.filter(|file| !root.path(file).exists()).cloned().collect();
    Facts { declared: declared.clone(), machine: Arc::new(survey.machine.clone()), missing_files }
}

impl Equipment {
    pub fn new(plugins: Arc<Plugins>, facts: Facts, confines: bool) -> Self {
        let (description, failures) = Description::of(plugins.gres(), &facts);
        let failure = failures
            .into_iter()
            .next()
            .map(|(by, error)| Fault { reason: format!("cannot find the node's {by} devices: {error}"), by });
        failure.iter().for_each(|fault| tracing::error!("{}", fault.reason));
        Self { fault: plugins.fault.clone().or(failure), plugins, facts, description, confines }
    }

    /// For a job with this share of the node.
    pub fn provide(&self, share: &NodeShare) -> Result<Provision, RunEnd> {
        if let Some(fault) = &self.fault {
            return Err(RunEnd::NodeFault(fault.reason.clone()));
        }
        let devices = self.description.devices_of(&share.gres).map_err(RunEnd::NodeFault)?;
        let limits = self.confines.then(|| {
            let (machine, cpus) = (&self.facts.machine, self.facts.machine.cpus_in(&share.cpu_ids));
            let numa_nodes = (self.facts.declared.confine_numa != Some(false))
                .then(|| Limits::numa_nodes(machine, &cpus, share.memory_mib));
            Limits {
                numa_nodes: numa_nodes.unwrap_or_default(),
                ..self.limits(&share.cpu_ids, share.memory_mib, &devices)
            }
        });
        let watched = |it: &&NodeDevice| {
            (
                it.device.id.clone(),
                GpuUse { node: share.node.clone(), index: it.device.index, ..GpuUse::default() },
            )
        };
        Ok(Provision {
            variables: self.variables(&devices, self.confines.then_some(&devices))?,
            from_prologs: Vec::new(),
            hooks: self.plugins.wanting(&[Hook::Prolog, Hook::SetUp, Hook::Epilog]),
            limits,
            gpus: devices
                .iter()
                .filter(|it| it.device.part_of.is_none() && !it.files.is_empty())
                .map(watched)
                .collect(),
        })
    }

    /// For a step's tasks on this node. An error is for the helper to tell the user.
    pub fn outfit(
        &self,
        node: &str,
        spec: &JobSpec,
        is_confined: bool,
        launch: &StepLaunch,
        wishes: &Wishes,
    ) -> Result<Outfit, String> {
        let step = &launch.world[launch.part];
        let share = step.nodes.iter().find(|share| share.node == node).ok_or("the step has no task here")?;
        let (tasks, machine) = (share.ranks.len(), &self.facts.machine);
        if tasks > MAX_NODE_TASKS {
            return Err(format!("a step may have at most {MAX_NODE_TASKS} tasks on a node"));
        }
        let hardware = &self.description.hardware;
        for (option, value) in
            wishes.options.iter().filter(|(name, _)| hardware.options.iter().any(|it| it.option == **name))
        {
            hardware
                .objection(option, value)
                .map_or(Ok(()), |why| Err(format!("cannot serve --{option}={value}: {why}")))?;
        }
        let gpu_binding = match wishes.gpu_bindings.get(launch.part).cloned().unwrap_or_default() {
            GpuBinding::AsJob => {
                let asked =
                    spec.request.gres().iter().filter(|gres| gres.name == "gpu" && gres.per == Per::Task);
                Some(asked.map(|gres| gres.count as u32).sum())
                    .filter(|&each| each > 0)
                    .map_or(GpuBinding::All, GpuBinding::PerTask)
            }
            binding => binding,
        };

        // A node that does not confine binds only those who ask.
        let binding = wishes.work.bindings.get(launch.part).cloned().unwrap_or_default();
        let one_thread = spec.request.threads_per_core == Some(1);
        let is_asked = binding != Binding::default() || one_thread || gpu_binding == GpuBinding::Closest;
        let seat = || {
            binding.seats(&machine.cpus_in(&share.cpu_ids), tasks, step.cpus_per_task as usize, one_thread)
        };
        let seats = (!machine.cpus.is_empty() && (is_confined || is_asked))
            .then(seat)
            .transpose()?
            .unwrap_or_default();

        let devices = self.description.devices_of(&share.gres)?;
        let gpus = || devices.iter().filter(|it| it.resource == "gpu").map(|it| &it.device);
        let indices: Vec<u32> = gpus().map(|gpu| gpu.index).collect();
        let mut described = HashMap::new();
        let of_task = |task: usize| {
            let is_beside = |index| {
                let mut beside =
                    gpus().filter(|gpu| gpu.index == index).flat_map(|gpu| machine.cpus_in(&gpu.cpus));
                seats.get(task).is_some_and(|seat| beside.any(|cpu| seat.cpus.contains(&cpu.id)))
            };
            let describe = |gpus: &Vec<u32>| {
                let shown =
                    devices.iter().filter(|it| it.resource != "gpu" || gpus.contains(&it.device.index));
                self.variables(&shown.copied().collect::<Vec<_>>(), is_confined.then_some(&devices))
                    .map_err(hooks::cause)
            };
            described.entry(gpu_binding.pick(&indices, task, is_beside)).or_insert_with_key(describe).clone()
        };
        let variables = (0..tasks).map(of_task).collect::<Result<_, _>>()?;
        let memory_mib = if step.owns_memory { share.memory_mib } else { 0 };
        let limits =
            if is_confined { self.limits(&share.cpu_ids, memory_mib, &devices) } else { Limits::default() };
        Ok(Outfit { variables, seats, limits })
    }

    fn variables(
        &self,
        shown: &[&NodeDevice],
        reachable: Option<&[&NodeDevice]>,
    ) -> Result<Variables, RunEnd> {
        let mut variables = Vec::new();
        for plugin in self.plugins.gres() {
            variables.extend(
                plugin
                    .environment(shown, reachable)
                    .map_err(|error| RunEnd::PluginFault(error.to_string()))?,
            );
        }
        Ok(variables)
    }

    fn limits(&self, cpu_ids: &[(u32, u32)], memory_mib: u64, devices: &[&NodeDevice]) -> Limits {
        let (root, files) = (Root::from_env(), self.description.closed_files(devices));
        Limits {
            cpus: self.facts.machine.cpus_in(cpu_ids).iter().map(|cpu| cpu.id).collect(),
            numa_nodes: Vec::new(),
            memory_mib,
            closed: files.into_iter().filter_map(|file| DeviceNumber::of(&root.path(file))).collect(),
        }
    }

    /// The files of devices in service that no cgroup can close, since they are not there to be asked their numbers.
    pub fn unfenced_files(&self) -> Vec<&str> {
        let (root, faulty) =
            (Root::from_env(), self.description.devices.iter().filter(|it| it.fault.is_some()));
        let mut files = self.description.closed_files(&faulty.collect::<Vec<_>>());
        files.retain(|file| self.confines && DeviceNumber::of(&root.path(file)).is_none());
        files
    }
}
