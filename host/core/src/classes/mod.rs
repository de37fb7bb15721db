//! Turns requests into the classes that schedulers reason about, once for each distinct request.

mod explain;
mod limits;
mod needs;
mod shapes;

use crate::cluster::Cluster;
use crate::interner::Interner;
use ahash::HashMap;
use muster_fit::{Class, NodeSet};
use muster_model::plan::Change;
use muster_model::{Refusal, Size};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub use explain::quantity;
pub use needs::Needs;
pub use shapes::Layout;

/// What a request comes to on today's cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resolved {
    /// Only the choices whose partitions start jobs.
    pub class: Arc<Class>,
    /// For each shape of the class.
    pub layouts: Vec<Vec<Layout>>,
    /// For each part, the least that it takes.
    pub sizes: Vec<Size>,
    /// The least that it is billed, and the highest priority among its partitions.
    pub billing: u32,
    pub partition_priority: u32,
    /// Why the request can no longer be met.
    pub problem: Option<Refusal>,
}

/// The jobs that could use these nodes, and have this precedence.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Line {
    pub nodes: NodeSet,
    pub precedence: u32,
}

fn line_of(class: &Class, lines: &mut Interner<Line>) -> Arc<Line> {
    let nodes =
        class.choices.iter().flatten().fold(NodeSet::default(), |all, shape| all.union(&shape.eligible));
    let line = Line { nodes, precedence: class.precedence };
    lines.share(&line, || line.clone().into())
}

struct Entry {
    line: Arc<Line>,
    parts: Arc<[Needs]>,
    resolved: Resolved,
    holders: u32,
}

/// Ids are never used twice.
#[derive(Default)]
pub struct Classes {
    ids: HashMap<Arc<[Needs]>, u32>,
    entries: FxHashMap<u32, Entry>,
    last_id: u32,
    lines: Interner<Line>,
    /// Whether a class has gone to another line since its jobs were seated.
    pub have_moved: bool,
}

impl Classes {
    pub fn get(&self, id: u32) -> &Resolved {
        &self.entries[&id].resolved
    }

    pub fn line(&self, id: u32) -> Option<&Arc<Line>> {
        Some(&self.entries.get(&id)?.line)
    }

    /// Each call needs a [`Self::release`].
    pub fn hold(&mut self, mut parts: Vec<Needs>, cluster: &Cluster, changes: &mut Vec<Change>) -> u32 {
        parts.iter_mut().for_each(|needs| needs.options.retain(|option, _| cluster.narrows(option)));
        let id = *self.ids.entry(parts.into()).or_insert_with_key(|parts| {
            self.last_id += 1;
            let resolved = shapes::resolve(parts, cluster);
            changes.push(Change::Class { id: self.last_id, class: resolved.class.clone() });
            let line = line_of(&resolved.class, &mut self.lines);
            self.entries.insert(self.last_id, Entry { line, parts: parts.clone(), resolved, holders: 0 });
            self.last_id
        });
        self.share(id)
    }

    /// Adds a holder.
    pub fn share(&mut self, id: u32) -> u32 {
        self.entries.entry(id).and_modify(|entry| entry.holders += 1);
        id
    }

    pub fn release(&mut self, id: u32, changes: &mut Vec<Change>) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.holders -= 1;
        if entry.holders == 0 {
            self.ids.remove(&entry.parts);
            self.entries.remove(&id);
            changes.push(Change::ClassGone(id));
        }
    }

    /// Works every class out again, if the cluster has changed.
    pub fn follow(&mut self, cluster: &mut Cluster, changes: &mut Vec<Change>) {
        if !std::mem::take(&mut cluster.reshaped) {
            return;
        }
        cluster.measure(changes);
        for (&id, entry) in &mut self.entries {
            let resolved = shapes::resolve(&entry.parts, cluster);
            if resolved != entry.resolved {
                changes.push(Change::Class { id, class: resolved.class.clone() });
                let line = line_of(&resolved.class, &mut self.lines);
                self.have_moved |= !Arc::ptr_eq(&line, &entry.line);
                (entry.resolved, entry.line) = (resolved, line);
            }
        }
    }
}
