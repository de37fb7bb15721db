//! Where the configuration says one thing and the GPUs another, the GPUs are right.

use crate::GPU;
use crate::card::{ARCHITECTURES, Card};
use muster_sdk::gres::{Contradiction, Facts, Inventory};
use std::collections::BTreeMap;

pub fn compare(facts: &Facts, cards: &[Card], templates: &[String], inventory: &mut Inventory) {
    let present: Vec<&Card> = cards.iter().filter(|card| card.gpu.lost.is_none()).collect();
    let mut kinds: BTreeMap<Option<&String>, u64> = BTreeMap::new();
    present.iter().for_each(|card| *kinds.entry(card.kind.as_ref()).or_default() += 1);
    let found = list(kinds.into_iter());

    let declared = || facts.declared(GPU);
    let total: u64 = declared().map(|gpus| gpus.count).sum();
    let is_of = |card: &Card, model: &String| card.kind.as_ref() == Some(model) || card.answers_to(model);
    let count = |model| present.iter().filter(|card| is_of(card, model)).count() as u64;
    let has_wrong_model =
        declared().any(|gpus| gpus.model.as_ref().is_some_and(|model| count(model) != gpus.count));
    if total > 0 && (total != present.len() as u64 || has_wrong_model) {
        let declared = list(declared().map(|gpus| (gpus.model.as_ref(), gpus.count)));
        inventory.contradictions.push(Contradiction { declared, found: found.clone() });
    }
    if total > present.len() as u64 {
        inventory.unfit = Some(format!("{total} GPUs declared, and {} found", present.len()));
    }

    for feature in &facts.features {
        let filled =
            |template: &String| cards.iter().filter_map(|card| card.fill(template)).collect::<Vec<_>>();
        if templates.iter().flat_map(filled).any(|true_one| true_one.eq_ignore_ascii_case(feature)) {
            continue;
        }
        let stem = |template: &&String| template.split_once('{').map_or(0, |(stem, _)| stem.len());
        let is_kin = |template: &&String| {
            stem(template) > 0
                && feature
                    .get(..stem(template))
                    .is_some_and(|start| start.eq_ignore_ascii_case(&template[..stem(template)]))
        };
        let template = templates.iter().rev().filter(is_kin).max_by_key(stem);
        let claim = &feature[template.as_ref().map_or(0, stem)..];
        // Any other, such as gpu_shared, is the site's own affair.
        let names_hardware = template.is_some() && claim.contains(|c: char| c.is_ascii_digit())
            || ARCHITECTURES.iter().any(|(_, name)| name.eq_ignore_ascii_case(claim))
            || declared().any(|gpus| gpus.model.as_deref() == Some(claim));
        if names_hardware && !cards.iter().any(|card| card.is_described_by(claim)) {
            let mut instead = template.map(filled).unwrap_or_default();
            instead.sort();
            instead.dedup();
            inventory.overrule(feature, if instead.is_empty() { found.clone() } else { instead.join(",") });
        }
    }
}

fn list<'a>(amounts: impl Iterator<Item = (Option<&'a String>, u64)>) -> String {
    let amount = |(model, count): (Option<&String>, u64)| {
        model.map_or(format!("gpu:{count}"), |model| format!("gpu:{model}:{count}"))
    };
    let all: Vec<_> = amounts.map(amount).collect();
    if all.is_empty() { "no GPU".into() } else { all.join(",") }
}
