//! Any bytes as compile options. What a plugin is then given must pass the same checks, and mean the same.

#![no_main]

use libfuzzer_sys::fuzz_target;
use xlarun_fuzz::seed;
use xlarun_pjrt::complete_options;

fuzz_target!(init: seed("options", [complete_options(&[]).unwrap().0]), |options: &[u8]| {
    let Ok((completed, is_portable)) = complete_options(options) else { return };
    assert!(completed.starts_with(options));
    assert_eq!(complete_options(&completed).map(|again| again.1), Ok(is_portable));
});
