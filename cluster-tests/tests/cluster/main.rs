//! Whole clusters, driven through the command line. One program, since each would be linked anew.

mod api;
mod audit;
mod backups;
mod browser;
mod configuring;
mod dashboard;
mod demo;
mod dev;
mod examples;
mod hooks;
mod http;
mod launch;
mod monitoring;
mod node_alone;
mod plugins;
mod replicas;
mod restarts;
mod silence;
mod step_faults;
mod step_tools;
mod steps;
mod stopping;
mod swaps;
mod terminal;
mod trials;
mod users;
