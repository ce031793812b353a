use std::fmt::Display;

use serde::Serialize;
use spool::ReceiptId;

pub type Result<T, E = Fault> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidArgument,
    NotFound,
    StoreUnavailable,
    OperationUnavailable,
    OwnershipMismatch,
    FilesystemUnsupported,
    UnsupportedSchema,
    UnsupportedMailboxSchema,
    BusIdentityMismatch,
    BusBusy,
    AlreadyConfigured,
    AlreadyAuthorized,
    IdentityUnavailable,
    AuthorizationDenied,
    CrossRootDenied,
    SelfSendDenied,
    BodyLimit,
    BodyUnavailable,
    LineageLimit,
    Capacity,
    RateLimit,
    IdempotencyConflict,
    IdempotencyHorizon,
    MessageCompacted,
    ReceiptConflict,
    TerminalConflict,
    ClaimRequired,
    ClaimFenced,
    NotProcessable,
    TooLate,
    EffectUncertain,
    ObservationTimeout,
    BindingInvalid,
    ProjectionDenied,
    ProjectionConflict,
    ReceiptAuthorityUnavailable,
    RetentionPreviewStale,
    MaintenanceRequiresPause,
    MaintenanceIncomplete,
    PauseRequired,
    BackupIncomplete,
    BackupInvalid,
    RestoreRefused,
    RestoreIncomplete,
    RecoveryRefused,
    RecoveryHold,
    RecoveryIncomplete,
    RecoveryLegacyHeld,
    NoRecoveryInProgress,
    #[serde(rename = "READER_CAPABILITY_UNAVAILABLE")]
    NoMonitor,
    #[serde(rename = "IDEMPOTENCY_CONFLICT")]
    WakeConflict,
    #[serde(rename = "REGISTRATION_RETIRED")]
    WakeRetired,
}

/// Its words never hold a body or a secret.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub code: Code,
    pub message: String,
    /// Of what was committed all the same: a part of the work, or the audit of a refusal.
    pub receipt: Option<ReceiptId>,
}

impl Code {
    pub fn with(self, message: impl Display) -> Fault {
        Fault { code: self, message: message.to_string(), receipt: None }
    }
}

impl Fault {
    pub fn after(self, receipt: &ReceiptId) -> Self {
        Self { receipt: Some(receipt.clone()), ..self }
    }
}

/// Returns unless the condition holds.
macro_rules! require {
    ($condition:expr, $code:ident, $($words:tt)*) => {
        if !$condition {
            return Err($crate::Code::$code.with(format_args!($($words)*)));
        }
    };
}
pub(crate) use require;

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{DatabaseBusy, DatabaseCorrupt, DiskFull, NotADatabase};
        let remedy = match error.sqlite_error_code() {
            Some(DiskFull) => "free some space and run this again",
            Some(DatabaseBusy) => "find the process that has it with `fuser`",
            Some(DatabaseCorrupt | NotADatabase) => "see `codex-wake a2a recover-backup --help`",
            _ => "see `codex-wake doctor`",
        };
        Code::StoreUnavailable.with(format_args!("the store cannot be used ({error}); {remedy}"))
    }
}

impl From<spool::Error> for Fault {
    fn from(error: spool::Error) -> Self {
        Code::StoreUnavailable.with(error)
    }
}
