//! The controller's answers about plugins, as text and as JSON.

use muster_model::*;
use muster_slurm::show_time;
use muster_wire::{Changed, ConfigView};
use serde_json::{Value, json};

pub struct Shown {
    pub text: String,
    pub json: Value,
}

/// Aligned columns. Cells may come from users or plugins, so control characters are shown escaped.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> =
        [heading.map(String::from)].into_iter().chain(rows).map(|row| row.map(|cell| plain(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().into()
}

pub fn list(plugins: &[PluginView]) -> Shown {
    let row = |PluginView { plugin, state, order, nodes, faults, last_fault, .. }: &PluginView| {
        [
            plugin.name.clone(),
            plugin.kind.to_string(),
            plugin.version.clone(),
            format!("{:.12}", plugin.digest),
            word(state) + &nodes.as_ref().map(|nodes| format!(" on {nodes}")).unwrap_or_default(),
            order.map_or("-".into(), |order| order.to_string()),
            last_fault.as_ref().map_or(faults.to_string(), |last| format!("{faults}, last: {last}")),
        ]
    };
    Shown {
        text: table(
            ["NAME", "KIND", "VERSION", "DIGEST", "STATE", "ORDER", "FAULTS"],
            plugins.iter().map(row),
        ),
        json: json!(plugins),
    }
}

pub fn changed(mut text: String, Changed { plugins, nodes, paused_us, .. }: &Changed) -> Shown {
    for PluginView { plugin, state, nodes, .. } in plugins {
        text += &match (state, nodes) {
            (PluginState::Shadow, _) => format!("{plugin} is in the shadow; see `muster plugin diff`\n"),
            (_, Some(nodes)) => format!("{plugin} is on trial on {nodes}\n"),
            _ => format!("{plugin} is active\n"),
        };
    }
    text.extend(
        nodes.map(|count| format!("it is ready on {count} node{}\n", if count == 1 { "" } else { "s" })),
    );
    text.extend(paused_us.map(|paused| format!("scheduling paused for {}\n", duration(paused * 1000))));
    Shown { text, json: Value::Null }
}

pub fn config(ConfigView { plugin, manifest, file, given }: &ConfigView) -> Shown {
    let whole = file.clone().beneath(given);
    let source = |is_given, is_in_file| {
        if is_given {
            "command"
        } else if is_in_file {
            "muster.toml"
        } else {
            "default"
        }
        .to_owned()
    };
    let mut settings = manifest.settings.clone();
    settings.extend(whole.settings.clone());
    let mut rows = Vec::new();
    for (key, value) in &settings {
        rows.push([
            "setting".into(),
            format!("{key}={value}"),
            source(given.settings.contains_key(key), file.settings.contains_key(key)),
        ]);
    }
    for ((name, value, _), (_, own, _)) in whole.limits().into_iter().zip(given.limits()) {
        rows.extend(
            value.map(|value| ["limit".into(), format!("{name}={value}"), source(own.is_some(), true)]),
        );
    }
    let inborn: Vec<_> =
        manifest.named_asks().filter(|grant| plugin.built_in && !whole.grants.contains(grant)).collect();
    let grants = [&whole.grants[..], &inborn].concat();
    for grant in &grants {
        let remark = if manifest.asks_for(grant) { "" } else { "; no effect, since it is not asked for" };
        rows.push([
            "grant".into(),
            grant.to_string(),
            source(given.grants.contains(grant), file.grants.contains(grant)) + remark,
        ]);
    }
    let unmet: Vec<_> =
        manifest.asks.iter().filter(|ask| !grants.iter().any(|grant| ask.is_met_by(grant))).collect();
    rows.extend(
        unmet.iter().map(|ask| ["not granted".into(), ask.spelled(), format!("asked for: {}", ask.why)]),
    );
    Shown {
        text: format!("{plugin}\n{}", table(["WHAT", "VALUE", "FROM"], rows)),
        json: json!({ "plugin": plugin, "settings": settings, "grants": grants, "not_granted": unmet, "from_file": file, "from_commands": given }),
    }
}

pub fn history(acts: &[PluginAct]) -> Shown {
    let row = |act: &PluginAct| {
        [
            show_time(act.at),
            act.by.clone().unwrap_or("(controller)".into()),
            act.plugin.to_string(),
            act.deed.clone(),
        ]
    };
    Shown { text: table(["WHEN", "WHO", "PLUGIN", "WHAT"], acts.iter().map(row)), json: json!(acts) }
}

fn duration(nanoseconds: u64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let (size, unit) = units.into_iter().find(|&(size, _)| nanoseconds as f64 >= size).unwrap_or(units[2]);
    format!("{:.1} {unit}", nanoseconds as f64 / size)
}

pub fn stats(reports: &[PluginReport]) -> Shown {
    let times = |stats: &PluginStats| {
        [stats.total_ns / stats.calls.max(1), stats.within_ns(0.5), stats.within_ns(0.99), stats.max_ns]
    };
    let row = |report @ PluginReport { stats, .. }: &PluginReport| {
        let [mean, median, p99, max] = times(stats).map(duration);
        let memory = format!("{:.1} MiB", stats.memory_bytes as f64 / f64::from(1 << 20));
        [
            report.plugin.clone(),
            report.host().into(),
            stats.calls.to_string(),
            mean,
            median,
            p99,
            max,
            stats.traps.to_string(),
            memory,
        ]
    };
    let heading = ["NAME", "HOST", "CALLS", "MEAN", "MEDIAN", "P99", "MAX", "TRAPS", "MEMORY"];
    Shown {
        text: table(heading, reports.iter().map(row)),
        json: reports.iter().map(PluginReport::figures).collect(),
    }
}

pub fn logs(reports: &[PluginReport]) -> Shown {
    let mut lines: Vec<_> =
        reports.iter().flat_map(|report| report.log.iter().map(move |line| (report, line))).collect();
    lines.sort_by_key(|(_, line)| line.at);
    let text = |(report, line): &(&PluginReport, &LogLine)| {
        plain(&format!(
            "{} {} {} {}: {}",
            show_time(line.at),
            report.host(),
            report.plugin,
            word(line.level),
            line.text
        )) + "\n"
    };
    let object = |(report, line): &(&PluginReport, &LogLine)| json!({ "at": line.at, "host": report.host(), "plugin": report.plugin, "level": line.level, "text": line.text });
    Shown { text: lines.iter().map(text).collect(), json: lines.iter().map(object).collect() }
}

pub fn comparisons(all: &[Comparison], is_replay: bool) -> Shown {
    let mut text = String::new();
    for Comparison { candidate, compared, differing, refused, missed, differences } in all {
        text += &format!("{candidate}: {compared} compared, {differing} differ");
        if candidate.kind == PluginKind::Admission {
            text += &format!(" ({refused} refused, {} changed)", differing - refused);
        }
        let why = if is_replay { "refused by an earlier plugin" } else { "missed while it was behind" };
        text.extend((*missed > 0).then(|| format!(", {missed} {why}")));
        text.extend(
            (*differing > differences.len() as u64)
                .then(|| format!("; the last {} follow", differences.len())),
        );
        let row = |Difference { at, job, user, live, candidate }: &Difference| {
            [
                show_time(*at),
                job.map_or("-".into(), |job| job.to_string()),
                user.clone().unwrap_or("-".into()),
                live.clone(),
                candidate.clone(),
            ]
        };
        text.push('\n');
        text.extend(
            (!differences.is_empty())
                .then(|| table(["WHEN", "JOB", "USER", "LIVE", "CANDIDATE"], differences.iter().map(row))),
        );
    }
    Shown { text, json: json!(all) }
}
