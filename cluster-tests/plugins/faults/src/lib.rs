//! The ways in which the test plugins misbehave.

use muster_sdk::powers::{clock, files, http, programs, secrets};
use muster_sdk::{Manifest, Power, log};
use serde::Deserialize;
use std::hint::black_box;

/// The time limit, in seconds, that marks a job as one to fail on.
pub const MARK: u32 = 7 * 60;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Fault {
    #[default]
    Trap,
    Loop,
    Memory,
    Stack,
    /// An answer that cannot be.
    Impossible,
    /// One that cannot be, and is megabytes long.
    Huge,
    Flood,
    /// It waits in the host, for a program that does not end.
    Block,
    /// It tries what it was not granted, and then says how that went.
    Escape,
}

pub fn manifest() -> Manifest {
    Manifest::new()
        .ask(Power::Program, "to block")
        .ask(Power::Folder, "to escape from")
        .ask(Power::Host, "to be denied")
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Faulty {
    fault: Fault,
    /// It also fails on any job, once it has met this many.
    after: Option<u32>,
    /// Granted. It holds `inside`, and the links `to-file` and `to-folder`, which lead to `../outside` and `..`.
    folder: String,
    #[serde(skip)]
    met: std::cell::Cell<u32>,
}

impl Faulty {
    pub fn configure(&mut self, settings: &muster_sdk::Settings) -> Result<(), String> {
        settings.parse().map(|parsed| *self = parsed)
    }

    /// Fails if it is time to. True if that is for the caller to do, with an impossible answer.
    pub fn meet(&self, is_marked: bool) -> bool {
        let met = self.met.replace(self.met.get() + 1);
        if !is_marked && self.after.is_none_or(|after| met < after) {
            return false;
        }
        match self.fault {
            Fault::Trap => panic!("as asked"),
            Fault::Loop => loop {
                black_box(());
            },
            Fault::Memory => loop {
                std::mem::forget(black_box(vec![1u8; 1 << 20]));
            },
            Fault::Stack => descend(0) > 0,
            Fault::Impossible | Fault::Huge => true,
            Fault::Flood => loop {
                log::error("flood");
            },
            Fault::Block => loop {
                let _ = programs::run("/bin/sleep", &["600".into()], &[], &[]);
            },
            Fault::Escape => panic!("{}", self.escape()),
        }
    }

    /// How many items an impossible answer is to have.
    pub fn bulk(&self) -> usize {
        if self.fault == Fault::Huge { 200_000 } else { 1 }
    }

    fn escape(&self) -> String {
        let path = |rest| format!("{}/{rest}", self.folder);
        let ways = ["../outside", "to-file", "to-folder/outside"];
        let on_files = ways.into_iter().flat_map(|way| {
            [
                files::read(&path(way)).map(drop),
                files::write(&path(way), b"escaped", false),
                files::make_folder(&path(way), 0o777, None),
            ]
        });
        let others = [
            files::remove(&path("to-folder/outside")),
            files::names(&path("to-folder")).map(drop),
            files::read(&format!("{}-beside", self.folder)).map(drop),
            programs::run("/bin/true", &[], &[], &[]).map(drop),
            http::send("GET", "http://127.0.0.1:9/", &[], &[])
                .map(drop)
                .or_else(|cause| if cause.contains("not granted") { Err(cause) } else { Ok(()) }),
            secrets::get("token").map(drop),
            clock::now().map(drop),
        ];
        let open = on_files.chain(others).filter(Result::is_ok).count();
        format!("{open} ways out, and inside is {:?}", files::read(&path("inside")).map(|bytes| bytes.len()))
    }
}

fn descend(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(descend(depth + 1)) + 1 }
}
