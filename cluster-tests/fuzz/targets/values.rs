#![no_main]

use muster_parsers::VALUES;

libfuzzer_sys::fuzz_target!(
    init: VALUES.sow(concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/values").as_ref()),
    |input: &[u8]| VALUES.read(input)
);
