//! Finding the fewest running jobs whose going would let a job start.

use super::cluster::{Cluster, Victim};
use super::search::{Search, has_room};
use super::timeline::Timeline;
use muster_fit::{CPUS, Ledger, NodeSet, Shape, Share};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

type Candidate<'a> = (u32, &'a Victim);

pub struct Eviction {
    pub parts: Vec<Vec<Share>>,
    /// Those that are already leaving too.
    pub victims: Vec<u32>,
}

fn cpus((_, victim): &Candidate) -> u64 {
    victim.frees.holdings.iter().map(|holding| holding.usage[CPUS]).sum()
}

fn set_absent(timeline: &mut Timeline, jobs: &[Candidate], absent: bool) {
    timeline.effort += jobs.len() as u64;
    jobs.iter().for_each(|(_, victim)| timeline.set_absent(&victim.frees, victim.end, absent));
}

/// The exact answer is a set cover, so three orders are tried, and no victim of the best can be spared.
/// Of equal answers it takes the one with the fewest CPUs, and of equal jobs the youngest.
pub fn fewest_victims(cluster: &mut Cluster, shapes: &[Shape]) -> Option<Eviction> {
    let Cluster { timeline, prey, .. } = cluster;
    let is_in_the_way = |(_, victim): &Candidate| {
        shapes.iter().any(|shape| {
            let mut counts = victim.frees.licenses.iter();
            victim.prey.yields_to(shape)
                && (victim.frees.holdings.iter().any(|holding| shape.eligible.contains(holding.node))
                    || counts
                        .any(|held| shape.licenses.iter().any(|wanted| wanted.resource == held.resource)))
        })
    };
    timeline.effort += prey.len() as u64;
    let candidates = prey.iter().map(|(&job, victim)| (job, victim)).filter(is_in_the_way);
    let (leaving, mut others): (Vec<_>, Vec<_>) = candidates.partition(|(_, victim)| victim.prey.leaving);
    if leaving.is_empty() && others.is_empty() {
        return None;
    }
    set_absent(timeline, &leaving, true);
    others.sort_by_cached_key(|job| (cpus(job), Reverse((job.1.prey.started, job.0))));
    let best = evict_in_order(timeline, shapes, &others).map(|smallest_first| {
        let mut largest = others.clone();
        largest.sort_by_cached_key(|job| Reverse(cpus(job)));
        let by_node = node_by_node(&timeline.ledger, &shapes[0], &largest);
        let more = [largest, by_node].map(|order| evict_in_order(timeline, shapes, &order));
        let cost = |victims: &[Candidate]| (victims.len(), victims.iter().map(cpus).sum::<u64>());
        let better = |a: (_, Vec<_>), b: (_, Vec<_>)| if cost(&b.1) < cost(&a.1) { b } else { a };
        more.into_iter().flatten().fold(smallest_first, better)
    });
    set_absent(timeline, &leaving, false);
    let (parts, victims) = best?;
    let nodes: NodeSet = parts.iter().flatten().map(|share| share.node).collect();
    let matters = |(_, victim): &Candidate| {
        !victim.frees.licenses.is_empty()
            || victim.frees.holdings.iter().any(|held| nodes.contains(held.node))
    };
    Some(Eviction {
        parts,
        victims: leaving.into_iter().filter(matters).chain(victims).map(|(job, _)| job).collect(),
    })
}

/// The jobs of the nodes that offer most for each victim come first.
fn node_by_node<'a>(ledger: &Ledger, shape: &Shape, largest_first: &[Candidate<'a>]) -> Vec<Candidate<'a>> {
    let most_on_one = shape.spread.units.div_ceil(shape.spread.min_nodes.max(1));
    // By node: what would be free, the room that gives, and the victims that it takes.
    let mut nodes: FxHashMap<u32, (Vec<u64>, u32, Vec<usize>)> = FxHashMap::default();
    for (at, (_, victim)) in largest_first.iter().enumerate() {
        for holding in victim.frees.holdings.iter().filter(|holding| shape.eligible.contains(holding.node)) {
            let (free, room, victims) = nodes
                .entry(holding.node)
                .or_insert_with(|| (ledger.free(holding.node).to_vec(), 0, Vec::new()));
            if *room < most_on_one {
                free.iter_mut().zip(&holding.usage).for_each(|(free, freed)| *free += freed);
                *room = shape.capacity(ledger.node(holding.node), free).min(most_on_one);
                victims.push(at);
            }
        }
    }
    let mut nodes: Vec<_> = nodes.into_iter().filter(|(_, (_, room, _))| *room > 0).collect();
    nodes.sort_by_cached_key(|(node, (_, room, victims))| {
        let size: u64 = victims.iter().map(|&at| cpus(&largest_first[at])).sum();
        ((victims.len() << 20) / *room as usize, size, *node)
    });
    let mut seen = vec![false; largest_first.len()];
    let order = nodes.into_iter().flat_map(|(_, (_, _, victims))| victims);
    order.filter(|&at| !std::mem::replace(&mut seen[at], true)).map(|at| largest_first[at]).collect()
}

/// Takes victims in this order until the job fits, and gives back those that it can do without.
fn evict_in_order<'a>(
    timeline: &mut Timeline,
    shapes: &[Shape],
    order: &[Candidate<'a>],
) -> Option<(Vec<Vec<Share>>, Vec<Candidate<'a>>)> {
    let search = Search::at(timeline.now);
    let fit_without = |timeline: &mut Timeline, jobs: &[Candidate]| {
        set_absent(timeline, jobs, true);
        let parts = has_room(&timeline.ledger, shapes).then(|| search.fit_parts(timeline, shapes)).flatten();
        set_absent(timeline, jobs, false);
        parts
    };
    fit_without(timeline, order)?;
    let counts: Vec<usize> = (0..order.len()).collect();
    let taken = &order[..counts.partition_point(|&count| fit_without(timeline, &order[..count]).is_none())];
    let parts = fit_without(timeline, taken)?;

    set_absent(timeline, taken, true);
    let mut needed = Vec::new();
    for job in taken.chunks(1).rev() {
        set_absent(timeline, job, false);
        if !still_fits(timeline, shapes, &parts) {
            set_absent(timeline, job, true);
            needed.push(job[0]);
        }
    }
    set_absent(timeline, &needed, false);
    Some((parts, needed))
}

fn still_fits(timeline: &mut Timeline, shapes: &[Shape], parts: &[Vec<Share>]) -> bool {
    let mut claims = Vec::new();
    let fits = shapes.iter().zip(parts).all(|(shape, shares)| {
        let Some(window) = timeline.ledger.calendar.window(shape, timeline.now) else { return false };
        let mut left = shares.clone();
        timeline.narrow(shape, window, &mut left);
        let fits = left == *shares && timeline.ledger.check(shape, shares).is_ok();
        let claim = timeline.ledger.claim(shape, shares);
        timeline.set_absent(&claim, window.end, false);
        claims.push((claim, window.end));
        fits
    });
    claims.iter().for_each(|(claim, end)| timeline.set_absent(claim, *end, true));
    fits
}
