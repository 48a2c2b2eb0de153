//! Any bytes as the contents of a file in the disk cache, past its checksum. The program is loaded, but not run.

#![no_main]

use libfuzzer_sys::fuzz_target;
use xlarun_core::{Interface, Linkage, Status, Stored};
use xlarun_fuzz::{CPU, programs, seed};

fn entries() -> impl Iterator<Item = Vec<u8>> {
    let compiled = programs().map(|program| {
        let interface = Interface { frozen: vec![false; program.parameters().len()], aliases: Vec::new() };
        let executable = CPU.compile(&program, &interface, &[], &mut |_, _| {}).unwrap().save().unwrap();
        let linkage = Linkage { results: program.types(program.results()), ..Linkage::default() }.into();
        Stored::Compiled { linkage, executable: &executable, borrowed: Vec::new() }.encode().unwrap()
    });
    let refusals = vec![(0, "node".into(), "Unique".into(), Status::unimplemented("reason"))];
    let others =
        [Stored::NeedsValues(vec![1]), Stored::Split { placements: Vec::new(), refusals, by_value: vec![0] }];
    compiled.chain(others.map(|stored| stored.encode().unwrap()))
}

fuzz_target!(init: seed("cache_entry", entries()), |bytes: &[u8]| {
    if let Some(Stored::Compiled { executable, .. }) = Stored::decode(bytes) {
        // SAFETY: it is never prepared or run.
        if let Ok(loaded) = unsafe { CPU.load(executable) } {
            loaded.memory();
            loaded.save().unwrap();
        }
    }
});
