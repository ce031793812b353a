//! Waiting for a condition.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Only a failing test waits this long, so it can be generous to a loaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(45);

/// Calls `probe` until it has an answer.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = probe() {
            return answer;
        }
        let waited = started.elapsed();
        assert!(waited < PATIENCE, "timed out waiting for {what}");
        sleep((waited / 8).clamp(Duration::from_millis(5), Duration::from_millis(100)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
