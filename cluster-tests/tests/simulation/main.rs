//! A whole cluster on a virtual clock, under faults that a seed decides. See `docs/testing.md`.

mod audit;
mod clients;
mod controller;
mod fate;
mod keeper;
mod kit;
mod network;
mod node;
mod world;

use fate::{Fault, Tally};
use kit::Kit;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use world::World;

static KIT: LazyLock<Kit> = LazyLock::new(Kit::new);

struct Outcome {
    /// The rule that was broken, or the panic in the product.
    failure: Option<String>,
    tally: Tally,
    trace: Vec<String>,
}

fn simulate(seed: u64, with_trace: bool) -> Outcome {
    let mut world = World::new(&KIT, seed, with_trace);
    let failure = catch_unwind(AssertUnwindSafe(|| world.run())).err().map(|panic| {
        let literal = panic.downcast_ref::<&str>().map(|text| text.to_string());
        literal.or_else(|| panic.downcast_ref::<String>().cloned()).unwrap_or_default()
    });
    Outcome { failure, tally: world.fate.tally, trace: world.fate.trace.unwrap_or_default() }
}

/// `MUSTER_SEEDS` is one seed, or `FIRST..END`.
fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("MUSTER_SEEDS") else { return 0..200 };
    let number = |text: &str| text.parse::<u64>().expect("MUSTER_SEEDS is one seed, or FIRST..END");
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

#[test]
fn through_every_fault_no_job_is_lost_doubled_overbooked_or_stuck() {
    let seeds = seeds();
    let (next, is_replay) = (AtomicU64::new(seeds.start), seeds.end - seeds.start == 1);
    let work = || {
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        claimed
            .take_while(|seed| seeds.contains(seed))
            .map(|seed| (seed, simulate(seed, is_replay)))
            .collect()
    };
    let mut outcomes: Vec<(u64, Outcome)> = std::thread::scope(|scope| {
        let count = std::thread::available_parallelism().map_or(1, usize::from);
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| -> Vec<_> { thread.join().unwrap() }).collect()
    });
    outcomes.sort_by_key(|(seed, _)| *seed);

    let (mut tally, mut failures) = (Tally::default(), Vec::new());
    for (seed, outcome) in &outcomes {
        outcome.trace.iter().for_each(|line| println!("{line}"));
        tally.add(&outcome.tally);
        failures.extend(outcome.failure.as_ref().map(|failure| format!("seed {seed}: {failure}")));
    }
    println!("{} seeds\n{tally}", outcomes.len());
    assert!(
        failures.is_empty(),
        "{} seeds failed; `make simulate SEEDS=N` replays one\n{}",
        failures.len(),
        failures[..failures.len().min(20)].join("\n")
    );
    for fault in Fault::ALL.into_iter().filter(|_| outcomes.len() >= 200) {
        assert!(tally.faults.contains_key(&fault), "{fault:?} never happened");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let trace = |seed| simulate(seed, true).trace;
    for seed in 0..10 {
        // On another thread, where hash tables have other keys.
        let again = std::thread::spawn(move || trace(seed));
        let (first, again) = (trace(seed), again.join().unwrap());
        first.iter().zip(&again).for_each(|(first, again)| assert_eq!(first, again, "seed {seed}"));
        assert!(first.len() == again.len() && first.len() > 100, "seed {seed}");
    }
    assert_ne!(trace(0), trace(1));
}

/// In the first, a node that returned resumed one job before it suspended the other. In the second, half of a
/// heterogeneous job woke, and its other half waited for a job that waited for it. In the third, a job was resumed
/// beside what was left of another.
#[test]
fn seeds_that_once_failed_pass() {
    assert_eq!([4438, 4910, 2630].map(|seed| simulate(seed, false).failure), [None, None, None]);
}
