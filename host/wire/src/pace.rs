//! How often a host shows that it is there, and how soon it dials again.

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A controller spends about a tenth of a core on this many.
const KEEP_ALIVES_A_SECOND: usize = 2000;
/// A third of the time after which a connection counts as lost.
const LONGEST_SECONDS: u8 = 5;

/// The seconds between keep-alives. A restarted controller answers one with a reset, which is how a node
/// learns of the restart, so they also spread out the nodes' return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace(u8);

impl Default for Pace {
    fn default() -> Self {
        Self(1)
    }
}

impl Pace {
    pub fn for_nodes(nodes: usize) -> Self {
        Self(nodes.div_ceil(KEEP_ALIVES_A_SECOND).clamp(1, LONGEST_SECONDS.into()) as u8)
    }

    pub(crate) fn keep_alive(self) -> Duration {
        Duration::from_secs(self.0.clamp(1, LONGEST_SECONDS).into())
    }

    /// quinn's default suits the internet, and would wait a second to repeat a lost handshake. In a crowd, though,
    /// a handshake is more likely to be waiting than lost, and repeats would only add to the wait.
    pub(crate) fn first_round_trip(self) -> Duration {
        Duration::from_millis(20) + (self.keep_alive() - Duration::from_secs(1)) / 8
    }

    /// How long to wait before dialling a controller that was lost, so that the nodes do not all come at once.
    pub fn stagger(self) -> Duration {
        (self.keep_alive() - Duration::from_secs(1)).mul_f64(1.5 * fastrand::f64())
    }

    /// QUIC waits ever longer between tries, so a fresh start finds a host that has come back sooner. In a
    /// crowd, though, it would throw away a handshake that was only waiting its turn.
    pub(crate) fn dial_patience(self) -> Duration {
        2 * self.keep_alive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_cluster_slows_down_and_never_so_far_that_connections_lapse() {
        let seconds = |nodes| Pace::for_nodes(nodes).keep_alive().as_secs();
        assert_eq!([0, 2000, 2001, 10_000, 1_000_000].map(seconds), [1, 1, 2, 5, 5]);
        assert_eq!([Pace(0), Pace(200)].map(|pace| pace.keep_alive().as_secs()), [1, 5]);
    }
}
