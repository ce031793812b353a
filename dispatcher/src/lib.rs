//! Workers that deliver a wake to its agent. Each runs in its own confined process and sends only
//! the fixed text of a [`spool::prompt::Prompt`]. Those that observe threads are here too, and the
//! CLI looks at threads and panes with the same code.
#![forbid(unsafe_code)]

pub mod codex;
pub mod headless;
pub mod openclaw;
pub mod owner;
pub mod pane;
pub mod rollout;
pub mod turns;
pub mod usage;

use ipc::BrokerLink;
use ipc::codex::{CodexReport, CodexTask};

pub type Link = BrokerLink<CodexTask, CodexReport>;
pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// For a WebSocket that does not block.
fn unless_blocked<T>(result: tungstenite::Result<T>) -> tungstenite::Result<Option<T>> {
    match result {
        Err(tungstenite::Error::Io(error)) if error.kind() == std::io::ErrorKind::WouldBlock => {
            Ok(None)
        }
        result => result.map(Some),
    }
}
