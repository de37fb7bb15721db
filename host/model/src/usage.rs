//! What processes and GPUs used.

use serde::{Deserialize, Serialize};

/// What a batch script or a step used, with its children.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub user_ms: u64,
    pub system_ms: u64,
    pub max_rss_kib: u64,
    /// How many processes the kernel killed for want of memory.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub oom_kills: u32,
}

/// Times add up, and memory is the highest.
impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, next| Self {
            user_ms: sum.user_ms.saturating_add(next.user_ms),
            system_ms: sum.system_ms.saturating_add(next.system_ms),
            max_rss_kib: sum.max_rss_kib.max(next.max_rss_kib),
            oom_kills: sum.oom_kills.saturating_add(next.oom_kills),
        })
    }
}

/// How one GPU was used while a job held it, from samples a few seconds apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuUse {
    pub node: String,
    pub index: u32,
    pub samples: u32,
    /// The sum of the samples. None if it cannot say how busy it is, as a MIG instance cannot.
    pub busy_percents: Option<u64>,
    pub peak_memory_mib: u64,
    pub memory_mib: u64,
}

impl GpuUse {
    /// Below this mean, a GPU did no work worth holding it for.
    const IDLE_PERCENT: f64 = 1.0;

    pub fn add(&mut self, busy_percent: Option<u32>, used_mib: u64, memory_mib: u64) {
        self.samples = self.samples.saturating_add(1);
        self.busy_percents =
            self.busy_percents.into_iter().chain(busy_percent.map(u64::from)).reduce(u64::saturating_add);
        (self.peak_memory_mib, self.memory_mib) = (self.peak_memory_mib.max(used_mib), memory_mib);
    }

    pub fn busy_percent(&self) -> Option<f64> {
        Some(self.busy_percents? as f64 / f64::from(self.samples.max(1)))
    }

    pub fn was_idle(&self) -> bool {
        // An instance that nothing has opened still shows a few dozen MiB as used.
        self.busy_percent()
            .map_or(self.peak_memory_mib * 100 < self.memory_mib, |busy| busy < Self::IDLE_PERCENT)
    }
}
