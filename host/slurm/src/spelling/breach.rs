//! Slurm's reason codes for limits, which are regular but for their history.

use muster_model::accounts::{Breach, Measure, ResourceKind, Scope};

pub fn code(Breach { of_qos, scope, measure }: Breach) -> String {
    let holder = if of_qos { "QOS" } else { "Assoc" };
    let (kind, over_time) = match (measure, scope) {
        (Measure::Held(kind), _) => (kind, ""),
        (Measure::Minutes(kind), _) => (kind, "Minutes"),
        (Measure::RunMinutes(kind), _) => (kind, "RunMinutes"),
        (Measure::Wall, Scope::Group) => return format!("{holder}GrpWallLimit"),
        (Measure::Wall, _) => return format!("{holder}MaxWallDurationPerJobLimit"),
        (Measure::Jobs | Measure::Submitted, _) => {
            let (submit, plural) = if measure == Measure::Jobs { ("", "s") } else { ("Submit", "") };
            return match scope {
                Scope::Group => format!("{holder}Grp{submit}JobsLimit"),
                Scope::Account => format!("Max{submit}JobsPerAccount"),
                _ => format!("{holder}Max{submit}Job{plural}{}Limit", if of_qos { "PerUser" } else { "" }),
            };
        }
    };
    let (is_cpu, is_timed) = (kind == ResourceKind::Cpu, !over_time.is_empty());
    let name = match kind {
        ResourceKind::Cpu if scope == Scope::Group && is_timed => "CPU",
        ResourceKind::Cpu => "Cpu",
        ResourceKind::Memory if !of_qos || scope == Scope::Group && !is_timed => "Mem",
        ResourceKind::Memory => "Memory",
        ResourceKind::Node => "Node",
        ResourceKind::Billing => "Billing",
        ResourceKind::Gres => "GRES",
        ResourceKind::License => "License",
    };
    let is_old = is_cpu
        || !is_timed && (kind == ResourceKind::Node || kind == ResourceKind::Memory && scope == Scope::Group);
    let end = if is_old { "Limit" } else { "" };
    match scope {
        Scope::Group => format!("{holder}Grp{name}{over_time}{end}"),
        Scope::User => format!("{holder}Max{name}PerUser{end}"),
        Scope::Account => format!("Max{name}PerAccount"),
        Scope::Job => format!("{holder}Max{name}{over_time}PerJob{end}"),
        Scope::Node => format!("{holder}Max{name}PerNode"),
        Scope::Least => format!("{holder}Min{name}{}", if is_cpu { "NotSatisfied" } else { "" }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use {Measure::*, ResourceKind::*};

    #[test]
    fn the_codes_are_slurms() {
        for (of_qos, scope, measure, wanted) in [
            (false, Scope::User, Jobs, "AssocMaxJobsLimit"),
            (false, Scope::User, Submitted, "AssocMaxSubmitJobLimit"),
            (true, Scope::User, Submitted, "QOSMaxSubmitJobPerUserLimit"),
            (true, Scope::Account, Submitted, "MaxSubmitJobsPerAccount"),
            (false, Scope::Group, Held(Gres), "AssocGrpGRES"),
            (true, Scope::Group, Held(Memory), "QOSGrpMemLimit"),
            (true, Scope::User, Held(Memory), "QOSMaxMemoryPerUser"),
            (true, Scope::User, Held(Node), "QOSMaxNodePerUserLimit"),
            (false, Scope::Group, RunMinutes(Cpu), "AssocGrpCPURunMinutesLimit"),
            (false, Scope::Job, Minutes(Cpu), "AssocMaxCpuMinutesPerJobLimit"),
            (true, Scope::Least, Held(Cpu), "QOSMinCpuNotSatisfied"),
        ] {
            assert_eq!(code(Breach { of_qos, scope, measure }), wanted);
        }
    }
}
