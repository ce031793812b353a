//! No session selector makes the CLI panic.

pub fn check(text: &str) {
    let _ = codex_wake::Selector::parse(text);
}
