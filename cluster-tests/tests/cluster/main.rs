//! Whole clusters, driven through the command line. One program, since each would be linked anew.

mod audit;
mod backups;
mod demo;
mod dev;
mod examples;
mod floods;
mod hooks;
mod joining;
mod launch;
mod node_alone;
mod plugins;
mod replicas;
mod restarts;
mod roles;
mod silence;
mod step_faults;
mod step_tools;
mod steps;
mod stopping;
mod swaps;
mod terminal;
mod trials;
mod upgrades;
mod users;
