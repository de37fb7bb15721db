//! `--cpu-bind`, `--mem-bind` and `--hint`.

use crate::allocation;
use crate::cli::{Failure, Given};
use crate::spelling::{Cause, positive};
use muster_model::JobRequest;
use muster_step::{Binding, CpuBinding, MemoryBinding, Turns, Unit};

/// Linux's own limit on CPUs.
const MAX_NUMBER: u32 = 8192;
const MAX_TURNS: usize = muster_step::MAX_NODE_TASKS;

pub fn read(given: &Given) -> Result<Binding, Failure> {
    let mut binding = Binding::default();
    for entry in given.entries.iter().filter(|entry| ["hint", "threads-per-core"].contains(&entry.name)) {
        let mut asked = JobRequest::default();
        entry.read(|value| allocation::set(&mut asked, entry.name, value))?;
        binding.one_thread = Some(asked.threads_per_core == Some(1));
    }
    if let Some(entry) = given.entry("cpu-bind") {
        entry.read(|text| {
            items(text).into_iter().try_for_each(|(word, list)| cpu_item(&word, &list, &mut binding))
        })?;
    }
    if let Some(entry) = given.entry("mem-bind") {
        entry.read(|text| {
            items(text).into_iter().try_for_each(|(word, list)| memory_item(&word, &list, &mut binding))
        })?;
    }
    Ok(binding)
}

/// Commas part both the words and the numbers that follow a colon, as in `map_cpu:0,1,verbose`.
fn items(text: &str) -> Vec<(String, Vec<&str>)> {
    let mut all: Vec<(String, Vec<&str>)> = Vec::new();
    for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        let is_number = item.chars().all(|c| c.is_ascii_hexdigit() || "xX*".contains(c));
        match (all.last_mut(), item.split_once([':', '='])) {
            (_, Some((word, first))) => all.push((word.to_ascii_lowercase(), vec![first])),
            (Some((_, list)), None) if is_number && !list.is_empty() => list.push(item),
            _ => all.push((item.to_ascii_lowercase(), Vec::new())),
        }
    }
    all
}

fn cpu_item(word: &str, list: &[&str], binding: &mut Binding) -> Result<(), Cause> {
    binding.cpus = match (word, list.is_empty()) {
        ("q" | "quiet" | "v" | "verbose", true) => {
            binding.verbose |= word.starts_with('v');
            return Ok(());
        }
        ("no" | "none", true) => CpuBinding::None,
        ("thread" | "threads" | "rank", true) => CpuBinding::To(Unit::Thread),
        ("core" | "cores", true) => CpuBinding::To(Unit::Core),
        ("socket" | "sockets", true) => CpuBinding::To(Unit::Socket),
        ("ldom" | "ldoms" | "rank_ldom", true) => CpuBinding::To(Unit::NumaNode),
        ("map_cpu", false) => CpuBinding::Cpus(turns(list, one)?),
        ("mask_cpu", false) => CpuBinding::Cpus(turns(list, bits)?),
        ("map_ldom", false) => CpuBinding::NumaNodes(turns(list, one)?),
        ("mask_ldom", false) => CpuBinding::NumaNodes(turns(list, bits)?),
        _ => return Err("the types are none, threads, cores, sockets, ldoms, map_cpu:LIST, mask_cpu:LIST, map_ldom:LIST and mask_ldom:LIST".into()),
    };
    Ok(())
}

fn memory_item(word: &str, list: &[&str], binding: &mut Binding) -> Result<(), Cause> {
    match (word, list.is_empty()) {
        ("q" | "quiet" | "nosort", true) => {}
        ("v" | "verbose", true) => binding.verbose = true,
        ("p" | "prefer", true) => binding.prefer_memory = true,
        ("no" | "none", true) => binding.memory = MemoryBinding::None,
        ("local", true) => binding.memory = MemoryBinding::Local,
        ("map_mem", false) => binding.memory = MemoryBinding::NumaNodes(turns(list, one)?),
        ("mask_mem", false) => binding.memory = MemoryBinding::NumaNodes(turns(list, bits)?),
        _ => {
            return Err(
                "the types are none, local, map_mem:LIST and mask_mem:LIST, each with or without prefer"
                    .into(),
            );
        }
    }
    Ok(())
}

/// `0*2,1` gives its first item to two tasks.
fn turns(list: &[&str], numbers: fn(&str) -> Option<Vec<u32>>) -> Result<Turns, Cause> {
    if list.len() > MAX_TURNS {
        return Err(format!("a list may have {MAX_TURNS} items").into());
    }
    let turn = |item: &&str| {
        let (item, tasks) = item.split_once('*').unwrap_or((item, "1"));
        let numbers = numbers(&item.to_ascii_lowercase())
            .filter(|all| all.last().is_some_and(|&last| last < MAX_NUMBER));
        Ok((numbers.ok_or_else(|| format!("{item:?} names no CPU or NUMA node"))?, positive(tasks)?))
    };
    list.iter().map(turn).collect()
}

fn one(text: &str) -> Option<Vec<u32>> {
    text.strip_prefix("0x")
        .map_or(text.parse(), |hex| u32::from_str_radix(hex, 16))
        .ok()
        .map(|number| vec![number])
}

/// In rising order. A mask is hexadecimal, and may be wider than any integer.
fn bits(text: &str) -> Option<Vec<u32>> {
    let digits = text
        .strip_prefix("0x")
        .unwrap_or(text)
        .chars()
        .rev()
        .map(|c| c.to_digit(16))
        .collect::<Option<Vec<_>>>()?;
    Some((0..digits.len() as u32 * 4).filter(|bit| digits[*bit as usize / 4] >> (bit % 4) & 1 == 1).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(text: &str) -> Option<(CpuBinding, bool)> {
        let mut binding = Binding::default();
        items(text).into_iter().try_for_each(|(word, list)| cpu_item(&word, &list, &mut binding)).ok()?;
        Some((binding.cpus, binding.verbose))
    }

    #[test]
    fn words_and_lists_share_their_commas() {
        assert_eq!(cpus("verbose,Cores"), Some((CpuBinding::To(Unit::Core), true)));
        assert_eq!(
            cpus("map_cpu:10*2,0x10,v"),
            Some((CpuBinding::Cpus(vec![(vec![10], 2), (vec![16], 1)]), true))
        );
        let wide = CpuBinding::Cpus(vec![(vec![1, 64], 1), (vec![4, 5, 6, 7], 1)]);
        assert_eq!(cpus("mask_cpu:0x10000000000000002,f0"), Some((wide, false)));
        for bad in ["core:1", "map_cpu", "map_cpu:", "map_cpu:99999", "mask_cpu:0", "map_cpu:1*0", "boards"] {
            assert_eq!(cpus(bad), None, "{bad}");
        }
    }
}
