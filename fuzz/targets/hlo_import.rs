//! Any bytes as an `HloModuleProto`. What is imported must be sound, and survive the passes and export.

#![no_main]

use libfuzzer_sys::fuzz_target;
use xlarun_fuzz::{programs, seed};
use xlarun_hlo::export::export;
use xlarun_hlo::import::import;
use xlarun_hlo::passes::rewrite;
use xlarun_hlo::verify;
use xlarun_proto::Message;
use xlarun_proto::xla::HloModuleProto;

fuzz_target!(
    init: seed("hlo_import", programs().map(|program| export(&program, "seed").unwrap().encode_to_vec())),
    |bytes: &[u8]| {
        let Ok(Ok(computation)) = HloModuleProto::decode(bytes).map(|module| import(&module)) else { return };
        // XLA allows any op in a combiner. It is for a platform to refuse one.
        match verify(&computation) {
            Err(problem) if problem.0.ends_with("has a region that is not elementwise") => return,
            outcome => outcome.unwrap(),
        }
        let simplified = rewrite(&computation, &mut |_, _, _| None).unwrap();
        assert_eq!(verify(&simplified), Ok(()));
        assert_eq!(simplified.types(simplified.results()), computation.types(computation.results()));
    }
);
