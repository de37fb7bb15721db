//! Turns the counts of a start into devices, which the gres plugins pick.

use super::Pass;
use super::mirror::Mirror;
use crate::{GresPlugin, NodeDevice, PluginError};
use muster_fit::CPUS;
use muster_model::plan::{FIRST_GRES, ResourceName, Start, merge};
use muster_model::{GresPool, GresShare};
use rustc_hash::FxHashMap;
use std::sync::Arc;

enum Miss {
    /// An earlier start of this pass took that model for a request that named none, or a share of
    /// a device that this one wants whole. The next pass will know.
    Taken,
    Failed(String, PluginError),
}

pub fn assign(mirror: &Mirror, plugins: &[Arc<GresPlugin>], pass: &mut Pass) {
    let mut pools = FxHashMap::default();
    let plan = &mut pass.plan;
    plan.starts.retain_mut(|start| {
        if plan.held.iter().any(|(job, _)| *job == start.job) {
            return false;
        }
        match assign_one(mirror, &mut pools, plugins, start) {
            Ok(()) => return true,
            Err(Miss::Taken) => {}
            Err(Miss::Failed(plugin, error)) => {
                plan.held.push((start.job, error.to_string()));
                pass.faults.push((plugin, error.to_string()));
            }
        }
        false
    });
}

fn assign_one(
    mirror: &Mirror,
    pools: &mut FxHashMap<u32, GresPool>,
    plugins: &[Arc<GresPlugin>],
    start: &mut Start,
) -> Result<(), Miss> {
    for (shape, part) in start.class.choices[start.choice].iter().zip(&mut start.parts) {
        for share in &part.shares {
            let node = mirror.ledger.node(share.node);
            let counts =
                (FIRST_GRES..node.total.len()).map(|resource| shape.usage(node, resource, share.units));
            let mut wanted: Vec<_> =
                mirror.resources.iter().zip(counts).filter(|(_, count)| *count > 0).collect();
            // Named models first: the count for the resource as a whole includes them.
            wanted.sort_by_key(|&(resource, _)| (&resource.name, resource.model.is_none()));
            let mut given: Vec<GresShare> = Vec::new();
            let before = &mirror.pools[share.node as usize];
            let has_located =
                before.gres.iter().flat_map(|gres| gres.devices.first()).any(|it| !it.cpus.is_empty());
            if wanted.is_empty() && !has_located {
                part.gres.push(given);
                continue;
            }
            let pool = pools.entry(share.node).or_insert_with(|| before.clone());
            for (resource, count) in wanted {
                let named =
                    given.iter().filter(|share| share.name == resource.name && resource.model.is_none());
                let count = count.saturating_sub(named.map(|share| share.count).sum());
                // One job may have both a device and its parts, as it does if it has the whole node.
                let own = given.iter().filter(|share| share.name == resource.name);
                let mut left = pool.clone();
                own.for_each(|share| left.take(share));
                for share in pick(&left, plugins, resource, count, &given)? {
                    merge(&mut given, &share);
                }
            }
            given.iter().for_each(|share| pool.take(share));
            // The core will choose the same, and later starts of this pass should know.
            let cpus = pool.choose_cpus(&given, shape.usage(node, CPUS, share.units) as u32, node.grain);
            pool.set_busy(&cpus, true);
            part.gres.push(given);
        }
    }
    Ok(())
}

fn pick(
    pool: &GresPool,
    plugins: &[Arc<GresPlugin>],
    resource: &ResourceName,
    mut count: u64,
    given: &[GresShare],
) -> Result<Vec<GresShare>, Miss> {
    let kinds = || {
        pool.gres.iter().filter(|gres| {
            gres.name == resource.name && (resource.model.is_none() || gres.model == resource.model)
        })
    };
    if kinds().map(|gres| pool.free(gres).0).sum::<u64>() < count {
        return Err(Miss::Taken);
    }
    let free: Vec<_> = kinds()
        .flat_map(|gres| pool.free(gres).1.into_iter().map(move |device| NodeDevice::of(gres, device)))
        .collect();
    let mut shares = Vec::new();
    let share = |model: &Option<String>, count, devices| GresShare {
        name: resource.name.clone(),
        model: model.clone(),
        count,
        devices,
    };
    if let Some(first) = free.first().filter(|_| count > 0) {
        // A node still lists devices for a moment after their plugin is unloaded.
        let plugin = plugins.iter().find(|plugin| plugin.name() == first.plugin).ok_or(Miss::Taken)?;
        let beside: Vec<_> =
            pool.devices_of(given).map(|(gres, device)| NodeDevice::of(gres, device)).collect();
        let picked = plugin
            .pick(&free, free.len().min(count as usize), &beside, pool.busy_cpus.words())
            .map_err(|error| Miss::Failed(plugin.name().into(), error))?;
        for NodeDevice { model, device, .. } in free.iter().filter(|it| picked.contains(&it.device.index)) {
            shares.push(share(model, 1, vec![device.index]));
            count -= 1;
        }
    }
    for gres in kinds().filter(|gres| gres.devices.is_empty()) {
        let taken = pool.free(gres).0.min(count);
        shares.extend((taken > 0).then(|| share(&gres.model, taken, Vec::new())));
        count -= taken;
    }
    Ok(shares)
}
