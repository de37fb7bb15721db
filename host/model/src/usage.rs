//! What processes used.

use serde::{Deserialize, Serialize};

/// What a batch script or a step used, with its children.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub user_ms: u64,
    pub system_ms: u64,
    pub max_rss_kib: u64,
}

/// Times add up, and memory is the highest.
impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, next| Self {
            user_ms: sum.user_ms.saturating_add(next.user_ms),
            system_ms: sum.system_ms.saturating_add(next.system_ms),
            max_rss_kib: sum.max_rss_kib.max(next.max_rss_kib),
        })
    }
}
