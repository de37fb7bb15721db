//! Which of a step's CPUs and NUMA nodes each of its tasks on a node is bound to.

use muster_model::{Cpu, cpu_ranges};
use serde::{Deserialize, Serialize};

/// Sets of numbers, each for so many tasks in turn. After the last it starts again.
pub type Turns = Vec<(Vec<u32>, u32)>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Binding {
    pub cpus: CpuBinding,
    pub memory: MemoryBinding,
    /// Other NUMA nodes may be used once the chosen one is full.
    pub prefer_memory: bool,
    /// Only the first thread of each core is used. If not given, it is as the job asked.
    pub one_thread: Option<bool>,
    pub verbose: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum CpuBinding {
    /// To threads, cores or sockets if the tasks fill them exactly, and otherwise to none.
    #[default]
    Auto,
    None,
    To(Unit),
    /// By the kernel's numbers.
    Cpus(Turns),
    NumaNodes(Turns),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Unit {
    Thread,
    Core,
    NumaNode,
    Socket,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum MemoryBinding {
    #[default]
    None,
    /// To the NUMA nodes of the task's CPUs.
    Local,
    NumaNodes(Turns),
}

/// Where one task runs, by the kernel's numbers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub cpus: Vec<u32>,
    /// Empty for any.
    pub numa_nodes: Vec<u32>,
}

impl Binding {
    /// Whether the user asked for something that a node with no real CPUs cannot do.
    pub fn is_explicit(&self) -> bool {
        !matches!(self.cpus, CpuBinding::Auto | CpuBinding::None) || self.memory != MemoryBinding::None
    }

    /// `cpus` are the step's, in order. The error is for the user.
    pub fn seats(
        &self,
        cpus: &[Cpu],
        tasks: usize,
        cpus_per_task: usize,
        job_has_one_thread: bool,
    ) -> Result<Vec<Seat>, String> {
        let mut cpus = cpus.to_vec();
        if self.one_thread.unwrap_or(job_has_one_thread) {
            cpus.dedup_by_key(|cpu| cpu.core);
        }
        let wanted = tasks.saturating_mul(cpus_per_task);
        let unit = match self.cpus {
            CpuBinding::To(unit) => Some(unit),
            CpuBinding::Auto => [Unit::Thread, Unit::Core, Unit::Socket]
                .into_iter()
                .find(|unit| unit.split(&cpus).len() == wanted),
            _ => None,
        };
        let units = unit.map(|unit| unit.split(&cpus)).filter(|units| !units.is_empty());
        let seat = |task: usize| {
            let among = |turns: &Turns, number: fn(&Cpu) -> u32| {
                let named = turn(turns, task);
                cpus.iter().filter(|cpu| named.contains(&number(cpu))).copied().collect()
            };
            let own: Vec<Cpu> = match (&self.cpus, &units) {
                (CpuBinding::Cpus(turns), _) => among(turns, |cpu| cpu.id),
                (CpuBinding::NumaNodes(turns), _) => among(turns, |cpu| cpu.numa_node),
                (_, None) => cpus.clone(),
                (_, Some(units)) => {
                    // A core for each CPU that was asked for, if there are so many.
                    let is_roomy = unit == Some(Unit::Core) && units.len() >= wanted;
                    let count = if is_roomy { cpus_per_task } else { cpus_per_task.div_ceil(units[0].len()) };
                    units
                        .iter()
                        .cycle()
                        .skip(task * units.len() / tasks)
                        .take(count.min(units.len()))
                        .flat_map(|unit| unit.to_vec())
                        .collect()
                }
            };
            if own.is_empty() {
                let allocated = number_list(&sorted(cpus.iter().map(|cpu| cpu.id)));
                return Err(format!(
                    "CPU binding outside of job step allocation, allocated CPUs are: {allocated}"
                ));
            }
            let numa_nodes = match &self.memory {
                MemoryBinding::None => Vec::new(),
                MemoryBinding::Local => sorted(own.iter().map(|cpu| cpu.numa_node)),
                MemoryBinding::NumaNodes(turns) => turn(turns, task).to_vec(),
            };
            Ok(Seat { cpus: sorted(own.iter().map(|cpu| cpu.id)), numa_nodes })
        };
        (0..tasks).map(seat).collect()
    }
}

impl Unit {
    fn split(self, cpus: &[Cpu]) -> Vec<&[Cpu]> {
        let name = |cpu: &Cpu| match self {
            Self::Thread => cpu.id,
            Self::Core => cpu.core,
            Self::NumaNode => cpu.numa_node,
            Self::Socket => cpu.socket,
        };
        cpus.chunk_by(|a, b| name(a) == name(b)).collect()
    }
}

fn turn(turns: &Turns, task: usize) -> &[u32] {
    let mut left = task as u64 % turns.iter().map(|(_, tasks)| u64::from(*tasks)).sum::<u64>().max(1);
    let found =
        turns.iter().find(|(_, tasks)| left.checked_sub((*tasks).into()).map(|rest| left = rest).is_none());
    found.map_or(&[], |(numbers, _)| numbers)
}

fn sorted(numbers: impl Iterator<Item = u32>) -> Vec<u32> {
    numbers.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// Rising numbers, as `0-3,8`.
pub fn number_list(numbers: &[u32]) -> String {
    let range =
        |(first, last): (u32, u32)| if first == last { first.to_string() } else { format!("{first}-{last}") };
    cpu_ranges(numbers.iter().copied()).into_iter().map(range).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On two sockets of two cores. Core `n` has the threads `n` and `n + 4`.
    fn seats(binding: &Binding, tasks: usize, cpus_per_task: usize) -> Result<Vec<Seat>, String> {
        let cpus = (0..4).flat_map(|core| {
            [core, core + 4].map(|id| Cpu { id, core, socket: core / 2, numa_node: core / 2 })
        });
        binding.seats(&cpus.collect::<Vec<_>>(), tasks, cpus_per_task, false)
    }

    fn cpus(cpus: CpuBinding, one_thread: bool, tasks: usize, cpus_per_task: usize) -> String {
        let binding = Binding { cpus, one_thread: Some(one_thread), ..Binding::default() };
        seats(&binding, tasks, cpus_per_task)
            .unwrap()
            .iter()
            .map(|seat| number_list(&seat.cpus))
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn tasks_that_fill_their_cpus_are_bound_unasked_and_others_are_not() {
        assert_eq!(cpus(CpuBinding::Auto, false, 4, 2), "0,4 1,5 2,6 3,7");
        assert_eq!(cpus(CpuBinding::Auto, false, 2, 2), "0-1,4-5 2-3,6-7");
        assert_eq!(cpus(CpuBinding::Auto, false, 3, 1), "0-7 0-7 0-7");
        assert_eq!(cpus(CpuBinding::None, false, 2, 4), "0-7 0-7");
    }

    #[test]
    fn one_thread_a_core_leaves_the_others_idle() {
        assert_eq!(cpus(CpuBinding::Auto, true, 2, 2), "0-1 2-3");
        assert_eq!(cpus(CpuBinding::None, true, 1, 1), "0-3");
    }

    #[test]
    fn a_few_tasks_are_spread_out_and_too_many_share() {
        assert_eq!(cpus(CpuBinding::To(Unit::Core), false, 2, 1), "0,4 2,6");
        assert_eq!(cpus(CpuBinding::To(Unit::Thread), false, 2, 1), "0 2");
        assert_eq!(cpus(CpuBinding::To(Unit::Socket), false, 4, 1), "0-1,4-5 0-1,4-5 2-3,6-7 2-3,6-7");
    }

    #[test]
    fn a_map_repeats_and_must_lie_within_the_step() {
        assert_eq!(cpus(CpuBinding::Cpus(vec![(vec![7], 2), (vec![0, 1], 1)]), false, 4, 1), "7 7 0-1 7");
        let outside = Binding { cpus: CpuBinding::Cpus(vec![(vec![9], 1)]), ..Binding::default() };
        assert!(seats(&outside, 1, 1).unwrap_err().ends_with("allocated CPUs are: 0-7"));
    }

    #[test]
    fn local_memory_follows_each_tasks_cpus() {
        let local = Binding { memory: MemoryBinding::Local, ..Binding::default() };
        assert_eq!(
            seats(&local, 2, 4).unwrap().into_iter().map(|seat| seat.numa_nodes).collect::<Vec<_>>(),
            [[0], [1]]
        );
    }
}
