#![no_main]

use muster_parsers::WIRE;

libfuzzer_sys::fuzz_target!(
    init: WIRE.sow(concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/wire").as_ref()),
    |input: &[u8]| WIRE.read(input)
);
