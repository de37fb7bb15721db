//! The settings that mean something only on the site's own machines.

use super::lines::{Line, Setting};
use super::{Notes, SiteError, cgroups};
use crate::spelling::{items, number};
use muster_model::Grant;
use muster_model::config::Config;
use serde_json::json;

const STATE_DIR: &str = "/var/lib/muster";
/// Not one of Slurm's, so that both can run.
const PORT: u16 = 7700;

const KEYS: &str = "SlurmctldHost ControlMachine ControlAddr SlurmdTimeout AccountingStorageEnforce TmpFS \
    TaskPlugin Prolog Epilog MailDomain";

#[derive(Default)]
pub struct Deployment<'a>(Vec<&'a Setting>);

impl<'a> Deployment<'a> {
    /// Gives whether the setting is one of these.
    pub fn take(&mut self, setting: &'a Setting) -> bool {
        let is_own = setting.is(KEYS);
        self.0.extend(is_own.then_some(setting));
        is_own
    }

    fn all(&self, keys: &'static str) -> impl Iterator<Item = &'a Setting> {
        self.0.iter().copied().filter(move |setting| setting.is(keys) && !setting.value.is_empty())
    }

    pub fn apply(
        &self,
        cgroup_conf: Option<&[Line]>,
        config: &mut Config,
        notes: &mut Notes,
    ) -> Result<(), SiteError> {
        (config.state_dir, config.controller.address) = (STATE_DIR.into(), self.address(notes));
        if let Some(setting) = self.all("SlurmdTimeout").last() {
            config.settings.node_timeout_seconds = setting.read(number)?;
        }
        if let Some(setting) = self.all("AccountingStorageEnforce").last() {
            // Each word but these implies `associations`.
            let implies = |word: &str| !["0", "none", "nojobs", "nosteps"].contains(&&*word.to_lowercase());
            config.settings.require_account = items(&setting.value).any(implies);
        }
        let confine = cgroups::confines(cgroup_conf, self.all("TaskPlugin").last(), notes);
        let tmp_dir = self.all("TmpFS").last().map(|setting| &setting.value).filter(|path| *path != "/tmp");
        for group in &mut config.nodes {
            (group.confine, group.tmp_dir) = ((!confine).then_some(false), tmp_dir.map(Into::into));
        }
        self.programs(config, notes);
        Ok(())
    }

    fn address(&self, notes: &mut Notes) -> String {
        let mut hosts = self.all("SlurmctldHost ControlMachine");
        let first = self.all("ControlAddr").last().or(hosts.next());
        for later in self.all("SlurmctldHost").skip(1) {
            let advice = "a cluster that outlives a controller has three, in controller.members";
            notes.add(
                &later.place,
                format!("the backup controller {} is not carried over: {advice}", later.value),
            );
        }
        let Some(first) = first else {
            notes.list.push("slurm.conf names no controller, so controller.address is localhost".into());
            return format!("localhost:{PORT}");
        };
        // `name(address)`
        let host =
            first.value.split_once('(').map_or(&*first.value, |(_, address)| address.trim_end_matches(')'));
        if host.contains(':') { format!("[{host}]:{PORT}") } else { format!("{host}:{PORT}") }
    }

    fn programs(&self, config: &mut Config, notes: &mut Notes) {
        for (key, name) in [("Prolog", "prolog"), ("Epilog", "epilog")] {
            let mut paths = Vec::new();
            for Setting { place, value: path, .. } in self.all(key) {
                let grant = format!("program={path}")
                    .parse::<Grant>()
                    .ok()
                    .filter(|_| !path.contains(['*', '?', '[']));
                let Some(grant) = grant else {
                    notes.add(place, format!("{key} {path} is not carried over: list each program's full path under [plugins.scripts]"));
                    continue;
                };
                paths.push(path);
                let scripts = config.plugins.entry("scripts".into()).or_default();
                scripts.grants.extend((!scripts.grants.contains(&grant)).then_some(grant));
                scripts.settings.insert(name.into(), json!(paths));
            }
        }
        if let Some(domain) = self.all("MailDomain").last() {
            config
                .plugins
                .entry("mail".into())
                .or_default()
                .settings
                .insert("domain".into(), json!(domain.value));
        }
    }
}
