//! What a step's helpers and its client say to each other.

use crate::WindowSize;
use bytes::Bytes;
use muster_model::Exit;
use serde::{Deserialize, Serialize};

/// A helper's first frame on each connection.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub secret: u128,
    /// Its place among the step's nodes, counted on through the parts.
    pub helper: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stream {
    Output,
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromHelper {
    /// The tasks have been started.
    Started,
    Printed {
        rank: u32,
        stream: Stream,
        bytes: Bytes,
    },
    /// This many bytes of input have reached every task that takes it.
    InputTaken(usize),
    /// `fatal` says that the others cannot go on without it.
    Ended {
        rank: u32,
        exit: Exit,
        fatal: bool,
    },
    /// For the user to read.
    Notice(String),
    /// The same, of something that is no error.
    Remark(String),
    /// Every helper's nth is answered with `Gathered`.
    Contribution(Bytes),
    Abort {
        status: i32,
        message: String,
    },
    /// The last.
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToHelper {
    Input(Bytes),
    InputEnd,
    Signal(i32),
    /// TERM, and later KILL.
    Terminate,
    Resize(WindowSize),
    Gathered(Vec<Bytes>),
    /// The answer to `Done`: all has been written out.
    Goodbye,
}
