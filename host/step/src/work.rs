//! What a client asks of a step's nodes: the payload that the controller passes on unread.

use bytes::Bytes;
use muster_model::{Step, TimeLimit};
use muster_wire::relay::Meeting;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Where a client waits, and what lets a helper in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub meeting: Meeting,
    pub secret: u128,
    /// Other nodes go through the daemons even if they share the client's machine.
    #[serde(default)]
    pub always_relay: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Payload {
    pub ticket: Ticket,
    pub work: Work,
    /// For each part. These two stand apart since they are all that a daemon reads.
    pub gpu_bindings: Vec<GpuBinding>,
    pub options: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Work {
    /// For each part, the rules of which the first that matches gives a task its command.
    pub commands: Vec<Vec<CommandRule>>,
    /// For each part.
    pub bindings: Vec<crate::Binding>,
    /// `NAME=value` entries, each ended by a NUL.
    pub environment: Bytes,
    /// The job's node and task counts stay as they are in `environment`.
    pub keep_job_variables: bool,
    pub work_dir: String,
    pub umask: u32,
    pub input: Route,
    pub output: Route,
    pub error: Route,
    pub append: bool,
    pub label: bool,
    /// Output is passed on as it comes, and not in whole lines.
    pub unbuffered: bool,
    /// Task 0 gets a terminal of this size.
    pub terminal: Option<WindowSize>,
    pub keyboard: Option<Keyboard>,
    pub time_limit: Option<TimeLimit>,
    /// As `--mpi` spells it. None is the default.
    pub mpi: Option<String>,
    /// What the tasks leave running goes on, and the step with it, as after a remote shell.
    pub linger: bool,
    /// Those that plugins declare. They travel in [`Payload::options`].
    #[serde(skip)]
    pub options: BTreeMap<String, String>,
}

impl Work {
    /// Whether it fits the step's layout. Every helper comes to the same answer, so no task starts if not.
    pub fn check(&self, world: &[Step]) -> Result<(), String> {
        let tasks: u32 = world.iter().map(Step::tasks).sum();
        let routed = [&self.input, &self.output, &self.error].into_iter().filter_map(|route| match route {
            Route::Task(rank) => Some(*rank),
            _ => None,
        });
        let ruled = self.commands.iter().flatten().flat_map(|rule| &rule.ranks).map(|range| range.1);
        if let Some(rank) = routed.chain(ruled).find(|&rank| rank >= tasks) {
            return Err(format!("there is no task {rank}, since the step has {tasks}"));
        }
        for (step, rules) in world.iter().zip(&self.commands) {
            for &rank in step.nodes.iter().flat_map(|share| &share.ranks) {
                let naming = rules
                    .iter()
                    .filter(|rule| rule.ranks.iter().any(|range| (range.0..=range.1).contains(&rank)));
                match naming.count() {
                    0 if rules.iter().all(|rule| !rule.ranks.is_empty()) => {
                        return Err(format!("task {rank} has no program"));
                    }
                    2.. => return Err(format!("task {rank} has more than one program")),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// How the user's terminal is set up: which keys erase, interrupt and so on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Keyboard {
    /// As termios has them.
    pub keys: Vec<u8>,
    pub is_utf8: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CommandRule {
    /// Ranges, both ends included. None at all matches any task.
    pub ranks: Vec<(u32, u32)>,
    pub words: Vec<String>,
    /// In the words, `%t` is the rank and `%o` its place among `ranks`.
    pub is_pattern: bool,
}

impl CommandRule {
    pub fn plain(words: Vec<String>) -> Self {
        Self { words, ..Self::default() }
    }

    /// None if the rule is for other tasks.
    pub fn words_for(&self, rank: u32) -> Option<Vec<String>> {
        let mut place = if self.ranks.is_empty() { Some(u64::from(rank)) } else { None };
        let mut before = 0;
        for &(first, last) in &self.ranks {
            if (first..=last).contains(&rank) {
                place.get_or_insert(before + u64::from(rank - first));
            }
            before += u64::from(last.saturating_sub(first)) + 1;
        }
        let (rank, place) = (rank.to_string(), place?.to_string());
        let fill = |word: &String| word.replace("%t", &rank).replace("%o", &place);
        Some(if self.is_pattern { self.words.iter().map(fill).collect() } else { self.words.clone() })
    }
}

/// Where one of the tasks' standard streams leads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Route {
    #[default]
    Client,
    /// To the client for this rank, and nowhere for the others.
    Task(u32),
    Nowhere,
    /// A pattern for a file that each node opens itself.
    File(String),
}

impl Route {
    pub fn reaches_client(&self, rank: u32) -> bool {
        *self == Self::Client || *self == Self::Task(rank)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// Which of its step's GPUs on a node each task is shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum GpuBinding {
    /// As the job asked for them: for each task, or not.
    #[default]
    AsJob,
    All,
    PerTask(u32),
    /// This many tasks to a GPU.
    Shared(u32),
    /// A bit for each GPU, and a mask for each task in turn.
    Masks(Vec<u64>),
    /// Those beside the task's CPUs, or all if none is.
    Closest,
}

impl GpuBinding {
    /// For the node's `task`th task. If there are too few, it begins again with the first.
    pub fn pick(&self, gpus: &[u32], task: usize, is_beside: impl Fn(u32) -> bool) -> Vec<u32> {
        let count = gpus.len().max(1);
        let is_shown = |at: usize| match self {
            Self::AsJob | Self::All => true,
            Self::Closest => is_beside(gpus[at]) || !gpus.iter().any(|&gpu| is_beside(gpu)),
            &Self::PerTask(each) => (at + count - task * each as usize % count) % count < each as usize,
            &Self::Shared(tasks) => at == task / tasks.max(1) as usize % count,
            Self::Masks(masks) => {
                masks.get(task % masks.len().max(1)).is_some_and(|mask| at < 64 && mask >> at & 1 == 1)
            }
        };
        gpus.iter().enumerate().filter(|&(at, _)| is_shown(at)).map(|(_, &gpu)| gpu).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_binding_deals_the_gpus_out_and_starts_over_when_they_run_short() {
        let dealt = |binding: GpuBinding| {
            [0, 1, 2].map(|task| binding.pick(&[4, 5, 6, 7], task, |gpu| gpu as usize / 2 == task + 2))
        };
        assert_eq!(dealt(GpuBinding::PerTask(2)), [[4, 5], [6, 7], [4, 5]]);
        assert_eq!(dealt(GpuBinding::Shared(2)), [[4], [4], [5]]);
        assert_eq!(dealt(GpuBinding::Masks(vec![0b1001, 0b0110])), [[4, 7], [5, 6], [4, 7]]);
        assert_eq!(dealt(GpuBinding::Closest), [&[4, 5][..], &[6, 7], &[4, 5, 6, 7]]);
        assert!(GpuBinding::PerTask(1).pick(&[], 3, |_| true).is_empty());
    }

    #[test]
    fn a_rule_counts_places_through_its_ranges() {
        let rule = CommandRule { ranks: vec![(1, 2), (7, 9)], words: vec!["%t/%o".into()], is_pattern: true };
        assert_eq!(
            [2, 3, 8].map(|rank| rule.words_for(rank)),
            [Some(vec!["2/1".into()]), None, Some(vec!["8/3".into()])]
        );
    }
}
