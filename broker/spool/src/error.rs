use std::io;
use std::path::PathBuf;

use nix::errno::Errno;

use crate::text::shown;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {source}{}", shown(path), remedy(source))]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    /// The file itself is at fault, so trying again will not help.
    #[error("{} is unusable: {reason}", shown(path))]
    Malformed { path: PathBuf, reason: String },
    #[error(
        "{} has schema_version {schema_version}, and is left to the version that wrote it",
        shown(path)
    )]
    OtherVersion { path: PathBuf, schema_version: u64 },
    #[error("{0}")]
    Setting(String),
}

impl Error {
    /// For `map_err`: names the action and the path that an OS error belongs to.
    pub fn io<E: Into<io::Error>>(
        action: &'static str,
        path: impl Into<PathBuf>,
    ) -> impl FnOnce(E) -> Self {
        move |source| Self::Io { action, path: path.into(), source: source.into() }
    }

    pub fn errno(&self) -> Option<Errno> {
        match self {
            Self::Io { source, .. } => source.raw_os_error().map(Errno::from_raw),
            _ => None,
        }
    }

    /// How a sandbox refuses a write.
    pub fn is_denied(&self) -> bool {
        matches!(self.errno(), Some(Errno::EROFS | Errno::EACCES | Errno::EPERM))
    }
}

fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "; free some space, for instance with `codex-wake cleanup --delete`"
        }
        _ => "",
    }
}

/// Turns "no such file" into `None`.
pub(crate) fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.errno() == Some(Errno::ENOENT) => Ok(None),
        other => other.map(Some),
    }
}
