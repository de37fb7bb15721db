//! Nodes that describe themselves, confinement, and topology.

mod confinement;
mod drift;
mod facts;
mod gpus;
mod logins;
mod machine;
mod topology;
