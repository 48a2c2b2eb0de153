//! Any text as the tensor IR. What parses must be written so that it parses to the same again.

#![no_main]

use libfuzzer_sys::fuzz_target;
use xlarun_fuzz::{programs, seed};
use xlarun_hlo::{Computation, verify};

fuzz_target!(
    init: seed("ir_text", programs().map(|program| format!("{program:#}").into_bytes())),
    |text: &str| {
        let Ok(computation) = text.parse::<Computation>() else { return };
        _ = verify(&computation);
        assert_eq!(format!("{computation:#}").parse(), Ok(computation));
    }
);
