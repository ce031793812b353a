//! Reads a thread's sandbox from its rollout. The only other way to learn it is to load the
//! thread, which starts its queue, its goal and its MCP servers.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use serde::Deserialize;

/// How far back to look, in steps. The settings are written at the start of every turn.
const TAIL_BYTES: [u64; 4] = [32 << 10, 512 << 10, 8 << 20, 64 << 20];

/// `None` if the rollout does not say.
pub fn is_sandboxed(path: &Path) -> Option<bool> {
    let mut file = File::open(path).ok()?;
    let length = file.metadata().ok()?.len();
    for window in TAIL_BYTES {
        let mut tail = Vec::new();
        file.seek(SeekFrom::Start(length.saturating_sub(window))).ok()?;
        (&file).take(window).read_to_end(&mut tail).ok()?;
        let found = last_setting(&tail);
        if found.is_some() || window >= length {
            return found.flatten();
        }
    }
    None
}

#[derive(Deserialize)]
struct Line {
    #[serde(rename = "type")]
    kind: String,
    payload: Payload,
}

#[derive(Deserialize)]
struct Payload {
    #[serde(rename = "type")]
    kind: Option<String>,
    permission_profile: Option<Profile>,
    thread_settings: Option<Box<Payload>>,
}

#[derive(Deserialize)]
struct Profile {
    #[serde(rename = "type")]
    kind: String,
    file_system: Option<Box<Profile>>,
}

/// What the last line of settings says. An older one never stands in for one that we cannot read.
pub fn last_setting(lines: &[u8]) -> Option<Option<bool>> {
    let settings = lines.rsplit(|byte| *byte == b'\n').find_map(|line| {
        let Line { kind, payload } = serde_json::from_slice(line).ok()?;
        match (kind.as_str(), payload.kind.as_deref()) {
            ("turn_context", _) => Some(payload.permission_profile),
            ("event_msg", Some("thread_settings_applied")) => {
                Some(payload.thread_settings.and_then(|it| it.permission_profile))
            }
            _ => None,
        }
    })?;
    Some(settings.map(|profile| {
        profile.kind == "managed" && profile.file_system.is_some_and(|it| it.kind == "restricted")
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SANDBOXED: &str = r#"{"type":"turn_context","payload":{"permission_profile":{"type":"managed","file_system":{"type":"restricted"}}}}"#;
    const OPENED: &str = r#"{"type":"event_msg","payload":{"type":"thread_settings_applied","thread_settings":{"permission_profile":{"type":"disabled"}}}}"#;

    fn verdict(lines: &[&str]) -> Option<bool> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, lines.join("\n")).unwrap();
        is_sandboxed(file.path())
    }

    #[test]
    fn the_last_setting_counts() {
        assert_eq!(verdict(&[OPENED, SANDBOXED]), Some(true));
        assert_eq!(verdict(&[SANDBOXED, OPENED]), Some(false));
        assert_eq!(verdict(&[SANDBOXED, r#"{"type":"turn_context","payload":{}}"#]), None);
    }

    #[test]
    fn output_that_imitates_a_setting_is_passed_over_however_long() {
        let output = SANDBOXED.repeat(9000);
        let line = serde_json::json!({"type": "response_item", "payload": {"output": output}});
        assert_eq!(verdict(&[OPENED, &line.to_string()]), Some(false));
    }
}
