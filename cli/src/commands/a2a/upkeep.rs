use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use mailbox::Access;
use mailbox::upkeep::pruning::Pruning;
use mailbox::upkeep::recovery::{self, Reviewed};
use mailbox::upkeep::{Progress, python};
use serde_json::json;

use super::Bus;
use crate::error::Result;
use crate::mail::{buses, success};
use crate::output::Output;

const BETWEEN_UPDATES: Duration = Duration::from_millis(200);

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Take over a bus that the Python tool wrote, after a copy of it
    Migrate,
    /// Preview or delete the bodies of mail that has been over for 30 days
    Retention(Pages),
    /// The same for its subjects too, and after 90 days for all but a mark on its key
    Compact(Pages),
    /// Give the room that pruning has freed back to the file system
    ReclaimSpace {
        #[arg(long, required = true)]
        apply: bool,
    },
    /// Copy a paused bus to a new folder
    Backup(Snapshot),
    /// Check a snapshot, and change nothing
    VerifyBackup(Snapshot),
    /// Rewrite the store from a snapshot that has the same mail
    RestoreBackup {
        #[command(flatten)]
        snapshot: Snapshot,
        #[arg(long, required = true)]
        apply: bool,
    },
    /// Put a snapshot in the place of a damaged store, under new capabilities and a hold
    RecoverBackup {
        #[command(flatten)]
        snapshot: Snapshot,
        #[command(flatten)]
        hash: Hash,
        #[arg(long, required = true)]
        apply: bool,
        /// Accept that all since the snapshot is missing from the recovered bus
        #[arg(long, required = true)]
        accept_unbacked_state_hold: bool,
    },
    /// Finish a recovery that was cut short
    ReconcileRecovery {
        #[command(flatten)]
        hash: Hash,
        #[arg(long, required = true)]
        apply: bool,
    },
    /// Print the last recovery, and the actors that need a new capability
    RecoveryStatus,
    /// Record that what is missing stays unknown, and that the old mail is only evidence
    DisposeRecovery {
        #[command(flatten)]
        epoch: Epoch,
        #[arg(long, required = true)]
        accept_missing_state_unknown: bool,
        #[arg(long, value_name = "KEY")]
        idempotency_key: String,
        #[arg(long, value_name = "TEXT")]
        reason: String,
    },
    /// Lift the hold; then enroll the roots, rotate the actors and resume
    ReleaseRecovery {
        #[command(flatten)]
        epoch: Epoch,
        /// The receipt_id of `dispose-recovery`
        #[arg(long, value_name = "ID")]
        disposition_receipt: String,
    },
}

#[derive(clap::Args)]
pub struct Pages {
    #[arg(long, default_value = "0", allow_negative_numbers = true)]
    cursor: i64,
    #[arg(long, default_value = "100", allow_negative_numbers = true)]
    limit: i64,
    /// Do what the preview with this fingerprint showed
    #[arg(long, value_name = "HEX")]
    apply_fingerprint: Option<String>,
    /// Do it for every page, with no preview
    #[arg(long, conflicts_with_all = ["cursor", "limit", "apply_fingerprint"])]
    apply_all: bool,
}

#[derive(clap::Args)]
pub struct Snapshot {
    /// In a folder that only you can enter
    #[arg(long, value_name = "DIR")]
    snapshot: PathBuf,
}

#[derive(clap::Args)]
pub struct Hash {
    /// As `backup` printed it
    #[arg(long, value_name = "HEX")]
    expected_database_sha256: String,
}

#[derive(clap::Args)]
pub struct Epoch {
    #[arg(long, value_name = "ID")]
    recovery_epoch: String,
    #[command(flatten)]
    hash: Hash,
}

impl Epoch {
    fn reviewed(&self) -> Reviewed<'_> {
        Reviewed { epoch: &self.recovery_epoch, sha256: &self.hash.expected_database_sha256 }
    }
}

impl Pages {
    fn run(&self, bus: &Bus, pruning: Pruning, progress: Progress) -> Result<Output> {
        let operator = bus.operator()?;
        let result = match self.apply_all {
            true => json!(operator.prune_all(pruning, progress)?),
            false => json!(operator.prune(
                pruning,
                self.cursor,
                self.limit,
                self.apply_fingerprint.as_deref()
            )?),
        };
        success(
            json!({if pruning == Pruning::Retention { "retention" } else { "compact" }: result}),
        )
    }
}

impl Command {
    /// On a terminal, one line says how far it has come.
    pub(super) fn run(self, bus: &Bus) -> Result<Output> {
        let (is_watched, shown_at) = (io::stderr().is_terminal(), Cell::new(None::<Instant>));
        let show = |text: &str| drop(write!(io::stderr(), "\r\x1b[K{text}"));
        let result = self.execute(bus, &|what, done, total| {
            if is_watched && shown_at.get().is_none_or(|at| at.elapsed() > BETWEEN_UPDATES) {
                shown_at.set(Some(Instant::now()));
                show(&format!("{what}: {}%", done * 100 / total.max(1)));
            }
        });
        shown_at.get().into_iter().for_each(|_| show(""));
        result
    }

    fn execute(self, bus: &Bus, progress: Progress) -> Result<Output> {
        let folder = |it: &Snapshot| buses::absolute(&it.snapshot);
        match self {
            Self::Migrate => migrate(bus, progress),
            Self::Retention(pages) => pages.run(bus, Pruning::Retention, progress),
            Self::Compact(pages) => pages.run(bus, Pruning::Compact, progress),
            Self::ReclaimSpace { .. } => {
                success(json!({"maintenance": bus.operator()?.reclaim_space(progress)?}))
            }
            Self::Backup(it) => {
                success(json!({"backup": bus.operator()?.backup(&folder(&it)?, progress)?}))
            }
            Self::VerifyBackup(it) => success(
                json!({"backup": bus.operator_with(Access::Read)?.verify_backup(&folder(&it)?, progress)?}),
            ),
            Self::RestoreBackup { snapshot, .. } => success(
                json!({"backup": bus.operator_with(Access::Alone)?.restore(&folder(&snapshot)?, progress)?}),
            ),
            Self::RecoverBackup { snapshot, hash, .. } => {
                let (snapshot, hash) = (folder(&snapshot)?, hash.expected_database_sha256);
                success(
                    json!({"recovery": recovery::recover(&bus.root()?, &bus.capability()?, &snapshot, &hash, progress)?}),
                )
            }
            Self::ReconcileRecovery { hash, .. } => {
                let recovered = recovery::reconcile(
                    &bus.root()?,
                    &bus.capability()?,
                    &hash.expected_database_sha256,
                    progress,
                )?;
                success(json!({"recovery": recovered}))
            }
            Self::RecoveryStatus => {
                success(json!({"recovery": bus.operator_with(Access::Read)?.recovery_status()?}))
            }
            Self::DisposeRecovery { epoch, idempotency_key, reason, .. } => success(
                bus.operator()?.dispose_recovery(&epoch.reviewed(), &idempotency_key, &reason)?,
            ),
            Self::ReleaseRecovery { epoch, disposition_receipt } => {
                success(bus.operator()?.release_recovery(&epoch.reviewed(), &disposition_receipt)?)
            }
        }
    }
}

/// The roots that the Python tool notified get their notices from the daemon.
fn migrate(bus: &Bus, progress: Progress) -> Result<Output> {
    let root = bus.root()?;
    let migrated =
        python::migrate(&root, bus.choice.bus_id.as_deref(), &bus.capability()?, progress)?;
    let summary = bus.operator()?.store().summary()?;
    buses::remember(&root, &bus.context.places)?;
    let present = summary.notify_roots.iter().filter(|it| it.is_dir());
    let notes: Vec<_> =
        present.map(|it| buses::grant_notices(bus.context, &root, it)).collect::<Result<_>>()?;
    let (receipt, snapshot) = migrated.map(|it| (it.receipt_id.to_string(), it.snapshot)).unzip();
    let receipt = receipt.unwrap_or("already_current".into());
    Ok(success(json!({"bus_id": summary.bus_id, "receipt_id": receipt, "snapshot": snapshot}))?
        .noting(notes.into_iter().flatten()))
}
