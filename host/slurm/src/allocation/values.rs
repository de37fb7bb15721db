//! What each option means by itself.

use crate::cli::{remote, warn};
use crate::spelling::date::{self, Tense};
use crate::spelling::{
    self, Cause, array, choice, dependency, gres, items, mail, number, positive, signal, size, yes_or_no,
};
use muster_model::constraint::Constraint;
use muster_model::{JobRequest, Memory, NodeCount, Per, SwitchLimit, TimeLimit, hostlist};
use std::io::Read;

const MAX_NODE_FILE_BYTES: u64 = 16 << 20;

/// Sets what the option with this long name says. An empty value unsets a text or a list.
pub fn set(request: &mut JobRequest, option: &str, value: &str) -> Result<(), Cause> {
    let text = (!value.is_empty()).then(|| value.to_owned());
    match option {
        "account" => request.account = text,
        "array" => request.array = Some(array::parse(value)?),
        "begin" => request.begin = Some(date::parse(value, Tense::Future)?),
        "chdir" => request.work_dir = Some(absolute(value)?),
        "comment" => request.comment = text,
        "constraint" => request.constraint = value.parse::<Constraint>().map(|_| text)?,
        "cores-per-socket" => request.min_cores_per_socket = count_or_any(value)?,
        "cpus-per-gpu" => request.cpus_per_gpu = Some(positive(value)?),
        "cpus-per-task" => request.cpus_per_task = Some(positive(value)?),
        "deadline" => request.deadline = Some(date::parse(value, Tense::Future)?),
        "dependency" => {
            request.dependencies = Some(dependency::parse(value)?).filter(|all| !all.terms.is_empty())
        }
        "error" => request.stderr = text,
        "exclude" => request.excluded_nodes = node_list(value, value.contains('/'))?,
        "exclusive" => {
            if choice(
                value,
                &[("user", true), ("mcs", true), ("topo", true), ("exclusive", false), ("", false)],
            )? {
                warn(format_args!("--exclusive={value} takes whole nodes, just as --exclusive does"));
            }
            request.exclusive = Some(true);
        }
        "extra-node-info" => {
            let mut parts = value.splitn(3, ':');
            for option in ["sockets-per-node", "cores-per-socket", "threads-per-core"] {
                set(request, option, parts.next().unwrap_or("*"))?;
            }
        }
        "gres" => request.gres = Some(gres::parse(value, Per::Node)?).filter(|all| !all.is_empty()),
        "hint" => {
            let hints = [
                ("nomultithread", true),
                ("compute_bound", true),
                ("memory_bound", true),
                ("multithread", false),
            ];
            for hint in items(value) {
                request.threads_per_core = choice(hint, &hints)?.then_some(1);
            }
        }
        "hold" => request.hold = Some(true),
        "input" => request.stdin = text,
        "job-name" => request.name = text,
        "kill-on-invalid-dep" => request.kill_on_invalid_dependency = Some(yes_or_no(value)?),
        "licenses" => request.licenses = Some(gres::parse_licenses(value)?).filter(|all| !all.is_empty()),
        "mail-type" => mail_events(request, value)?,
        "mail-user" => request.mail_user = text,
        "mem" => request.memory = Some(Memory::PerNode(size::parse_mib(value)?)),
        "mem-per-cpu" => request.memory = Some(memory(value, Memory::PerCpu)?),
        "mem-per-gpu" => request.memory = Some(memory(value, Memory::PerGpu)?),
        "mincpus" => request.min_cpus_per_node = Some(positive(value)?),
        "nice" => request.nice = Some(if value.is_empty() { 100 } else { number(value)? }),
        "no-requeue" => request.requeue = Some(false),
        "nodefile" => request.required_nodes = node_list(value, true)?,
        "nodelist" => request.required_nodes = node_list(value, value.contains('/'))?,
        "nodes" => request.nodes = Some(node_count(value)?),
        "ntasks" => request.tasks = Some(positive(value)?),
        "ntasks-per-core" | "ntasks-per-gpu" | "ntasks-per-socket" => drop(positive(value)?),
        "ntasks-per-node" => request.tasks_per_node = Some(positive(value)?),
        "open-mode" => {
            request.append_output =
                Some(choice(value, &[("append", true), ("truncate", false), ("a", true), ("t", false)])?);
        }
        "output" => request.stdout = text,
        "overcommit" => request.overcommit = Some(true),
        "partition" => request.partitions = text.map(|list| items(&list).map(String::from).collect()),
        "prefer" => request.prefer = value.parse::<Constraint>().map(|_| text)?,
        "qos" => request.qos = text,
        "requeue" => request.requeue = Some(value != "0"),
        "reservation" => request.reservation = text,
        "signal" => request.signal = Some(signal::warning(value)?),
        "sockets-per-node" => request.min_sockets = count_or_any(value)?,
        "segment" => request.segment = Some(positive(value)?),
        "switches" => request.switches = switches(value)?,
        "threads-per-core" => request.threads_per_core = count_or_any(value)?,
        "time" => request.time_limit = Some(value.parse()?),
        "tmp" => request.min_tmp_mib = Some(size::parse_mib(value)?),
        "wait-all-nodes" => drop(yes_or_no(value)?),
        "wckey" => request.wckey = text,
        // The rest mean something only together, or to the command itself.
        _ => {}
    }
    Ok(())
}

fn absolute(path: &str) -> Result<String, Cause> {
    let path = remote::with(|remote| remote.work_dir.join(path)).unwrap_or_else(|| path.into());
    let path = std::path::absolute(path)?.into_os_string();
    Ok(path.into_string().map_err(|path| format!("{path:?} is not UTF-8"))?)
}

fn count_or_any(value: &str) -> Result<Option<u32>, Cause> {
    (value != "*").then(|| positive(value)).transpose()
}

/// 0 is all of a node's memory, however it is asked for.
fn memory(value: &str, per: fn(u64) -> Memory) -> Result<Memory, Cause> {
    size::parse_mib(value).map(|mib| if mib == 0 { Memory::PerNode(0) } else { per(mib) })
}

fn node_count(value: &str) -> Result<NodeCount, Cause> {
    if value.contains([',', ':']) {
        return Err("Muster takes a count or a range, but no list of sizes".into());
    }
    match spelling::range(value)? {
        (0, _) => Err("a job needs at least 1 node".into()),
        (min, max) => Ok(NodeCount { min, max }),
    }
}

fn node_list(value: &str, is_file: bool) -> Result<Option<String>, Cause> {
    let mut list = value.to_owned();
    if is_file {
        if remote::with(|_| ()).is_some() {
            return Err("the API reads no files; give a host list".into());
        }
        list.clear();
        let read = std::fs::File::open(value)
            .and_then(|file| file.take(MAX_NODE_FILE_BYTES + 1).read_to_string(&mut list));
        if read.map_err(|error| format!("cannot read {value}: {error}"))? as u64 > MAX_NODE_FILE_BYTES {
            return Err(format!("{value} is larger than {} MiB", MAX_NODE_FILE_BYTES >> 20).into());
        }
        list = list.lines().filter_map(|line| line.split('#').next()).collect::<Vec<_>>().join(",");
    }
    let mut names = hostlist::expand(&list)?;
    names.sort_by(|a, b| hostlist::compare(a, b));
    names.dedup();
    Ok((!names.is_empty()).then(|| hostlist::fold(names)))
}

fn switches(value: &str) -> Result<Option<SwitchLimit>, Cause> {
    let (count, wait) = value.split_once('@').map_or((value, None), |(count, wait)| (count, Some(wait)));
    let wait_seconds = wait.map(TimeLimit::parse_exact).transpose()?.map(|wait| wait.0);
    Ok(Some(SwitchLimit { count: number(count)?, wait_seconds }).filter(|limit| limit.count > 0))
}

/// As in Slurm, a list is refused only if none of its words is known.
fn mail_events(request: &mut JobRequest, value: &str) -> Result<(), Cause> {
    let mut events = request.mail_events.take().unwrap_or_default();
    let mut unknown: Vec<Cause> =
        items(value).filter_map(|word| mail::add(&mut events, word).err()).collect();
    if unknown.len() == items(value).count() {
        return Err(unknown.pop().unwrap_or_else(|| "no event is named".into()));
    }
    unknown.iter().for_each(|Cause(cause)| warn(format_args!("part of --mail-type has no effect: {cause}")));
    request.mail_events = (!events.is_empty()).then_some(events);
    Ok(())
}
