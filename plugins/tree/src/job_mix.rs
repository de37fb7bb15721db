//! How many leaf groups jobs span, beside first fit, on the tree of a real DGX fabric.

use super::*;
use std::collections::BTreeSet;

/// The hosts in each rail group, in the order of their names.
const GROUPS: [u32; 8] = [10, 11, 18, 17, 18, 15, 16, 14];
/// Whole nodes. Each size is as likely as the others.
const SIZES: [u32; 12] = [1, 1, 1, 1, 2, 2, 2, 4, 4, 8, 16, 32];
const JOBS: u32 = 20_000;

/// Jobs start in order, each as soon as enough nodes are free, so both policies run the same jobs at
/// the same times. Gives the mean groups spanned by a job of several nodes, and the share of those in one.
fn run(leaves: &[u32], place: impl Fn(&Spread, &[Offer]) -> Vec<u32>) -> (f64, f64) {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut free_at, mut now, mut spans) = (vec![0u64; leaves.len()], 0, Vec::new());
    for _ in 0..JOBS {
        let (size, minutes) = (SIZES[random.usize(..SIZES.len())], random.u64(1..=600));
        let mut times = free_at.clone();
        now = (*times.select_nth_unstable(size as usize - 1).1).max(now + random.u64(0..=36));
        let free = (0..leaves.len() as u32).filter(|&node| free_at[node as usize] <= now);
        let offers: Vec<_> = free.map(|node| Offer { node, units: 1, idle_cpus: 1 }).collect();
        let spread = Spread {
            units: size,
            min_nodes: size,
            max_nodes: size,
            max_switches: u32::MAX,
            ..Spread::default()
        };
        let nodes = place(&spread, &offers);
        assert_eq!(nodes.len(), size as usize);
        nodes.iter().for_each(|&node| free_at[node as usize] = now + minutes);
        spans.extend(
            (size > 1)
                .then(|| nodes.iter().map(|&node| leaves[node as usize]).collect::<BTreeSet<_>>().len()),
        );
    }
    let count = spans.len() as f64;
    (
        spans.iter().sum::<usize>() as f64 / count,
        spans.iter().filter(|&&span| span == 1).count() as f64 / count,
    )
}

#[test]
fn jobs_span_fewer_leaf_groups_than_with_first_fit() {
    let leaves: Vec<u32> =
        (0..).zip(GROUPS).flat_map(|(leaf, hosts)| (0..hosts).map(move |_| leaf)).collect();
    let leaf = |leaf| Switch {
        nodes: (0..).zip(&leaves).filter(|(_, of)| **of == leaf).map(|(node, _)| node).collect(),
        switches: vec![],
    };
    let mut tree = Tree::default();
    (0..leaves.len() as u32).for_each(|node| tree.set_node(node, Node::default()));
    tree.set_switches(
        (0..8).map(leaf).chain([Switch { switches: (0..8).collect(), ..Switch::default() }]).collect(),
    );

    let ours = run(&leaves, |spread, offers| {
        tree.place(spread, offers).unwrap().iter().map(|share| share.node).collect()
    });
    let first_fit = run(&leaves, |spread, offers| {
        offers.iter().take(spread.units as usize).map(|offer| offer.node).collect()
    });
    for (name, (mean, within_one)) in [("tree", ours), ("first fit", first_fit)] {
        println!("{name}: {mean:.2} groups a job, {:.0}% of jobs within one", 100.0 * within_one);
    }
    assert!(ours.0 < first_fit.0 && ours.1 > first_fit.1);
}
