//! Shards and MPS shares, by which several jobs use one GPU.

use crate::GPU;
use crate::card::Card;
use muster_sdk::gres::{Choice, Contradiction, Device, Facts, Grant, Inventory, Variables};
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub const RESOURCES: [&str; 2] = ["shard", "mps"];
/// A share's index is its GPU's times this, plus its own number there.
const MOST_ON_GPU: u32 = 1000;
/// The host takes 4,096 devices.
const MOST_ON_NODE: u64 = 3072;

/// Deals each declared count evenly to the GPUs of its model, or to all.
pub fn add(facts: &Facts, cards: &[Card], inventory: &mut Inventory) {
    let (gpus, mut shared, mut total) = (inventory.devices.clone(), Vec::new(), 0);
    for declared in facts.declared.iter().filter(|declared| RESOURCES.contains(&&*declared.name)) {
        let name = &declared.name;
        let suits = |card: &Card| {
            declared
                .model
                .as_ref()
                .is_none_or(|model| card.kind.as_ref() == Some(model) || card.answers_to(model))
        };
        let hosts: Vec<&Device> = gpus
            .iter()
            .zip(cards)
            .filter(|(gpu, card)| suits(card) && !shared.contains(&gpu.index))
            .map(|(gpu, _)| gpu)
            .collect();
        let most = (hosts.len() as u64 * u64::from(MOST_ON_GPU)).min(MOST_ON_NODE - total);
        if declared.count > most {
            let found = if hosts.is_empty() {
                "no GPU for them that is not shared already".into()
            } else {
                format!("room for at most {most}")
            };
            inventory
                .contradictions
                .push(Contradiction { declared: format!("{name}:{}", declared.count), found });
            continue;
        }
        total += declared.count;
        for (at, gpu) in (0..).zip(&hosts) {
            shared.push(gpu.index);
            let count =
                declared.count / hosts.len() as u64 + u64::from(at < declared.count % hosts.len() as u64);
            inventory.devices.extend((0..count as u32).map(|number| Device {
                name: name.clone(),
                index: gpu.index.saturating_mul(MOST_ON_GPU).saturating_add(number),
                id: format!("{}/{number}", gpu.index),
                model: declared.model.clone(),
                links: Vec::new(),
                part_of: Some((GPU.into(), gpu.index)),
                ..Device::clone(gpu)
            }));
        }
    }
}

/// From the fullest GPU that has enough, so that the others stay whole. If none has, from the emptiest.
pub fn pick(choice: &Choice) -> Vec<u32> {
    let count = choice.count as usize;
    let mut by_gpu: Vec<_> = by_gpu(&choice.free).into_values().collect();
    by_gpu.sort_by_key(|free| {
        if free.len() >= count { (free.len(), Reverse(0)) } else { (usize::MAX, Reverse(free.len())) }
    });
    by_gpu.concat().into_iter().take(count).collect()
}

pub fn variables(all: &[Device], grant: &Grant) -> Variables {
    let of = |name: &str, devices: &[Device]| by_gpu(devices.iter().filter(|device| device.name == name));
    let mut variables = Vec::new();
    let shards: usize = of("shard", &grant.devices).values().map(Vec::len).sum();
    if shards > 0 {
        variables.push(("SLURM_SHARDS_ON_NODE".into(), Some(shards.to_string())));
    }
    let percent =
        |(gpu, own): (u32, Vec<u32>)| Some((100 * own.len() / of("mps", all).get(&gpu)?.len()).max(1));
    if let Some(percent) = of("mps", &grant.devices).into_iter().filter_map(percent).min() {
        variables.push(("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE".into(), Some(percent.to_string())));
    }
    variables
}

fn by_gpu<'a>(shares: impl IntoIterator<Item = &'a Device>) -> BTreeMap<u32, Vec<u32>> {
    let mut all: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    for share in shares {
        share.part_of.iter().for_each(|(_, gpu)| all.entry(*gpu).or_default().push(share.index));
    }
    all
}
