//! What a job's runner leaves for the daemon. It locks an empty file for as long as it lives, and
//! replaces that with the result. An empty file that is not locked means that the job is lost.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::WakeId;

/// In a drop folder, since a sandbox can write there.
pub const FOLDER: &str = "jobs";
pub const TAIL_CHARS: usize = 1200;
pub const TAIL_LINES: usize = 20;

/// Which ends of a job are worth a turn. A lost job always is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum On {
    Failure,
    Success,
    Exit,
}

/// Any sandboxed command could have written it, so it is only ever data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobResult {
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub duration_ms: u64,
    pub tail: String,
}

impl JobResult {
    pub fn bounded(self) -> Self {
        Self { tail: tail_of(&self.tail).to_owned(), ..self }
    }

    pub fn is_wanted(&self, on: On) -> bool {
        on == On::Exit || (on == On::Success) == (self.exit_code == Some(0))
    }
}

/// Never with the tail, so that it can go into a log.
impl fmt::Display for JobResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.signal, self.exit_code) {
            (Some(signal), _) => write!(f, "was ended by signal {signal}")?,
            (None, code) => write!(f, "exited with code {}", code.unwrap_or(-1))?,
        }
        write!(f, " after {}.{} s", self.duration_ms / 1000, self.duration_ms % 1000 / 100)
    }
}

pub fn tail_of(output: &str) -> &str {
    let output = output.trim_end();
    let by_chars = output.char_indices().nth_back(TAIL_CHARS - 1).map_or(0, |it| it.0);
    let by_lines = output.rmatch_indices('\n').nth(TAIL_LINES - 1).map_or(0, |it| it.0 + 1);
    &output[by_chars.max(by_lines)..]
}

/// Begins the runner's last line. Once a tool's output has shown it, the agent knows the result.
pub fn receipt(id: &WakeId) -> String {
    format!("{id} is over:")
}
