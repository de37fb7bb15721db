//! EASY backfill. The first job that waits in each partition gets a reservation, and a later job
//! starts only if it leaves every reservation whole.

use muster_sdk::scheduler::{Claim, Ledger, Pass, Reason, Scheduler, Shape, Share, Window};
use std::collections::BTreeMap;

struct Backfill;

struct Reservation {
    window: Window,
    /// What the reserved job leaves of each of its nodes.
    spare: BTreeMap<u32, Vec<u64>>,
}

#[derive(Default)]
struct Reservations(Vec<Reservation>);

impl Reservations {
    fn narrow(&self, ledger: &Ledger, shape: &Shape, window: Window, offers: &mut [Share]) {
        for reservation in self.0.iter().filter(|reservation| reservation.window.overlaps(window)) {
            for offer in &mut *offers {
                if let Some(spare) = reservation.spare.get(&offer.node) {
                    offer.units = offer.units.min(shape.capacity(ledger.node(offer.node), spare));
                }
            }
        }
    }

    fn deduct(&mut self, claims: &[(Window, Claim)]) {
        for (window, claim) in claims {
            for reservation in self.0.iter_mut().filter(|reservation| reservation.window.overlaps(*window)) {
                for holding in &claim.holdings {
                    let spare = reservation.spare.get_mut(&holding.node).into_iter().flatten();
                    spare.zip(&holding.usage).for_each(|(spare, &used)| *spare = spare.saturating_sub(used));
                }
            }
        }
    }
}

impl Scheduler for Backfill {
    fn schedule(&mut self, pass: &mut Pass) {
        let (mut reservations, mut reserved_partitions) = (Reservations::default(), Vec::new());
        while let Some(job) = pass.next_job() {
            let narrow = |ledger: &Ledger, shape: &Shape, window, offers: &mut Vec<Share>| {
                reservations.narrow(ledger, shape, window, offers)
            };
            let partitions = || job.class.choices.iter().flatten().map(|shape| shape.partition);
            if let Some(placement) = pass.fit(&job, narrow) {
                if !reservations.0.is_empty() {
                    reservations.deduct(&pass.claims(&job, &placement, pass.now()));
                }
                pass.start(&job, placement);
            } else if !pass.has_licenses(&job) {
                pass.wait(&job, Reason::Licenses, None);
            } else if partitions().any(|partition| !reserved_partitions.contains(&partition)) {
                let forecast = pass.forecast(&job, narrow);
                pass.wait(&job, Reason::Resources, forecast.as_ref().map(|forecast| forecast.start));
                let Some(forecast) = forecast else { continue };
                let claims = pass.claims(&job, &forecast.placement, forecast.start);
                let end = claims.iter().map(|(window, _)| window.end).max().unwrap_or(forecast.start);
                let spare = forecast.free.into_iter().map(|free| (free.node, free.usage)).collect();
                reservations.0.push(Reservation { window: Window { start: forecast.start, end }, spare });
                reservations.deduct(&claims);
                reserved_partitions.extend(partitions());
            }
        }
    }
}

muster_sdk::export_scheduler!(Backfill);
