//! Any bytes as a serialised executable, both as they are and under a valid checksum. What loads is also run.

#![no_main]

use std::cell::Cell;

use libfuzzer_sys::fuzz_target;
use xlarun_core::{HostArray, Standalone};
use xlarun_fuzz::{CPU, programs, seed};
use xlarun_hlo::import::import;
use xxhash_rust::xxh3::xxh3_128;

const MAGIC_AND_VERSION: &[u8] = b"xlarunex\x01\0\0\0";
const MAX_BYTES_TO_RUN: usize = 1 << 16;
const MAX_TURNS: usize = 8;

fn payloads() -> impl Iterator<Item = Vec<u8>> {
    let compiled =
        programs().map(|program| Standalone::compile(&program, "cpu", &**CPU).unwrap().serialize());
    let sample = include_bytes!("../../tests/platforms/sample_version_1.xlarun").to_vec();
    compiled.chain([sample]).map(|bytes| bytes[MAGIC_AND_VERSION.len() + size_of::<u128>()..].into())
}

fuzz_target!(init: seed("executable", payloads()), |payload: &[u8]| {
    _ = Standalone::deserialize(payload, |_| Ok(&*CPU));
    let sealed = [MAGIC_AND_VERSION, &xxh3_128(payload).to_le_bytes(), payload].concat();
    let Ok(executable) = Standalone::deserialize(&sealed, |_| Ok(&*CPU)) else { return };
    let stats = executable.memory_stats();
    if [stats.arguments, stats.outputs, stats.temporaries].iter().all(|&bytes| bytes <= MAX_BYTES_TO_RUN) {
        let computation = import(executable.hlo()).unwrap();
        let types = computation.types(computation.parameters());
        let turns = Cell::new(0);
        let is_cancelled = || turns.replace(turns.get() + 1) >= MAX_TURNS;
        _ = executable.run(types.iter().map(|ty| HostArray::zeros(ty).unwrap()).collect(), &is_cancelled);
    }
    executable.serialize();
});
