//! A duration that is read is above zero, and can be spelled and read back.
#![no_main]

use codex_wake::duration::{parse, spell};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(duration) = parse(text) {
        assert!(!duration.is_zero());
        assert_eq!(parse(&spell(duration)), Ok(duration));
    }
});
