//! The two forms of `ibnetdiscover`'s output.

use crate::{FabricError, bad_line};
use std::collections::{BTreeMap, BTreeSet};

/// Switches and adapters go by their GUIDs.
#[derive(Default)]
pub struct Cables {
    /// Each with its description.
    pub switches: BTreeMap<u64, String>,
    pub trunks: BTreeSet<(u64, u64)>,
    /// An adapter and a switch, with the adapter's description.
    pub adapters: BTreeMap<(u64, u64), String>,
}

#[derive(Clone)]
struct End {
    /// `S` for a switch, `H` for a host's adapter, and anything else for a router.
    kind: char,
    guid: u64,
    description: String,
}

pub fn read<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> Result<Cables, FabricError> {
    let (mut cables, mut owner) = (Cables::default(), None);
    for (number, line) in lines {
        let bad = |what| bad_line(number, format!("this is not {what} as ibnetdiscover prints one"));
        let mut words = line.split_whitespace();
        let (first, has_number) =
            (words.next().unwrap_or_default(), words.next().is_some_and(|word| word.parse::<u32>().is_ok()));
        match first {
            "Switch" | "Ca" | "Rt" if has_number => {
                owner = Some(quoted(line).ok_or_else(|| bad("a switch or an adapter"))?)
            }
            "SW" | "CA" | "RT" if has_number => match listed(line).ok_or_else(|| bad("a port"))? {
                Some((near, far)) => cables.add(near, far),
                None => continue,
            },
            _ if first
                .strip_prefix('[')
                .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) =>
            {
                let near = owner
                    .clone()
                    .ok_or_else(|| bad_line(number, "a port comes before any switch or adapter"))?;
                cables.add(near, quoted(line).ok_or_else(|| bad("a port"))?);
            }
            // GUIDs, comments, and the progress of the discovery.
            _ => {}
        }
    }
    Ok(cables)
}

/// `Switch 36 "S-0002c9…" # "leaf 1" enhanced port 0`, or `[1] "H-0002c9…"[1](2c9…) # "node1 HCA-1" lid 5 4xQDR`.
fn quoted(line: &str) -> Option<End> {
    let (id, rest) = line.split_once('"')?.1.split_once('"')?;
    let (kind, guid) = id.split_once('-')?;
    let description = rest.split_once('"')?.1.rsplit_once('"')?.0;
    Some(End {
        kind: kind.chars().next()?,
        guid: u64::from_str_radix(guid, 16).ok()?,
        description: description.into(),
    })
}

/// `CA 5 1 0x0002c9… 4x QDR - SW 2 13 0x000b8c… ( 'node1 HCA-1' - 'leaf 1' )`. The inner None is a port with no cable.
fn listed(line: &str) -> Option<Option<(End, End)>> {
    let (numbers, names) = line.split_once('\'')?;
    let words: Vec<&str> = numbers.split_whitespace().collect();
    let Some(dash) = words.iter().position(|word| *word == "-") else { return Some(None) };
    let (near, far) = names.rsplit_once('\'')?.0.split_once("' - '")?;
    let end = |words: &[&str], description: &str| {
        let kind = [("SW", 'S'), ("CA", 'H'), ("RT", 'R')]
            .into_iter()
            .find(|(name, _)| words.first() == Some(name))?
            .1;
        Some(End {
            kind,
            guid: u64::from_str_radix(words.get(3)?.get(2..)?, 16).ok()?,
            description: description.into(),
        })
    };
    Some(Some((end(&words, near)?, end(&words[dash + 1..], far)?)))
}

impl Cables {
    fn add(&mut self, near: End, far: End) {
        for switch in [&near, &far].into_iter().filter(|end| end.kind == 'S') {
            self.switches.entry(switch.guid).or_insert_with(|| switch.description.clone());
        }
        match (near.kind, far.kind) {
            ('S', 'S') => drop(self.trunks.insert((near.guid.min(far.guid), near.guid.max(far.guid)))),
            ('H', 'S') => drop(self.adapters.insert((near.guid, far.guid), near.description)),
            ('S', 'H') => drop(self.adapters.insert((far.guid, near.guid), far.description)),
            _ => {}
        }
    }
}
