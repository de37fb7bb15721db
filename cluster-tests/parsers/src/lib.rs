//! Every parser behind one signature, with what must hold of its result. `../fuzz` feeds them.
//!
//! They are in four groups, since each group is a fuzz target. An input's first byte picks the parser.

mod commands;
mod controller;
mod files;
mod values;
mod wire;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

pub struct Parser {
    pub name: &'static str,
    /// Says whether it took the input. A panic is a finding.
    pub read: fn(&[u8]) -> bool,
    /// Inputs that it must take.
    pub seeds: Vec<Vec<u8>>,
    /// Parts of inputs.
    pub hints: Vec<Vec<u8>>,
}

impl Parser {
    fn new(name: &'static str, read: fn(&[u8]) -> bool, seeds: &[impl AsRef<[u8]>]) -> Self {
        Self { name, read, seeds: seeds.iter().map(|seed| seed.as_ref().into()).collect(), hints: Vec::new() }
    }
}

pub struct Group(LazyLock<Vec<Parser>>);

pub static VALUES: Group = Group(LazyLock::new(values::parsers));
pub static COMMANDS: Group = Group(LazyLock::new(commands::parsers));
pub static FILES: Group = Group(LazyLock::new(files::parsers));
pub static WIRE: Group = Group(LazyLock::new(wire::parsers));

impl Group {
    pub fn parsers(&self) -> &[Parser] {
        &self.0
    }

    pub fn read(&self, input: &[u8]) {
        if let Some((&pick, rest)) = input.split_first() {
            (self.0[usize::from(pick) % self.0.len()].read)(rest);
        }
    }

    /// Writes the first inputs of a corpus.
    pub fn sow(&self, corpus: &Path) {
        fs::create_dir_all(corpus).unwrap();
        for (pick, parser) in (0..).zip(self.parsers()) {
            for (number, seed) in parser.seeds.iter().chain(&parser.hints).enumerate() {
                fs::write(corpus.join(format!("seed-{pick}-{number}")), [&[pick], &seed[..]].concat())
                    .unwrap();
            }
        }
    }
}

/// Names the folder for the files that are parsed. It is the caller's to make and to remove.
pub const SCRATCH_VARIABLE: &str = "MUSTER_FUZZ_SCRATCH";

static SCRATCH: LazyLock<PathBuf> =
    LazyLock::new(|| env::var_os(SCRATCH_VARIABLE).expect("MUSTER_FUZZ_SCRATCH names a folder").into());

fn file(name: &str, content: &[u8]) -> PathBuf {
    let path = SCRATCH.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path
}

fn text(bytes: &[u8], read: impl FnOnce(&str) -> bool) -> bool {
    std::str::from_utf8(bytes).is_ok_and(read)
}
