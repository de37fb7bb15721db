//! `scontrol show`.

use super::record::Records;
use super::{Session, show_cluster, show_job, show_node, too_few};
use crate::cli::{Failure, Opt, Outcome, find_word, refused, works};
use crate::listing::Text;
use crate::spelling::size::Units;
use crate::step_row::Named;
use crate::{json, node_state};
use muster_model::{JobFilter, hostlist};
use std::collections::HashMap;
use std::io::Read;

pub const ENTITIES: &[Opt] = &[
    works("jobs jobid", "Every job, or those named."),
    works("nodes nodename", "Every node, or those of a host list."),
    works("partitions partitionname", "Every partition, or one."),
    works("steps", "Every step that runs, or those of `JOB[.STEP]`."),
    works("config configuration", "The settings that Slurm has names for."),
    works("topology", "Every switch, or those above a node or with a name."),
    works("licenses", "Every licence, or one."),
    works("hostnames", "Each name of a host list, or of `$SLURM_JOB_NODELIST`."),
    works("hostlist", "Names folded into a host list. They may be in a file, or in the input (`-`)."),
    works("hostlistsorted", "The same, sorted."),
    works("reservations reservationname", "Every reservation, or one."),
    refused("assoc_mgr cache", "see sacctmgr, sshare and `muster why`"),
    refused(
        "aliases bbstat burstbuffer daemons dwstat federation frontend slurmd",
        "Muster has nothing like it",
    ),
];

const MAX_LIST_BYTES: u64 = 16 << 20;

impl Session {
    pub fn show(&mut self, arguments: &[String]) -> Outcome {
        let (first, rest) = arguments.split_first().ok_or_else(|| too_few("show"))?;
        let (word, glued) = first.split_once('=').map_or((&**first, None), |(word, name)| (word, Some(name)));
        let unknown = || Failure::bare(format_args!("invalid entity:{word} for keyword:show"));
        let entity = find_word(ENTITIES, word).ok_or_else(unknown)?;
        entity.screen(&format!("show {word}"))?;
        let names = glued.into_iter().chain(rest.iter().map(String::as_str)).collect::<Vec<_>>().join(",");
        let mut records = Records::new(self.given.has("oneliner"), self.given.has("details"));
        match entity.name() {
            "jobs" => self.show_jobs(&names, &mut records),
            "steps" => self.show_steps(&names, &mut records),
            "nodes" => self.show_nodes(&names, &mut records),
            "partitions" => self.show_partitions(&names, &mut records),
            "topology" => self.show_topology(&names, &mut records),
            "licenses" => self.show_licenses(&names, &mut records),
            "config" if self.json => json::print_config(&self.daemon.cluster(false)?),
            "config" => show_cluster::config(&self.daemon.cluster(false)?).print(),
            "reservations" => self.show_reservations(&names, &mut records),
            "hostnames" => self.show_hostnames(names, &mut records.text),
            "hostlist" | "hostlistsorted" => {
                self.show_hostlist(&names, entity.name() != "hostlist", &mut records.text)
            }
            _ => Err(unknown()),
        }?;
        records.text.print()
    }

    fn none(&self, words: &str, text: &mut Text) {
        if !self.given.has("quiet") {
            text.line(words);
        }
    }

    fn show_jobs(&mut self, ids: &str, records: &mut Records) -> Outcome {
        let rows = self.rows(JobFilter { jobs: Named::read([ids])?.jobs(), ..JobFilter::default() })?;
        if self.json {
            return json::print_jobs(&rows);
        }
        if rows.is_empty() && !ids.is_empty() {
            return Err(Failure::bare("slurm_load_jobs error: Invalid job id specified"));
        }
        if rows.is_empty() {
            self.none("No jobs in the system", &mut records.text);
        }
        rows.iter().try_for_each(|row| {
            show_job::job(row, records);
            records.text.print_if_full()
        })
    }

    fn show_steps(&mut self, ids: &str, records: &mut Records) -> Outcome {
        let context = self.daemon.context(true, Units::Fitting)?;
        let rows = self.daemon.running_steps(JobFilter::default(), &Named::read([ids])?, &context)?;
        if self.json {
            return json::print_steps(&rows);
        }
        if rows.is_empty() && !ids.is_empty() {
            return Err(not_found("Job step", ids));
        }
        if rows.is_empty() {
            self.none("No job steps in the system", &mut records.text);
        }
        rows.iter().for_each(|row| show_job::step(row, records));
        Ok(())
    }

    fn show_nodes(&mut self, list: &str, records: &mut Records) -> Outcome {
        let cluster = self.daemon.cluster(true)?;
        let chosen = positions("Node", cluster.nodes.iter().map(|node| &node.name), list)?;
        if self.json {
            return json::print_cluster(&cluster, Some(chosen), None);
        }
        let partitions = node_state::partitions_by_node(&cluster);
        chosen.into_iter().for_each(|at| show_node::node(&cluster.nodes[at], &partitions[at], records));
        Ok(())
    }

    fn show_partitions(&mut self, list: &str, records: &mut Records) -> Outcome {
        let cluster = self.daemon.cluster(true)?;
        let chosen =
            positions("Partition", cluster.partitions.iter().map(|partition| &partition.name), list)?;
        if self.json {
            return json::print_cluster(&cluster, None, Some(chosen));
        }
        let members = node_state::members(&cluster);
        chosen
            .into_iter()
            .for_each(|at| show_cluster::partition(&cluster, members[at].0, &members[at].1, records));
        Ok(())
    }

    fn show_topology(&mut self, name: &str, records: &mut Records) -> Outcome {
        let cluster = self.daemon.cluster(false)?;
        let name = name.rsplit('=').next().unwrap_or(name);
        let mut switches = crate::switch_tree::resolve(&cluster.switches);
        switches.retain(|tier| {
            name.is_empty() || tier.switch.name == name || tier.nodes.iter().any(|node| node == name)
        });
        if switches.is_empty() && !name.is_empty() {
            return Err(Failure::error(format!(
                "Topology information contains no switch or node named {name}"
            )));
        }
        if self.json {
            return json::print_switches(&switches);
        }
        switches.iter().for_each(|tier| show_cluster::switch(tier, records));
        Ok(())
    }

    fn show_licenses(&mut self, list: &str, records: &mut Records) -> Outcome {
        let all = self.daemon.cluster(false)?.licenses;
        let chosen: Vec<_> =
            positions("License", all.iter().map(|l| &l.name), list)?.into_iter().map(|at| &all[at]).collect();
        if self.json {
            return json::print_licenses(&chosen);
        }
        if chosen.is_empty() {
            self.none("No licenses configured in Slurm.", &mut records.text);
        }
        chosen.into_iter().for_each(|license| show_cluster::license(license, records));
        Ok(())
    }

    fn show_reservations(&mut self, list: &str, records: &mut Records) -> Outcome {
        let cluster = self.daemon.cluster(true)?;
        let chosen = positions("Reservation", cluster.reservations.iter().map(|each| &each.name), list)?;
        let chosen: Vec<_> = chosen.into_iter().map(|at| &cluster.reservations[at]).collect();
        if self.json {
            return json::print_reservations(&chosen, cluster.now);
        }
        if chosen.is_empty() {
            self.none("No reservations in the system", &mut records.text);
        }
        chosen.into_iter().for_each(|each| super::reservation::show(each, &cluster, records));
        Ok(())
    }

    fn show_hostnames(&self, mut list: String, text: &mut Text) -> Outcome {
        if list.is_empty() {
            list = std::env::var("SLURM_JOB_NODELIST").map_err(|_| Failure::error("host list is empty"))?;
        }
        let names = expand(&list)?;
        if self.json {
            return json::print_names("hostnames", &names);
        }
        names.iter().for_each(|name| text.line(name));
        Ok(())
    }

    fn show_hostlist(&self, argument: &str, sorted: bool, text: &mut Text) -> Outcome {
        let mut list = argument.to_owned();
        if argument.is_empty() {
            return Err(Failure::error("host list is empty"));
        } else if argument == "-" || argument.contains('/') {
            list.clear();
            let file = std::fs::File::open(if argument == "-" { "/dev/stdin" } else { argument });
            let read = file.and_then(|file| file.take(MAX_LIST_BYTES + 1).read_to_string(&mut list));
            if read.map_err(|error| Failure::error(format!("Cannot read {argument}: {error}")))? as u64
                > MAX_LIST_BYTES
            {
                return Err(Failure::error(format!(
                    "{argument} is larger than {} MiB",
                    MAX_LIST_BYTES >> 20
                )));
            }
        }
        let mut names = expand(&list)?;
        if sorted {
            names.sort_by(|a, b| hostlist::compare(a, b));
        }
        if self.json {
            return json::print_names("hostlist", &[hostlist::fold(names)]);
        }
        text.line(hostlist::fold(names));
        Ok(())
    }
}

fn expand(list: &str) -> Result<Vec<String>, Failure> {
    hostlist::expand(list)
        .map_err(|cause| Failure::error(format!("Invalid hostlist: {list:.200}")).because(cause))
}

fn not_found(what: &str, name: &str) -> Failure {
    Failure::bare(format_args!("{what} {name} not found"))
}

/// Where each name of a list stands among `all`. An empty list means all of them.
fn positions<'a>(
    what: &str,
    all: impl ExactSizeIterator<Item = &'a String>,
    list: &str,
) -> Result<Vec<usize>, Failure> {
    if list.is_empty() {
        return Ok((0..all.len()).collect());
    }
    let known: HashMap<&String, usize> = all.zip(0..).collect();
    expand(list)?.iter().map(|name| known.get(name).copied().ok_or_else(|| not_found(what, name))).collect()
}
