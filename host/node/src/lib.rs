//! The node daemon and the keeper of its jobs.
