//! Any capture of a pane gets a verdict.

use dispatcher::pane::screen::Screen;

pub fn check(capture: &[u8]) {
    let screen = Screen::parse(capture);
    screen.is_ready_to_submit("text");
    screen.transcript_shows("text");
    assert!(!screen.verdict().is_safe() || screen.composer_rows().is_some());
}
