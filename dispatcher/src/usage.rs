//! When a thread's usage limit resets. Codex writes the model server's figures into the rollout with
//! every answer, a refusal included. Its error names the time only in words, to the minute.

mod watch;

use std::path::Path;

use serde::Deserialize;

pub use self::watch::Watch;
use crate::rollout::{backwards, payload, search_tail, starts_turn};

#[derive(Deserialize)]
struct TokenCount {
    rate_limits: Option<Windows>,
}

#[derive(Deserialize)]
struct Windows {
    primary: Option<Window>,
    secondary: Option<Window>,
}

#[derive(Deserialize)]
struct Window {
    used_percent: f64,
    resets_at: Option<i64>,
}

/// In Unix seconds: when the last of the used-up windows resets or, with none, the fullest.
pub fn resets_at(rollout: &Path) -> Option<i64> {
    search_tail(rollout, last_report)?
}

/// An older report never stands in for a later one without figures.
pub fn last_report(lines: &[u8]) -> Option<Option<i64>> {
    let counts = backwards(lines).filter(|(kind, _)| kind == "token_count");
    let windows = counts.filter_map(|(_, line)| payload::<TokenCount>(line)?.rate_limits).next()?;
    let resets = [windows.primary, windows.secondary].into_iter().flatten();
    let by_use = resets.filter_map(|it| Some((it.used_percent.min(100.0) as u8, it.resets_at?)));
    Some(by_use.max().map(|(_, at)| at))
}

/// The thread's last turn, if that failed at the limit.
fn limited_turn(rollout: &Path) -> Option<String> {
    search_tail(rollout, last_limited_turn)?
}

pub fn last_limited_turn(lines: &[u8]) -> Option<Option<String>> {
    #[derive(Deserialize)]
    struct End {
        turn_id: String,
        error: Failure,
    }
    #[derive(Deserialize)]
    struct Failure {
        codex_error_info: String,
    }
    let (_, line) = backwards(lines).find(|(kind, _)| starts_turn(kind).is_some())?;
    let end = payload::<End>(line).filter(|it| it.error.codex_error_info == "usage_limit_exceeded");
    Some(end.map(|it| it.turn_id))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn resets(primary: f64, secondary: f64) -> Option<i64> {
        let limits = json!({"primary": {"used_percent": primary, "resets_at": 10},
            "secondary": {"used_percent": secondary, "resets_at": 20}});
        let line =
            json!({"type": "event_msg", "payload": {"type": "token_count", "rate_limits": limits}});
        last_report(line.to_string().as_bytes())?
    }

    #[test]
    fn a_thread_can_go_on_once_every_used_up_window_has_reset() {
        let all =
            [resets(100.0, 40.0), resets(3.0, 100.0), resets(104.0, 100.0), resets(90.0, 40.0)];
        assert_eq!(all, [10, 20, 20, 10].map(Some));
    }
}
