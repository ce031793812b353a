//! Limits on what we read from a repository. `docs/formats.md` lists them for users.

use std::time::Duration;

/// A record, a request or any other file of ours.
pub const FILE_BYTES: usize = 1 << 20;
/// A prompt. Escaped for JSON it can grow sixfold, and must still fit a file.
pub const PROMPT_BYTES: usize = 64 << 10;
/// The kernel's own limit on a path.
pub const PATH_BYTES: usize = 4095;
/// An idempotency key.
pub const KEY_BYTES: usize = 256;
/// Text from a worker or from Codex, where it is stored or shown.
pub const NOTE_CHARS: usize = 400;
/// Events in one record. Beyond this our oldest ones give way.
pub const EVENTS: usize = 200;
/// Active wakes of one root that came through drop folders.
pub const SANDBOX_WAKES: usize = 1000;
/// Drop folders of one root that the broker watches at a time.
pub const DROP_FOLDERS: usize = 256;
/// Conditions in one `any` or `all`.
pub const PARTS: usize = 16;
/// A regular expression.
pub const PATTERN_BYTES: usize = 1024;
/// A line of a log. A longer one is matched in pieces.
pub const LINE_BYTES: usize = 256 << 10;
/// From the arming of a schedule to its end.
pub const SCHEDULE_SPAN: Duration = Duration::from_secs(3653 * 86_400);
/// Sources of one root.
pub const SOURCES: usize = 256;
/// The name of a unit, a repository or a branch.
pub const NAME_BYTES: usize = 255;
/// Deliveries of one wake that its author may allow.
pub const ATTEMPTS: u32 = 100;
