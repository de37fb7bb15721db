//! From a request to the shapes in which it could run.

use super::{Needs, Resolved, explain, limits};
use crate::cluster::Cluster;
use muster_fit::{CPUS, Class, Demand, MEMORY, NodeSet, Quota, Shape, Spread};
use muster_model::config::PartitionState;
use muster_model::constraint::{Constraint, Expr};
use muster_model::{Memory, Per, Refusal, RefusalCode, Size};
use std::sync::Arc;

/// How many sizes are tried of a job that takes a range of node counts.
const MAX_SIZES: u32 = 16;
/// The most shapes that one request may come to.
const MAX_CHOICES: usize = 256;
/// Precedences above every partition's tier.
const IN_RESERVATION: u32 = 1 << 16;
const PREEMPTING: u32 = 1 << 17;

/// How a job's tasks follow from its units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    UnitsAreTasks,
    PerNode(u32),
    /// This many in all, dealt evenly.
    Even(u32),
}

impl Layout {
    /// The tasks on the node at `position` among `nodes`, which holds `units`.
    pub fn tasks(self, units: u32, position: u32, nodes: u32) -> u32 {
        match self {
            Self::UnitsAreTasks => units,
            Self::PerNode(tasks) => tasks,
            Self::Even(tasks) => tasks / nodes + u32::from(position < tasks % nodes),
        }
    }
}

type Choice = (Shape, Layout);

pub fn resolve(parts: &[Needs], cluster: &Cluster) -> Resolved {
    let possible = match parts.iter().map(|needs| choices(needs, cluster)).collect::<Result<Vec<_>, _>>() {
        Ok(possible) => possible,
        Err(problem) => return Resolved { problem: Some(problem), ..Resolved::default() },
    };
    let least = |choices: &Vec<Choice>| {
        choices.iter().map(|choice| size(choice, cluster)).min_by_key(|size| size.nodes)
    };
    let sizes: Vec<Size> = possible.iter().filter_map(least).collect();
    let billing = |(choices, size): (&Vec<Choice>, &Size)| {
        limits::billing(&choices[0].0, cluster).unwrap_or(size.cpus.into())
    };
    let billing = possible.iter().zip(&sizes).map(billing).sum::<f64>() as u32;
    let partitions = possible[0].iter().map(|(shape, _)| &cluster.partitions[shape.partition as usize].0);
    let partition_priority = partitions.clone().map(|partition| partition.factor()).max().unwrap_or(0).into();
    let precedence = u32::from(partitions.map(|partition| partition.tier()).max().unwrap_or(0))
        + IN_RESERVATION * u32::from(parts[0].reservation.is_some())
        + PREEMPTING * u32::from(parts[0].preempting);
    let starts_jobs = |(shape, _): &Choice| {
        matches!(
            cluster.partitions[shape.partition as usize].0.state,
            PartitionState::Up | PartitionState::Drain
        )
    };
    let mut open: Vec<Vec<Choice>> = vec![Vec::new()];
    for part in possible {
        let with_part = |earlier: &Vec<Choice>| {
            part.iter()
                .filter(|choice| starts_jobs(choice))
                .map(|choice| [&earlier[..], std::slice::from_ref(choice)].concat())
                .collect::<Vec<_>>()
        };
        open = open.iter().flat_map(with_part).take(MAX_CHOICES).collect();
    }
    if parts.len() > 1 && !open.is_empty() {
        open.retain(|parts| could_coexist(parts, cluster));
        if open.is_empty() {
            let problem = RefusalCode::ConfigurationUnavailable.because("each part of the job fits, but together they need more CPUs or licences than there are for them.");
            return Resolved { problem: Some(problem), ..Resolved::default() };
        }
    }
    let (choices, layouts) = open.into_iter().map(|parts| parts.into_iter().unzip()).unzip();
    Resolved {
        class: Arc::new(Class { choices, precedence }),
        layouts,
        sizes,
        billing,
        partition_priority,
        problem: None,
    }
}

/// The shapes that some idle nodes could hold, best first. There is at least one.
fn choices(needs: &Needs, cluster: &Cluster) -> Result<Vec<Choice>, Refusal> {
    let needs = &needs.reconciled()?;
    let mut partitions =
        needs.partitions.iter().map(|name| cluster.partition(name)).collect::<Result<Vec<_>, _>>()?;
    partitions.sort_by_key(|&index| std::cmp::Reverse(cluster.partitions[index as usize].0.tier()));
    let parse = |text: &Option<String>| {
        let Some(text) = text else { return Ok(None) };
        let constraint: Constraint =
            text.parse().map_err(|error| RefusalCode::InvalidFeature.because(format!("{error}")))?;
        explain::known_features(&constraint, cluster)?;
        Ok::<_, Refusal>(Some(constraint))
    };
    let (constraint, prefer) = (parse(&needs.constraint)?, parse(&needs.prefer)?);
    let mut found = Vec::new();
    if prefer.is_some() {
        let preferred = partitions
            .iter()
            .filter_map(|&partition| in_partition(needs, prefer.as_ref(), partition, cluster).ok());
        found.extend(preferred.flatten());
    }
    let mut refusal = None;
    for &partition in &partitions {
        match in_partition(needs, constraint.as_ref(), partition, cluster) {
            Ok(choices) => found.extend(choices),
            Err(why) => refusal = refusal.or(Some(why)),
        }
    }
    found.truncate(MAX_CHOICES);
    if !found.is_empty() {
        return Ok(found);
    }
    let mut refusal = refusal.unwrap_or_else(|| {
        RefusalCode::NoDefaultPartition
            .because("the cluster has no default partition, so name one with --partition.")
    });
    let fitting = (0..)
        .zip(&cluster.partitions)
        .filter(|&(other, _)| in_partition(needs, constraint.as_ref(), other, cluster).is_ok());
    let names: Vec<_> = fitting.map(|(_, (partition, _))| partition.name.as_str()).collect();
    if !names.is_empty() {
        refusal.detail += &format!("\nIt would fit in partition {}.", names.join(" or "));
    }
    Err(refusal)
}

fn in_partition(
    needs: &Needs,
    constraint: Option<&Constraint>,
    index: u32,
    cluster: &Cluster,
) -> Result<Vec<Choice>, Refusal> {
    let (partition, members) = &cluster.partitions[index as usize];
    let standing = &needs.standing.0;
    let access = standing.partitions.get(index as usize);
    if let Some(denied) = access.and_then(|access| access.denied.clone()) {
        return Err(denied);
    }
    let reservation = needs
        .reservation
        .as_ref()
        .map(|(name, allowed)| cluster.usable_reservation(name, *allowed))
        .transpose()?;
    if let Some(most) = partition.max_time.filter(|&most| needs.time_limit > most) {
        let detail = format!(
            "the job asks for {}; partition {} allows at most {most}.",
            needs.time_limit, partition.name
        );
        return Err(RefusalCode::InvalidTimeLimit.because(detail));
    }
    let named =
        |list: &Option<String>| list.as_deref().map_or(Ok(NodeSet::default()), |list| cluster.node_set(list));
    let (mut required, excluded) = (named(&needs.required_nodes)?, named(&needs.excluded_nodes)?);
    // A list of more nodes than the job may have is a list to choose from.
    let mut bounds = needs.nodes.map(|nodes| nodes.max).into_iter().chain(needs.tasks);
    let shortlist = bounds.any(|most| required.len() > most).then(|| std::mem::take(&mut required));
    let matching = |nodes: &NodeSet, expr: &Expr| -> NodeSet {
        nodes.iter().filter(|&node| expr.matches(&cluster.nodes[node as usize].hardware.features)).collect()
    };
    let suits = |&node: &u32| {
        let hardware = &cluster.nodes[node as usize].hardware;
        !excluded.contains(node)
            && reservation.is_none_or(|reservation| reservation.nodes.contains(node))
            && shortlist.as_ref().is_none_or(|shortlist| shortlist.contains(node))
            && hardware.serves(&needs.options)
            && hardware.tmp_mib >= needs.min_tmp_mib
            && hardware.sockets >= needs.min_sockets
            && hardware.cores_per_socket >= needs.min_cores_per_socket
            && hardware.threads_per_core >= needs.threads_per_core.unwrap_or(0)
            && constraint
                .and_then(|constraint| constraint.every_node.as_ref())
                .is_none_or(|expr| expr.matches(&hardware.features))
    };
    let minimums = [needs.min_sockets, needs.min_cores_per_socket, needs.threads_per_core.unwrap_or(0)];
    let takes_any = excluded.is_empty()
        && (reservation.is_none() && shortlist.is_none() && constraint.is_none())
        && (needs.options.is_empty() && needs.min_tmp_mib == 0 && minimums == [0; 3]);
    let suitable: NodeSet = if takes_any { members.clone() } else { members.iter().filter(suits).collect() };
    let (alternatives, counts) =
        constraint.map_or((&[][..], &[][..]), |constraint| (&constraint.alternatives, &constraint.counts));
    let mut pools: Vec<NodeSet> = alternatives.iter().map(|expr| matching(&suitable, expr)).collect();
    if pools.is_empty() {
        pools.push(suitable.clone());
    }

    let quotas: Vec<Quota> = counts
        .iter()
        .map(|(expr, count)| Quota { nodes: matching(&suitable, expr), count: *count })
        .collect();
    let quota_nodes = quotas.iter().map(|quota| quota.count).fold(0, u32::saturating_add);
    let least = required.len().max(if needs.nodes.is_some() { 1 } else { quota_nodes }).max(1);
    let most = partition.max_nodes.unwrap_or(u32::MAX).min(members.len());
    let base = Shape {
        partition: index,
        time_limit: needs.time_limit.0,
        spread: Spread {
            required,
            quotas,
            max_switches: needs.max_switches.unwrap_or(u32::MAX),
            segment: needs.segment,
            blocks: if needs.segment > 0 { cluster.blocks.clone() } else { Vec::new() },
            ..Spread::default()
        },
        memory_per_cpu: if let Some(Memory::PerCpu(mib)) = needs.memory { mib } else { 0 },
        whole_cores: needs.threads_per_core == Some(1),
        exclusive: needs.exclusive || partition.exclusive,
        all_memory: needs.memory == Some(Memory::PerNode(0)),
        licenses: needs
            .licenses
            .iter()
            .map(|asked| explain::license(asked, cluster))
            .collect::<Result<_, _>>()?,
        reservation: reservation.map(|reservation| reservation.id),
        tier: partition.tier().into(),
        preempts: standing.preempts.clone(),
        ..Shape::default()
    };
    let (mut found, mut unfit, mut breach) = (Vec::new(), None, None);
    for eligible in pools {
        let forms = Form::all(needs, least, most, eligible.len())
            .map_err(|nodes| explain::too_many_nodes(nodes, most, partition))?;
        for form in forms.into_iter().take(MAX_CHOICES - found.len()) {
            let mut shape =
                form.shape(needs, Shape { eligible: eligible.clone(), ..base.clone() }, cluster)?;
            if !cluster.ledger.could_hold(&shape, true) {
                unfit = Some(shape);
                continue;
            }
            if let Some(Err(refusal)) = access.map(|access| limits::apply(&mut shape, access, cluster)) {
                breach = Some(refusal);
                continue;
            }
            found.push((shape, form.layout));
            if matches!(form.layout, Layout::Even(_)) {
                break;
            }
        }
    }
    if !found.is_empty() {
        return Ok(found);
    }
    breach.or_else(|| Some(explain::unfit(needs, &unfit?, cluster))).map_or(Ok(found), Err)
}

/// One way to lay a request out, before its resources are counted.
struct Form {
    layout: Layout,
    units: u32,
    nodes: (u32, u32),
    /// The units are those of the resource that is asked for by the job as a whole.
    units_are_devices: bool,
}

impl Form {
    /// Best first, and at least one. The error is the number of nodes, if it is more than `most`.
    fn all(needs: &Needs, least: u32, most: u32, eligible: u32) -> Result<Vec<Self>, u32> {
        let clip = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let (tasks, mut nodes) = (needs.tasks, needs.nodes.map(|nodes| (nodes.min, nodes.max)));
        let devices = needs.gres.iter().find(|gres| gres.per == Per::Job).map(|total| clip(total.count));
        if let (Some(tasks), Some(each), None) = (tasks, needs.tasks_per_node, nodes) {
            nodes = Some((tasks.div_ceil(each), tasks.div_ceil(each)));
        }
        let open_ended = !needs.overcommit && (tasks.is_some() || devices.is_some());
        let (min, max) = nodes.unwrap_or((1, if open_ended { u32::MAX } else { 1 }));
        let min = min.min(tasks.unwrap_or(min)).max(least);
        if min > most {
            return Err(min);
        }
        let max = max.min(most).min(eligible).min(tasks.unwrap_or(max)).min(devices.unwrap_or(max)).max(min);
        let per_node = Layout::PerNode(needs.tasks_per_node.unwrap_or(1));
        let exactly = |count, layout| Self {
            layout,
            units: devices.unwrap_or(count),
            nodes: (count, count),
            units_are_devices: devices.is_some(),
        };
        let sizes = (max - min).min(MAX_SIZES - 1);
        let size = |step| min + clip(u64::from(max - min) * u64::from(step) / u64::from(sizes.max(1)));
        Ok(match (tasks, devices) {
            (Some(tasks), None) if !needs.overcommit => vec![Self {
                layout: Layout::UnitsAreTasks,
                units: tasks,
                nodes: (min, max),
                units_are_devices: false,
            }],
            (None, Some(units)) => {
                vec![Self { layout: per_node, units, nodes: (min, max), units_are_devices: true }]
            }
            // Only the first of these that the nodes could hold is kept.
            (Some(tasks), _) => (min..=max).map(|count| exactly(count, Layout::Even(tasks))).collect(),
            (None, None) => (0..=sizes).rev().map(|step| exactly(size(step), per_node)).collect(),
        })
    }

    fn shape(&self, needs: &Needs, mut shape: Shape, cluster: &Cluster) -> Result<Shape, Refusal> {
        (shape.spread.units, shape.spread.min_nodes, shape.spread.max_nodes) =
            (self.units, self.nodes.0, self.nodes.1);
        // Each count is a pair: for each node, and for each unit.
        let tasks: (u64, u64) = match self.layout {
            Layout::UnitsAreTasks => (0, 1),
            Layout::PerNode(tasks) => (tasks.into(), 0),
            Layout::Even(tasks) => (tasks.div_ceil(self.nodes.0).into(), 0),
        };
        shape.max_units_per_node = match self.layout {
            Layout::UnitsAreTasks => needs.tasks_per_node.unwrap_or(u32::MAX),
            _ if self.units_are_devices => u32::MAX,
            _ => 1,
        };
        let times = |(per_node, per_unit): (u64, u64), by: u64| {
            (per_node.saturating_mul(by), per_unit.saturating_mul(by))
        };
        let demand = |resource: usize, (per_node, per_unit)| Demand {
            resource: resource as u32,
            per_node,
            per_unit,
            at_least: 0,
        };
        let mut gpus = (0u64, 0u64);
        for gres in &needs.gres {
            let count = match gres.per {
                Per::Job => (0, 1),
                Per::Node => (gres.count, 0),
                Per::Task => times(tasks, gres.count),
            };
            shape.demands.extend(
                explain::gres_resources(gres, cluster)?.into_iter().map(|resource| demand(resource, count)),
            );
            if gres.name == "gpu" {
                gpus = (gpus.0.saturating_add(count.0), gpus.1.saturating_add(count.1));
            }
        }
        let for_tasks = times(if needs.overcommit { (1, 0) } else { tasks }, needs.cpus_per_task.into());
        let for_gpus = times(gpus, needs.cpus_per_gpu.into());
        let at_least = for_tasks.0.max(for_gpus.0).max(needs.min_cpus_per_node.into());
        shape.demands.push(Demand { at_least, ..demand(CPUS, (0, for_tasks.1.max(for_gpus.1))) });
        match needs.memory {
            Some(Memory::PerNode(mib)) => shape.demands.push(demand(MEMORY, (mib, 0))),
            Some(Memory::PerGpu(mib)) => shape.demands.push(demand(MEMORY, times(gpus, mib))),
            _ => {}
        }
        Ok(shape)
    }
}

/// The least that a choice takes.
fn size((shape, layout): &Choice, cluster: &Cluster) -> Size {
    let roomiest = cluster.ledger.roomiest(shape).unwrap_or(1);
    let units = shape.spread.units;
    let nodes = units.div_ceil(roomiest).max(shape.spread.min_nodes);
    let sum = |of: &dyn Fn(u32, u32) -> u64| {
        (0..nodes).map(|at| of(Layout::Even(units).tasks(0, at, nodes), at)).fold(0, u64::saturating_add)
    };
    let cpus = sum(&|units, _| shape.asked(CPUS, units));
    Size {
        nodes,
        tasks: sum(&|units, at| layout.tasks(units, at, nodes).into()) as u32,
        cpus: cpus as u32,
        memory_mib: sum(&|units, _| shape.asked(MEMORY, units))
            .saturating_add(cpus.saturating_mul(shape.memory_per_cpu)),
    }
}

/// False if the parts of a heterogeneous job can never run at once. It may err towards true.
fn could_coexist(parts: &[Choice], cluster: &Cluster) -> bool {
    let licenses = || parts.iter().flat_map(|(shape, _)| &shape.licenses);
    let has_license = |asked: &muster_fit::Amount| {
        let counts = licenses().filter(|other| other.resource == asked.resource).map(|other| other.count);
        counts.fold(0, u64::saturating_add) <= cluster.ledger.licenses()[asked.resource as usize].0
    };
    let totals = |shape: &Shape| {
        shape.eligible.iter().map(|node| cluster.ledger.node(node).total(CPUS)).collect::<Vec<_>>()
    };
    let least_cpus = |choice: &Choice| {
        let size = size(choice, cluster);
        let whole_nodes = totals(&choice.0).into_iter().min().filter(|_| choice.0.exclusive).unwrap_or(0)
            * u64::from(size.nodes);
        whole_nodes.max(size.cpus.into())
    };
    let needed: Vec<u64> = parts.iter().map(least_cpus).collect();
    let has_cpus = |(shape, _): &Choice| {
        let confined =
            parts.iter().zip(&needed).filter(|((other, _), _)| other.eligible.is_subset(&shape.eligible));
        confined.map(|(_, cpus)| cpus).sum::<u64>() <= totals(shape).iter().sum()
    };
    licenses().all(has_license) && parts.iter().all(has_cpus)
}
