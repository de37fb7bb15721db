//! `muster plugin test`: the cases of `cases.toml`, on real daemons.

use crate::bench::Bench;
use crate::{AuthorError, Result, at, bad};
use muster_model::config::PluginConfig;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How long a case waits for its job, and then for its `after`.
const PATIENCE: Duration = Duration::from_secs(60);
const FINISHED: [&str; 7] =
    ["COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY", "DEADLINE"];

const USUAL_CLUSTER: &str = "\
ClusterName=test
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
KillWait=1
GresTypes=gpu
NodeName=cpu[1-2] CPUs=8 RealMemory=16000
NodeName=gpu1 CPUs=16 RealMemory=64000 Gres=gpu:4
PartitionName=cpu Nodes=cpu[1-2] Default=YES DefaultTime=01:00:00 MaxTime=2-00:00:00
PartitionName=gpu Nodes=gpu1 DefaultTime=01:00:00 MaxTime=2-00:00:00
";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cases {
    slurm_conf: Option<String>,
    setup: Option<String>,
    #[serde(default)]
    plugin: PluginConfig,
    #[serde(default, rename = "case")]
    cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    #[serde(default)]
    needs_root: bool,
    before: Option<String>,
    sbatch: Option<String>,
    script: Option<String>,
    refused: Option<String>,
    warns: Option<String>,
    #[serde(default)]
    changes: BTreeMap<String, toml::Value>,
    state: Option<String>,
    prints: Option<String>,
    after: Option<String>,
}

pub fn test(dir: &Path, component: Option<PathBuf>, out: &mut impl Write) -> Result {
    let (path, bench) = (dir.join("cases.toml"), Bench::new()?);
    let text = std::fs::read_to_string(&path).map_err(at(&path))?;
    let text = text.replace("\r\n", "\n").replace("{work}", &bench.work().to_string_lossy());
    let Cases { slurm_conf, setup, plugin, cases } =
        toml::from_str(&text).map_err(|error| bad(&path, error))?;
    cases.first().ok_or_else(|| bad(&path, "it has no [[case]]"))?;
    cases.iter().try_for_each(|case| {
        case.check().map_err(|cause| bad(&path, format!("case {:?} {cause}", case.name)))
    })?;

    let component =
        component.map_or_else(|| crate::build(dir), |file| file.canonicalize().map_err(at(&file)))?;
    let bytes = std::fs::read(&component).map_err(at(&component))?;
    // In the cluster's own cache, so that it is compiled only once.
    let name = muster_runtime::Runtime::new(&bench.cache())?.compile(&bytes)?.plugin.name;
    let plugins = toml::Table::try_from(BTreeMap::from([("plugins", BTreeMap::from([(&name, plugin)]))]))
        .map_err(|error| bad(&path, error))?;
    bench.start(slurm_conf.as_deref().unwrap_or(USUAL_CLUSTER), setup.as_deref(), &plugins, &component)?;

    let mut failed = 0;
    for case in &cases {
        if case.needs_root && !nix::unistd::geteuid().is_root() {
            writeln!(out, "skipped  {}, since it needs root", case.name)?;
            continue;
        }
        match case.run(&bench) {
            Ok(()) => writeln!(out, "ok       {}", case.name)?,
            Err(error) => {
                failed += 1;
                writeln!(
                    out,
                    "FAILED   {}\n         {}",
                    case.name,
                    error.to_string().replace('\n', "\n         ")
                )?;
            }
        }
        Bench::require(&mut bench.shell(r#"squeue -h -o %F | sort -u | xargs -r scancel; while [ -n "$(squeue -h)" ]; do sleep 0.02; done"#))?;
    }
    if failed == 0 {
        return Ok(());
    }
    let log = Bench::require(bench.shell(r#"muster plugin logs -n 20 "$1""#).arg(name))?;
    if !log.is_empty() {
        writeln!(out, "\nThe plugin's log:\n{log}")?;
    }
    Err(AuthorError::Cases { failed, all: cases.len() })
}

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result {
    holds.then_some(()).ok_or_else(|| AuthorError::Tool(otherwise()))
}

/// Gives the last thing seen, which is the wanted one if that came in time.
fn await_until<T>(mut look: impl FnMut() -> Result<T>, is_wanted: impl Fn(&T) -> bool) -> Result<T> {
    let began = Instant::now();
    loop {
        let seen = look()?;
        if is_wanted(&seen) || began.elapsed() > PATIENCE {
            return Ok(seen);
        }
        std::thread::sleep(Duration::from_millis(20).max(began.elapsed() / 10));
    }
}

impl Case {
    fn runs_job(&self) -> bool {
        self.state.is_some() || self.prints.is_some() || self.script.is_some()
    }

    fn check(&self) -> std::result::Result<(), &'static str> {
        let needs_job =
            self.state.is_some() || self.prints.is_some() || self.warns.is_some() || !self.changes.is_empty();
        match &self.sbatch {
            None if needs_job || self.script.is_some() || self.refused.is_some() => {
                Err("speaks of a job, and has no sbatch")
            }
            None if self.after.is_none() => Err("checks nothing: it needs an sbatch or an after"),
            Some(_) if needs_job && self.refused.is_some() => {
                Err("expects a refusal, and also speaks of the job")
            }
            _ => Ok(()),
        }
    }

    fn run(&self, bench: &Bench) -> Result {
        if let Some(before) = &self.before {
            Bench::require(&mut bench.shell(&format!("set -e\n{before}")))?;
        }
        let job = self.sbatch.as_ref().map(|options| self.submit(options, bench)).transpose()?.flatten();
        if let Some(job) = job.as_ref().filter(|_| self.runs_job()) {
            self.follow(job, bench)?;
        }
        let Some(after) = &self.after else { return Ok(()) };
        let look =
            || Bench::hear(bench.shell(&format!("set -e\n{after}")).envs(job.iter().map(|job| ("JOB", job))));
        let said = await_until(look, |said| said.succeeded)?;
        ensure(said.succeeded, || format!("its after never succeeded\n{}{}", said.stdout, said.stderr))
    }

    /// Gives the job's id, unless it was rightly refused.
    fn submit(&self, options: &str, bench: &Bench) -> Result<Option<String>> {
        // Nothing starts meanwhile, so that the request is seen as admission left it.
        let partitions = |state| {
            bench.shell(&format!("sinfo -h -o %R | xargs -I@ scontrol update PartitionName=@ State={state}"))
        };
        Bench::require(&mut partitions("DOWN"))?;
        let options = options.trim().strip_prefix("sbatch ").unwrap_or(options);
        let script = format!("#!/bin/bash\n{}\n", self.script.as_deref().unwrap_or("true"));
        let said = Bench::hear(
            bench.user_shell(&format!(r#"printf %s "$1" | sbatch --parsable {options}"#)).arg(script),
        )?;
        let shown = Bench::hear(bench.shell(r#"scontrol show job "$1""#).arg(&said.stdout))?.stdout;
        Bench::require(&mut partitions("UP"))?;

        if let Some(words) = &self.refused {
            ensure(!said.succeeded, || "the job was accepted".into())?;
            return ensure(said.stderr.contains(words), || {
                format!("the refusal lacks {words:?}:\n{}", said.stderr)
            })
            .map(|()| None);
        }
        ensure(said.succeeded, || format!("the job was refused:\n{}", said.stderr))?;
        if let Some(words) = &self.warns {
            ensure(said.stderr.contains(words), || format!("no warning has {words:?}\n{}", said.stderr))?;
        }
        for (key, wanted) in &self.changes {
            let wanted = wanted.as_str().map_or_else(|| wanted.to_string(), String::from);
            let found = field(&shown, key);
            ensure(found == Some(&wanted), || match found {
                Some(found) => format!("{key} is {found}, and not {wanted}"),
                None => format!("the job has no {key}:\n{shown}"),
            })?;
        }
        Ok(Some(said.stdout))
    }

    fn follow(&self, job: &str, bench: &Bench) -> Result {
        let wanted = self.state.as_deref().unwrap_or("COMPLETED").to_uppercase();
        let look = || Bench::require(bench.shell(r#"scontrol show job "$1""#).arg(job));
        let is_settled = |shown: &String| {
            let state = field(shown, "JobState").unwrap_or("");
            state == wanted
                || FINISHED.contains(&state)
                || state == "PENDING" && field(shown, "Priority") == Some("0")
        };
        let shown = await_until(look, is_settled)?;
        let output = field(&shown, "StdOut").and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
        let output = String::from_utf8_lossy(&output);
        ensure(field(&shown, "JobState") == Some(&wanted), || {
            format!("the job is not {wanted}:\n{shown}\n{output}")
        })?;
        let words = self.prints.as_deref().unwrap_or("");
        ensure(output.contains(words), || format!("its output lacks {words:?}:\n{output}"))
    }
}

/// A value of `scontrol show job`. It may hold spaces, and so runs to the next key or the end of its line.
fn field<'a>(shown: &'a str, key: &str) -> Option<&'a str> {
    let is_key = |word: &str| {
        word.starts_with(char::is_uppercase) && word.split(' ').next().is_some_and(|word| word.contains('='))
    };
    shown.lines().find_map(|line| {
        let starts: Vec<_> = [0]
            .into_iter()
            .chain(line.match_indices(' ').map(|(at, _)| at + 1))
            .filter(|&at| is_key(&line[at..]))
            .collect();
        let ends = starts.iter().skip(1).copied().chain([line.len()]);
        let mut pairs =
            starts.iter().zip(ends).filter_map(|(&start, end)| line[start..end].trim_end().split_once('='));
        pairs.find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    })
}
