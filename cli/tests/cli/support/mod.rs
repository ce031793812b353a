mod bus;
mod daemon;
mod operator;
mod process;
mod transcript;
mod world;

use std::thread::sleep;
use std::time::{Duration, Instant};

pub use daemon::Daemon;
pub use process::Process;
pub use world::{THREAD, World};

/// Only a failing test waits this long.
const DEADLINE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < DEADLINE, "gave up waiting until {what}");
        sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
