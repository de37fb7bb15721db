//! `muster plugin`: writing policies, trying them, and swapping them.

mod authoring;
mod edits;
mod show;

pub use authoring::Authoring;
pub use show::table;

use anyhow::{Result, bail};
use edits::{Edits, Offered};
use muster_model::config::PluginEdits;
use muster_wire::{Client, PluginChange, PluginReply, PluginRequest, Reply, Request, Rollout};
use std::io::Write;

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    Authoring(Authoring),
    /// Show every plugin, and which of them decide
    List(Format),
    /// Swap a plugin in while jobs run. One that fails its trial never takes over
    Load {
        #[command(flatten)]
        offered: Offered,
        /// Run it on the live inputs, and let it decide nothing
        #[arg(long)]
        shadow: bool,
        /// Give a gres or hooks plugin to these nodes only
        #[arg(long, value_name = "LIST", conflicts_with = "shadow")]
        nodes: Option<String>,
    },
    /// Show where the shadows disagree with the live plugins
    Diff {
        name: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Put past submissions through an admission plugin, and show which it would refuse or change
    Replay {
        #[command(flatten)]
        offered: Offered,
        /// An age such as 12h or 7d, or a time as sacct takes it
        #[arg(long, value_name = "WHEN", default_value = "7d", value_parser = muster_slurm::past_time)]
        since: muster_model::Timestamp,
        #[command(flatten)]
        format: Format,
    },
    /// Make a plugin that was loaded with --shadow or --nodes the live one
    Promote { name: String },
    /// End the trial of one, and leave the live one as it is
    Withdraw { name: String },
    /// Go back to the version that was active before, with the settings that it had
    Rollback {
        #[arg(value_name = "NAME|KIND")]
        plugin: String,
    },
    /// Take every version of a plugin out of use
    Unload { name: String },
    /// Show or change a plugin's settings, limits and grants
    Config {
        name: String,
        /// The version on trial, and not the live one
        #[arg(long)]
        candidate: bool,
        #[command(flatten)]
        edits: Edits,
        #[command(flatten)]
        format: Format,
    },
    /// Set the order of the admission chain, or of the hooks
    Order {
        /// Every plugin of the chain, first to last
        #[arg(required = true, value_name = "NAME", value_delimiter = ',')]
        names: Vec<String>,
    },
    /// Show who loaded or changed what, and when
    History {
        name: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Show calls, their latency, traps and memory, on the controller and the nodes
    Stats {
        name: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Show what plugins logged and why they failed, on the controller and the nodes
    Logs {
        name: Option<String>,
        /// How many of the last lines
        #[arg(short = 'n', long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=10_000))]
        lines: u16,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let change = |change| (PluginRequest::Change(Box::new(change)), None, Format::default());
        let mut farewell = String::new();
        let (request, name, format) = match self {
            Self::Authoring(_) => return crate::hand_over(),
            Self::List(format) => (PluginRequest::List, None, format),
            Self::Load { offered, shadow, nodes } => {
                let rollout =
                    nodes.map_or(if shadow { Rollout::Shadow } else { Rollout::Live }, Rollout::Nodes);
                change(PluginChange::Load { offer: offered.read()?, rollout })
            }
            Self::Diff { name, format } => (PluginRequest::Diff, name, format),
            Self::Replay { offered, since, format } => {
                (PluginRequest::Replay { offer: Box::new(offered.read()?), since }, None, format)
            }
            Self::Promote { name } => change(PluginChange::Promote(name)),
            Self::Withdraw { name } => {
                farewell = format!("the trial of {name} is over\n");
                change(PluginChange::Withdraw(name))
            }
            Self::Rollback { plugin } => change(PluginChange::Rollback(plugin)),
            Self::Unload { name } => {
                farewell = format!("{name} is unloaded\n");
                change(PluginChange::Unload(name))
            }
            Self::Config { name, candidate, edits, format } => {
                let edits = edits.read()?;
                if edits != PluginEdits::default() {
                    call(change(PluginChange::Configure { name: name.clone(), candidate, edits }).0)?;
                }
                (PluginRequest::Config { name, candidate }, None, format)
            }
            Self::Order { names } => {
                farewell = format!("the order is {}\n", names.join(", "));
                change(PluginChange::Order(names))
            }
            Self::History { name, format } => (PluginRequest::History, name, format),
            Self::Stats { name, format } => (PluginRequest::Reports { name, lines: 0 }, None, format),
            Self::Logs { name, lines, format } => {
                (PluginRequest::Reports { name, lines: lines.into() }, None, format)
            }
        };
        let is_named =
            |plugin: &muster_model::PluginVersion| name.as_ref().is_none_or(|name| plugin.name == *name);
        let (is_replay, is_stats) = (
            matches!(request, PluginRequest::Replay { .. }),
            matches!(request, PluginRequest::Reports { lines: 0, .. }),
        );
        let shown = match call(request)? {
            PluginReply::List(plugins) => show::list(&plugins),
            PluginReply::Changed(changed) => show::changed(farewell, &changed),
            PluginReply::Config(config) => show::config(&config),
            PluginReply::History(mut acts) => {
                acts.retain(|act| is_named(&act.plugin));
                show::history(&acts)
            }
            PluginReply::Reports(reports, _) if is_stats => show::stats(&reports),
            PluginReply::Reports(reports, _) => show::logs(&reports),
            PluginReply::Comparisons(mut all) => {
                all.retain(|comparison| is_named(&comparison.candidate));
                if all.is_empty() {
                    bail!(
                        "{} loaded with --shadow",
                        name.map_or("no plugin is".into(), |name| format!("{name} is not"))
                    );
                }
                show::comparisons(&all, is_replay)
            }
            PluginReply::Options(_) => bail!("the controller answered another question"),
        };
        let text = if format.json { serde_json::to_string_pretty(&shown.json)? + "\n" } else { shown.text };
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }
}

/// Warnings go straight to stderr.
fn call(request: PluginRequest) -> Result<PluginReply> {
    let reply = match Client::from_env()?.call(&Request::Plugin(request))? {
        Reply::Plugin(reply) => reply,
        Reply::Refused(refusal) => return Err(refusal.into()),
        _ => bail!("the controller answered another question"),
    };
    match &reply {
        PluginReply::Changed(changed) => {
            changed.warnings.iter().for_each(|warning| eprintln!("muster: warning: {warning}"))
        }
        PluginReply::Reports(_, silent) if !silent.is_empty() => {
            eprintln!("muster: warning: {} did not answer", muster_model::hostlist::fold(silent))
        }
        _ => {}
    }
    Ok(reply)
}
