//! Nothing that a gateway sends makes the dispatcher panic, or reaches a terminal as it is.

use dispatcher::openclaw::protocol::{Challenge, Frame, Hello, Tools};
use spool::text::is_hostile;

pub fn check(text: &str) {
    let Some(frame) = Frame::parse(text) else { return };
    let _ = (frame.payload::<Challenge>(), frame.payload::<Hello>());
    let _ = frame.payload::<Tools>().map(|it| it.has("tool"));
    let error = frame.news().and_then(|it| it.ending()?.error);
    for words in error.into_iter().chain(frame.error.map(|it| it.explain("connect"))) {
        assert!(!words.contains(is_hostile));
    }
}
