//! The core with the built-in plugins, on a virtual clock.

mod backfill;
mod lab;
mod preemption;
mod priority;
mod random;
