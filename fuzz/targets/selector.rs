//! No session selector makes the CLI panic.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = codex_wake::Selector::parse(text);
});
