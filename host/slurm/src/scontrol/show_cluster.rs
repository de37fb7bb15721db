//! The records of partitions, switches, licences and the configuration.

use super::record::Records;
use crate::cli::SLURM_VERSION;
use crate::listing::Text;

use crate::spelling::size::{self, Units};
use crate::spelling::{date, gres, joined, or, or_null, words};
use crate::switch_tree::Tier;
use muster_model::config::Partition;
use muster_model::{ClusterView, LicenseView, NodeView, hostlist};
use std::collections::BTreeSet;

pub fn all_gres<'a>(nodes: impl IntoIterator<Item = &'a NodeView>) -> gres::Totals {
    let mut totals = gres::Totals::default();
    nodes
        .into_iter()
        .flat_map(|node| &node.hardware.gres)
        .for_each(|g| totals.add(&g.name, &g.model, g.count));
    totals
}

fn yes_or_no(yes: bool) -> &'static str {
    if yes { "YES" } else { "NO" }
}

pub fn partition(cluster: &ClusterView, partition: &Partition, members: &[usize], out: &mut Records) {
    let nodes = members.iter().map(|&at| &cluster.nodes[at]);
    let cpus: u64 = nodes.clone().map(|node| u64::from(node.hardware.cpus)).sum();
    let memory = size::mib(nodes.clone().map(|node| node.hardware.memory_mib).sum(), Units::Fitting);
    out.pair("PartitionName", &partition.name);
    let list = |names: &[String]| (!names.is_empty()).then(|| names.join(","));
    out.line().pair("AllowGroups", or(list(&partition.allow_groups), "ALL"));
    out.pair("AllowAccounts", or(list(&partition.allow_accounts), "ALL"))
        .pair_if("DenyAccounts", list(&partition.deny_accounts));
    out.pair("AllowQos", or(list(&partition.allow_qos), "ALL")).pair_if("DenyQos", list(&partition.deny_qos));
    out.line().constant("AllocNodes=ALL").pair("Default", yes_or_no(partition.default));
    out.pair("QoS", or(partition.qos.as_ref(), "N/A"));
    out.line().pair("DefaultTime", or(partition.default_time, "NONE"));
    out.constant("DisableRootJobs=NO ExclusiveUser=NO")
        .pair("GraceTime", partition.grace_seconds)
        .constant("Hidden=NO");
    out.line()
        .pair("MaxNodes", or(partition.max_nodes, "UNLIMITED"))
        .pair("MaxTime", or(partition.max_time, "UNLIMITED"));
    out.constant("MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED");
    out.line().pair("Nodes", or_null(Some(&partition.nodes).filter(|list| !list.is_empty())));
    out.line().pair("PriorityJobFactor", partition.factor()).pair("PriorityTier", partition.tier());
    out.constant("RootOnly=NO ReqResv=NO");
    out.pair("OverSubscribe", if partition.exclusive { "EXCLUSIVE" } else { "NO" });
    out.line()
        .constant("OverTimeLimit=NONE")
        .pair("PreemptMode", words::preempt_mode(partition.preempt_mode));
    out.line().pair("State", words::partition_state(partition.state)).pair("TotalCPUs", cpus);
    out.pair("TotalNodes", members.len()).constant("SelectTypeParameters=NONE");
    out.line().pair(
        "JobDefaults",
        job_defaults(partition.default_cpus_per_gpu, partition.default_memory_per_gpu_mib),
    );
    let (key, value) =
        default_memory(partition.default_memory_per_cpu_mib, partition.default_memory_per_node_mib);
    out.line().pair(key, value).constant("MaxMemPerNode=UNLIMITED");
    out.line().pair(
        "TRES",
        format_args!("cpu={cpus},mem={memory},node={},billing={cpus}{}", members.len(), all_gres(nodes)),
    );
    let weight =
        |(name, weight): (&String, &f64)| format!("{name}={weight}{}", if name == "mem" { "G" } else { "" });
    out.line().pair_if(
        "TRESBillingWeights",
        list(&partition.billing_weights.iter().map(weight).collect::<Vec<_>>()),
    );
    out.end();
}

fn default_memory(per_cpu: Option<u64>, per_node: Option<u64>) -> (&'static str, String) {
    per_cpu.map_or(("DefMemPerNode", or(per_node, "UNLIMITED").to_string()), |mib| {
        ("DefMemPerCPU", mib.to_string())
    })
}

fn job_defaults(cpus: Option<u32>, memory: Option<u64>) -> String {
    let pairs =
        [cpus.map(|cpus| format!("DefCpuPerGPU={cpus}")), memory.map(|mib| format!("DefMemPerGPU={mib}"))];
    pairs.into_iter().flatten().reduce(|a, b| format!("{a},{b}")).unwrap_or_else(|| "(null)".into())
}

pub fn switch(Tier { switch, level, nodes }: &Tier, out: &mut Records) {
    out.pair("SwitchName", &switch.name)
        .pair("Level", level)
        .constant("LinkSpeed=1")
        .pair("Nodes", hostlist::fold(nodes));
    out.pair_if("Switches", Some(&switch.switches).filter(|list| !list.is_empty())).end_line();
}

pub fn license(LicenseView { name, total, used }: &LicenseView, out: &mut Records) {
    out.pair("LicenseName", name)
        .line()
        .pair("Total", total)
        .pair("Used", used)
        .pair("Free", total.saturating_sub(*used));
    out.constant("Reserved=0 Remote=no").end_line();
}

pub fn config(cluster: &ClusterView) -> Text {
    let settings = &cluster.settings;
    let licenses: BTreeSet<_> =
        cluster.licenses.iter().map(|license| format!("{}:{}", license.name, license.total)).collect();
    let mut pairs = [
        (
            "AccountingStorageEnforce",
            if settings.require_account { "associations,limits,qos,safe" } else { "limits,qos,safe" }.into(),
        ),
        ("AccountingStorageType", "accounting_storage/muster".into()),
        ("BOOT_TIME", date::show(Some(cluster.started), "").to_string()),
        ("ClusterName", cluster.name.clone()),
        default_memory(settings.default_memory_per_cpu_mib, settings.default_memory_per_node_mib),
        ("EnforcePartLimits", "ALL".into()),
        ("JobDefaults", job_defaults(settings.default_cpus_per_gpu, settings.default_memory_per_gpu_mib)),
        ("JobRequeue", u8::from(settings.requeue).to_string()),
        ("KillWait", format!("{} sec", settings.kill_wait_seconds)),
        ("Licenses", or_null((!licenses.is_empty()).then(|| joined(&licenses, ","))).to_string()),
        ("MaxArraySize", settings.max_array_size.to_string()),
        ("MaxJobCount", settings.max_jobs.to_string()),
        ("MaxMemPerNode", "UNLIMITED".into()),
        ("MinJobAge", format!("{} sec", settings.keep_finished_seconds)),
        ("MUSTER_VERSION", env!("CARGO_PKG_VERSION").into()),
        ("NEXT_JOB_ID", cluster.next_job.to_string()),
        (
            "PurgeJobAfter",
            or(settings.history().map(|_| format!("{} days", settings.history_days.0)), "NONE").to_string(),
        ),
        ("PreemptMode", words::preempt_mode(Some(settings.preempt_mode)).into()),
        (
            "PriorityDecayHalfLife",
            crate::spelling::duration::long(u64::from(settings.usage_half_life_hours) * 3600).to_string(),
        ),
        ("SchedulerParameters", format!("max_switch_wait={}", settings.max_switch_wait_seconds)),
        ("SelectType", "select/cons_tres".into()),
        (
            "SelectTypeParameters",
            if settings.share_cores { "CR_CPU_MEMORY" } else { "CR_CORE_MEMORY" }.into(),
        ),
        ("SlurmctldHost[0]", cluster.controller_host.clone()),
        ("SLURM_VERSION", SLURM_VERSION.into()),
        (
            "TopologyPlugin",
            if cluster.switches.is_empty() { "topology/flat" } else { "topology/tree" }.into(),
        ),
    ];
    pairs.sort_by_key(|(key, _)| key.to_ascii_uppercase());
    let mut text =
        Text::of_line(format_args!("Configuration data as of {}", date::show(Some(cluster.now), "")));
    pairs.iter().for_each(|(key, value)| text.line(format_args!("{key:23} = {value}")));
    text.line("");
    text.line(format_args!("Slurmctld(primary) at {} is UP", cluster.controller_host));
    text
}
