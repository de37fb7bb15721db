#![no_main]

use muster_parsers::FILES;

libfuzzer_sys::fuzz_target!(
    init: FILES.sow(concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/files").as_ref()),
    |input: &[u8]| FILES.read(input)
);
