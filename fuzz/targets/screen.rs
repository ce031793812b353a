//! Any capture of a pane gets a verdict.
#![no_main]

use dispatcher::pane::screen::Screen;

libfuzzer_sys::fuzz_target!(|capture: &[u8]| {
    let screen = Screen::parse(capture);
    screen.is_ready_to_submit("text");
    screen.transcript_shows("text");
    assert!(!screen.verdict().is_safe() || screen.composer_rows().is_some());
});
