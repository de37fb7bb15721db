//! `cgroup.conf`.

use super::Notes;
use super::lines::{Line, Setting};
use crate::spelling::yes_or_no;

/// Muster keeps a job to all of these, or to none.
const LIMITS: [(&str, &str); 4] = [
    ("ConstrainCores", "cores"),
    ("ConstrainRAMSpace", "memory"),
    ("ConstrainSwapSpace", "swap"),
    ("ConstrainDevices", "devices"),
];

/// Whether the site confines its jobs. `task_plugin` is that setting of `slurm.conf`.
pub fn confines(file: Option<&[Line]>, task_plugin: Option<&Setting>, notes: &mut Notes) -> bool {
    let uses_cgroups = task_plugin.filter(|setting| setting.value.to_lowercase().contains("cgroup"));
    if let (None, Some(setting)) = (file, uses_cgroups) {
        notes.add(&setting.place, "there is no cgroup.conf here for task/cgroup, so all is confined".into());
        return true;
    }
    let mut kept: Vec<&Setting> = Vec::new();
    for setting in file.unwrap_or_default().iter().flat_map(Line::all) {
        if !LIMITS.iter().any(|(key, _)| setting.is(key)) {
            notes.not_carried(setting);
            continue;
        }
        kept.retain(|earlier| !earlier.is(&setting.key));
        match yes_or_no(&setting.value) {
            Ok(is_on) => kept.extend(is_on.then_some(setting)),
            Err(_) => notes.add(
                &setting.place,
                format!("{} is {:?}, neither yes nor no; left out", setting.key, setting.value),
            ),
        }
    }
    let Some(first) = kept.first() else {
        notes.list.push("no cgroup.conf constrains anything, so the nodes have confine = false".into());
        return false;
    };
    if uses_cgroups.is_none() {
        notes.add(&first.place, format!("{} has no effect, since TaskPlugin lacks task/cgroup", first.key));
        return false;
    }
    let added = LIMITS.iter().filter(|(key, _)| !kept.iter().any(|setting| setting.is(key)));
    let added: Vec<_> = added.map(|&(_, what)| what).collect();
    if !added.is_empty() {
        notes.add(
            &first.place,
            format!("these will be confined too, unlike at the site: {}", added.join(", ")),
        );
    }
    true
}
