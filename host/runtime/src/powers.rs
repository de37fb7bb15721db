//! Which powers an instance has, and the words for one that it lacks.

use crate::Compiled;
use crate::desk::Desk;
use muster_model::{Grant, LogLevel, Manifest, Power};
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Powers {
    /// Those that were both asked for and granted.
    grants: Vec<Grant>,
    manifest: Arc<Manifest>,
    desk: Arc<Desk>,
}

impl Powers {
    pub fn new(Compiled { manifest, desk, plugin, .. }: &Compiled, granted: &[Grant]) -> Self {
        let mut grants: Vec<_> = granted.iter().filter(|grant| manifest.asks_for(grant)).cloned().collect();
        // A built-in plugin is part of the program, which the administrator chose to run.
        grants.extend(manifest.named_asks().filter(|_| plugin.built_in));
        Self { grants, manifest: manifest.clone(), desk: desk.clone() }
    }

    pub fn of(&self, power: Power) -> impl Iterator<Item = &Grant> {
        self.grants.iter().filter(move |grant| grant.power == power)
    }

    pub fn require(&self, power: Power, subject: &str) -> Result<(), String> {
        let is_granted = self.of(power).any(|grant| std::path::Path::new(&grant.subject) == subject);
        if is_granted { Ok(()) } else { Err(self.deny(Grant::new(power, subject))) }
    }

    /// It goes to the log too, in case the plugin keeps it to itself.
    pub fn deny(&self, missing: Grant) -> String {
        let name = &self.manifest.name;
        let denial = crate::error::one_line(&if self.manifest.asks_for(&missing) {
            format!("{missing} is not granted: run `muster plugin config {name} --grant {missing}`")
        } else {
            format!(
                "{missing} is not granted, and cannot be, since the manifest of {name} does not ask for it"
            )
        });
        self.desk.log(LogLevel::Warn, &denial);
        denial
    }
}
