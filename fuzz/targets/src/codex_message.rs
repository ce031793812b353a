//! Nothing that Codex sends makes the dispatcher panic.

use dispatcher::codex::protocol::{Incoming, News, Page, Queued, Resumed, Thread, Turn};
use serde_json::from_str;

pub fn check(text: &str) {
    match Incoming::parse(text) {
        Incoming::Reply(_, Ok(result)) => {
            let _ = (from_str::<Thread>(result.get()), from_str::<Resumed>(result.get()));
            for item in from_str::<Page<Queued>>(result.get()).into_iter().flat_map(|it| it.data) {
                item.prompt();
            }
            for turn in from_str::<Page<Turn>>(result.get()).into_iter().flat_map(|it| it.data) {
                let _ = (turn.is_starting(), turn.outcome());
            }
        }
        Incoming::Reply(_, Err(refusal)) => {
            let _ = (refusal.is_busy(), refusal.is_for_good(), refusal.is_other_owner());
        }
        Incoming::News(_, News::TurnEnded(turn)) => {
            turn.outcome();
        }
        Incoming::News(..) | Incoming::Question(_) | Incoming::Other => {}
    }
}
