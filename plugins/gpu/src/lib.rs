//! Names a node's GPUs from what they are, picks them for jobs, and tells each vendor's runtime which they are.

mod card;
mod cuda;
mod declarations;
mod pick;
mod shares;
#[cfg(test)]
mod tests;
mod visibility;

use card::Card;
use muster_sdk::gres::{Choice, Device, Facts, Gpu, Grant, Gres, Inventory, Variables};
use muster_sdk::{Manifest, Settings};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const GPU: &str = "gpu";

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    /// Types, by words of the maker's name: `"RTX 3090" = "ampere"`.
    types: BTreeMap<String, String>,
    /// See [`Card::fill`].
    features: Vec<String>,
    /// Shows GPUs by UUID even where numbers would do.
    uuids: bool,
    cuda: cuda::Table,
}

impl Default for Options {
    fn default() -> Self {
        let features = [
            "gpu_{type}",
            "gpu_{type}_{gib}",
            "gpu_{target}",
            "COMPUTE_CAPABILITY_{major}_{minor}",
            "COMPUTE_TYPE_{ARCH}",
            "gpu_mem={gib}G",
            "cc={major}.{minor}",
            "driver={driver}",
        ];
        Self {
            types: BTreeMap::new(),
            features: features.map(String::from).into(),
            uuids: false,
            cuda: cuda::Table::default(),
        }
    }
}

#[derive(Default)]
struct Gpus {
    options: Options,
    /// As last discovered.
    cards: Vec<Card>,
    devices: Vec<Device>,
}

impl Gres for Gpus {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        self.options = settings.parse()?;
        self.options.cuda.complete()?;
        card::check_naming(&self.options)
    }

    fn discover(&mut self, facts: &Facts) -> Inventory {
        let mut inventory =
            Inventory { claims: shares::RESOURCES.map(String::from).into(), ..Inventory::default() };
        self.cards = if facts.emulated { Card::emulated(facts) } else { Card::all(facts, &self.options) };
        inventory.devices = self.cards.iter().map(|card| device(card, &self.cards)).collect();
        if !facts.emulated {
            for card in self.cards.iter().filter(|card| card.fault.is_none()) {
                self.options
                    .features
                    .iter()
                    .filter_map(|template| card.fill(template))
                    .for_each(|feature| inventory.feature(feature));
            }
            declarations::compare(facts, &self.cards, &self.options.features, &mut inventory);
        }
        shares::add(facts, &self.cards, &mut inventory);
        inventory.options.push(self.options.cuda.support(&self.cards));
        self.devices.clone_from(&inventory.devices);
        inventory
    }

    fn pick(&mut self, choice: &Choice) -> Vec<u32> {
        if choice.free.iter().any(|device| device.part_of.is_some()) {
            shares::pick(choice)
        } else {
            pick::connected(choice)
        }
    }

    fn environment(&mut self, grant: &Grant) -> Variables {
        let mut variables = visibility::variables(&self.cards, grant, self.options.uuids);
        variables.extend(shares::variables(&self.devices, grant));
        variables
    }
}

fn device(card: &Card, all: &[Card]) -> Device {
    // CUDA cannot use NVLink from a MIG instance.
    let whole = |card: &&Card| card.profile.is_none();
    let peers = all.iter().filter(whole).filter(|peer| whole(&card) && peer.index != card.index);
    let links =
        peers.map(|peer| (peer.index, links_between(&card.gpu, &peer.gpu))).filter(|(_, count)| *count > 0);
    Device {
        model: card.kind.clone(),
        files: card.files.clone(),
        links: links.collect(),
        fault: card.fault.clone(),
        ..Device::new(GPU, card.index, &card.uuid).in_slot(&card.gpu.slot)
    }
}

/// Those that run straight to the peer, or else those that run to a switch that the peer reaches too.
fn links_between(gpu: &Gpu, peer: &Gpu) -> u32 {
    let count = |leads_there: &dyn Fn(&String) -> bool| {
        gpu.links.iter().filter(|end| leads_there(end)).count() as u32
    };
    match count(&|end| *end == peer.slot.address) {
        0 => count(&|end| end == "switch" && peer.links.contains(end)),
        direct => direct,
    }
}

muster_sdk::export_gres!(
    Gpus::default(),
    Manifest::new().settings(&Options::default()).option(
        cuda::OPTION,
        "VERSION",
        "Use only nodes whose driver and GPUs can run this CUDA toolkit, such as 12.2."
    )
);
