//! The variables by which CUDA and ROCm are shown a job's GPUs.
//!
//! Each runtime numbers the GPUs that the process can open, from 0 and in an order of its own. So a
//! number here is neither a GPU's index nor that of its device file.

use crate::card::Card;
use muster_sdk::gres::{Device, Grant, Variables};

pub fn variables(cards: &[Card], grant: &Grant, prefers_uuids: bool) -> Variables {
    let is_among = |card: &Card, devices: &[Device]| {
        devices
            .iter()
            .any(|device| device.part_of.as_ref().map_or(device.index, |(_, gpu)| *gpu) == card.index)
    };
    let list = |nvidia: bool| {
        let mut open: Vec<&Card> = cards.iter().filter(|card| card.is_nvidia() == nvidia).collect();
        if open.is_empty() {
            return None;
        }
        open.retain(|card| grant.reachable.as_ref().is_none_or(|reachable| is_among(card, reachable)));
        open.sort_by_key(|&card| {
            if nvidia { (0, &card.gpu.slot.address) } else { (card.gpu.driver_index, &card.uuid) }
        });
        // CUDA takes a MIG instance only by UUID, and may or may not count a GPU that is lost.
        let is_uncertain = open.iter().any(|card| card.gpu.instances.is_some() || card.gpu.lost.is_some());
        let name = |(ordinal, card): (usize, &&Card)| match card {
            _ if card.gpu.file.is_empty() => card.index.to_string(),
            _ if (prefers_uuids || is_uncertain) && card.uuid.starts_with(['G', 'M']) => card.uuid.clone(),
            _ => ordinal.to_string(),
        };
        let shown = open.iter().enumerate().filter(|(_, card)| is_among(card, &grant.devices));
        Some(shown.map(name).collect::<Vec<_>>().join(","))
    };
    // Unset, either would show a job that has no GPU all of them. HIP obeys CUDA's too, and counts it
    // within ROCm's, so on a node with only AMD's GPUs that must be unset.
    let (cuda, rocm) = (list(true), list(false));
    let has_nvidia = cuda.as_ref().is_some_and(|list| !list.is_empty());
    let has_amd = rocm.as_ref().is_some_and(|list| !list.is_empty());
    let mut variables = vec![("CUDA_VISIBLE_DEVICES".into(), cuda.filter(|_| has_nvidia || !has_amd))];
    if has_nvidia {
        // CUDA's own order is fastest first.
        variables.push(("CUDA_DEVICE_ORDER".into(), Some("PCI_BUS_ID".into())));
    }
    if rocm.is_some() {
        variables.extend([("ROCR_VISIBLE_DEVICES".into(), rocm), ("HIP_VISIBLE_DEVICES".into(), None)]);
    }
    variables
}
