#![no_main]

use muster_parsers::COMMANDS;

libfuzzer_sys::fuzz_target!(
    init: COMMANDS.sow(concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/commands").as_ref()),
    |input: &[u8]| COMMANDS.read(input)
);
