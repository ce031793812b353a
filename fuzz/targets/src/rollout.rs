//! Only the last setting of a rollout counts, and no output of a command passes for one.

use dispatcher::rollout::{last_settings, last_turn_event};
use dispatcher::{turns, usage};

const OPENED: &[u8] =
    br#"{"type":"turn_context","payload":{"permission_profile":{"type":"disabled"}}}"#;

pub fn check(bytes: &[u8]) {
    last_settings(bytes);
    last_turn_event(bytes);
    usage::last_report(bytes);
    usage::last_limited_turn(bytes);
    turns::shows(bytes, "is over:");
    let output = String::from_utf8_lossy(bytes);
    let item = serde_json::json!({"type": "response_item", "payload": {"output": output}});
    let rollout = [bytes, OPENED, item.to_string().as_bytes()].join(&b'\n');
    assert!(!last_settings(&rollout).unwrap().permissions.unwrap().is_sandboxed());
}
