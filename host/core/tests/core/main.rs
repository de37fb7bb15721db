//! The core on a virtual clock, with a store, nodes and a planner that only pretend.

mod deep;
mod faults;
mod jobs;
mod world;
