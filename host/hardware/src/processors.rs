//! Sockets, cores, threads and NUMA nodes.

use crate::root::{Root, kib_in};
use muster_model::{Cpu, NumaNode};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const CPUS: &str = "/sys/devices/system/cpu";
const NODES: &str = "/sys/devices/system/node";

/// The layout takes several files for each CPU, so it is read again only when the usable ones change.
#[derive(Default)]
pub struct Processors {
    usable: Vec<u32>,
    model: String,
    cpus: Vec<Cpu>,
}

impl Processors {
    pub fn look(&mut self, root: &Root) -> (String, Vec<Cpu>) {
        let mut usable = root.text(format!("{CPUS}/online")).map(|list| expand(&list)).unwrap_or_default();
        // Some containers hide sysfs, and most are given only some of the CPUs.
        match root.is_this_machine().then(allowed).flatten() {
            Some(allowed) if usable.is_empty() => usable = allowed,
            Some(allowed) => usable.retain(|cpu| allowed.contains(cpu) || *cpu as usize >= CpuSet::count()),
            None => {}
        }
        if usable != self.usable {
            *self = Self { model: model(root), cpus: layout(root, &usable), usable };
        }
        (self.model.clone(), self.cpus.clone())
    }
}

/// The CPUs of this process's cpuset, which is what the kernel leaves of a request for all.
fn allowed() -> Option<Vec<u32>> {
    let (mut all, this_thread) = (CpuSet::new(), Pid::from_raw(0));
    (0..CpuSet::count()).try_for_each(|cpu| all.set(cpu)).ok()?;
    let left = sched_setaffinity(this_thread, &all).and_then(|()| sched_getaffinity(this_thread)).ok()?;
    Some((0..CpuSet::count() as u32).filter(|&cpu| left.is_set(cpu as usize) == Ok(true)).collect())
}

fn layout(root: &Root, usable: &[u32]) -> Vec<Cpu> {
    let members =
        |node| (node, expand(&root.text(format!("{NODES}/node{node}/cpulist")).unwrap_or_default()));
    let nodes: Vec<(u32, Vec<u32>)> = root.numbered(NODES, "node").into_iter().map(members).collect();
    let cpu = |&id: &u32| {
        let siblings = root.text(format!("{CPUS}/cpu{id}/topology/thread_siblings_list"));
        Cpu {
            id,
            core: siblings.and_then(|list| expand(&list).first().copied()).unwrap_or(id),
            socket: root.number(format!("{CPUS}/cpu{id}/topology/physical_package_id")).unwrap_or(0),
            numa_node: nodes.iter().find(|(_, cpus)| cpus.contains(&id)).map_or(0, |(node, _)| *node),
        }
    };
    let mut cpus: Vec<Cpu> = usable.iter().map(cpu).collect();
    cpus.sort_by_key(|cpu| (cpu.socket, cpu.numa_node, cpu.core, cpu.id));
    cpus
}

/// Arm's kernels give no name.
fn model(root: &Root) -> String {
    let text = root.text("/proc/cpuinfo").unwrap_or_default();
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs
        .find(|(key, _)| ["model name", "cpu"].contains(&key.trim()))
        .map_or("", |(_, name)| name.trim())
        .into()
}

pub fn numa_nodes(root: &Root) -> Vec<NumaNode> {
    let memory = |id| kib_in(root.path(format!("{NODES}/node{id}/meminfo")), "MemTotal").unwrap_or(0) >> 10;
    root.numbered(NODES, "node").into_iter().map(|id| NumaNode { id, memory_mib: memory(id) }).collect()
}

/// `0-3,8`.
fn expand(list: &str) -> Vec<u32> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(u32::from(first.parse::<u16>().ok()?)..=last.parse::<u16>().ok()?.into())
    };
    list.split(',').filter_map(range).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_are_ordered_by_socket_and_core_and_offline_ones_left_out() {
        let mut files = vec![
            (format!("{CPUS}/online"), "0-3".to_owned()),
            ("/proc/cpuinfo".into(), "cpu family : 6\nmodel name\t: Big 9".into()),
        ];
        for (cpu, socket, siblings) in
            [(0, 0, "0,2"), (1, 1, "1,3"), (2, 0, "0,2"), (3, 1, "1,3"), (4, 1, "4")]
        {
            files.push((format!("{CPUS}/cpu{cpu}/topology/physical_package_id"), socket.to_string()));
            files.push((format!("{CPUS}/cpu{cpu}/topology/thread_siblings_list"), siblings.into()));
            files.push((format!("{NODES}/node{socket}/cpulist"), format!("{socket},{}", socket + 2)));
            files
                .push((format!("{NODES}/node{socket}/meminfo"), format!("Node {socket} MemTotal:  2048 kB")));
        }
        let (_folder, root) = crate::root::sample(&files);
        let (model, cpus) = Processors::default().look(&root);
        assert_eq!(model, "Big 9");
        assert_eq!(
            cpus.iter().map(|cpu| (cpu.id, cpu.core, cpu.numa_node)).collect::<Vec<_>>(),
            [(0, 0, 0), (2, 0, 0), (1, 1, 1), (3, 1, 1)]
        );
        assert_eq!(numa_nodes(&root)[1], NumaNode { id: 1, memory_mib: 2 });
    }
}
