//! A duration that is read is above zero, and can be spelled and read back.

use codex_wake::duration::{parse, spell};

pub fn check(text: &str) {
    if let Ok(duration) = parse(text) {
        assert!(!duration.is_zero());
        assert_eq!(parse(&spell(duration)), Ok(duration));
    }
}
