//! Putting a snapshot in the place of a damaged store, and bringing that back into service.
//!
//! What happened after the snapshot is unknown. So every capability is replaced, its messages are
//! kept as evidence only, and the bus is held until the operator has accepted that.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use spool::text::shown;
use spool::{Dir, Error, ReceiptId};

use super::Progress;
use super::snapshot::{Snapshot, copy_to_new_file, measure};
use crate::fault::require;
use crate::identity::{Capability, Pinned};
use crate::layout::{self, DATABASE, OPERATOR, RECOVERY_AUTHORITY, RECOVERY_MARKER, STORE_FILES};
use crate::operator::start_log;
use crate::store::{Tx, new_id, wall_clock};
use crate::{Code, Fault, Operator, Result};

const IMAGE: &str = "recovered.sqlite";
const FILE_BYTES: u64 = 16 << 10;

/// Among the settings of a bus that has been recovered.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Recovery {
    pub epoch: String,
    pub snapshot_sha256: String,
    pub hold: bool,
    pub legacy_through_sequence: i64,
    pub disposal: Option<Disposal>,
    pub release: Option<ReceiptId>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Disposal {
    pub receipt_id: ReceiptId,
    pub idempotency_key: String,
    pub reason: String,
}

impl Recovery {
    pub fn disposition(&self) -> Option<&'static str> {
        self.disposal.as_ref().map(|_| "retain-unknown")
    }
}

/// It outlives the store, so that an operator who has been replaced cannot recover again.
#[derive(Serialize, Deserialize)]
struct Authority {
    format_version: u32,
    bus_id: String,
    canonical_root: PathBuf,
    operator_digest: String,
    recovery_epoch: String,
}

/// The commit point: from when this is written, the recovery can only be finished.
#[derive(Serialize, Deserialize)]
struct Marker {
    format_version: u32,
    receipt_id: ReceiptId,
    recovery_epoch: String,
    bus_id: String,
    canonical_root: PathBuf,
    expected_sha256: String,
    authorization_digest: String,
    new_operator_digest: String,
    /// The length and the hash of each file of the old store.
    source: BTreeMap<String, (u64, String)>,
    stage: (u64, String),
}

#[derive(Serialize)]
pub struct Recovered {
    format_version: u32,
    receipt_id: ReceiptId,
    recovery_epoch: String,
    bus_id: String,
    canonical_root: PathBuf,
    snapshot_sha256: String,
    completed: bool,
    recovered: bool,
    recovery_hold: bool,
    gap_unknown: bool,
    quarantine: PathBuf,
    receipt_file: PathBuf,
    pub operator_capability_file: PathBuf,
}

#[derive(Serialize)]
pub struct Status {
    pub epoch: String,
    snapshot_sha256: String,
    hold: bool,
    gap_unknown: bool,
    disposition: Option<&'static str>,
    disposition_receipt: Option<ReceiptId>,
    legacy_through_sequence: i64,
    legacy_message_count: i64,
    revoked_actors: Vec<Pinned>,
    revoked_actors_truncated: bool,
}

#[derive(Serialize)]
pub struct Step {
    recovery: Status,
    pub receipt_id: ReceiptId,
    deduplicated: bool,
}

/// What the operator has reviewed.
pub struct Reviewed<'a> {
    pub epoch: &'a str,
    pub sha256: &'a str,
}

fn checked_hash(typed: &str) -> Result<String> {
    let hash = typed.trim().to_lowercase();
    let is_hash = hash.len() == 64 && hash.bytes().all(|it| it.is_ascii_hexdigit());
    require!(
        is_hash,
        InvalidArgument,
        "the hash has 64 hex digits; it is the database_sha256 in the snapshot's manifest.json"
    );
    Ok(hash)
}

pub(crate) fn check_none_under_way(root: &Path) -> Result<()> {
    let path = root.join(RECOVERY_MARKER);
    if !layout::check_file(&path)? {
        return Ok(());
    }
    let marker =
        layout::read_private::<Marker>(&path, FILE_BYTES, Code::RecoveryIncomplete).ok().flatten();
    let fault = Code::RecoveryIncomplete
        .with("a recovery was cut short; finish it with `codex-wake a2a reconcile-recovery`");
    Err(Fault { receipt: marker.map(|it| it.receipt_id), ..fault })
}

/// Refuses an old store that was put back by hand, with all its old capabilities.
pub(crate) fn check_authority(root: &Path, operator_digest: &str) -> Result<()> {
    let authority = layout::read_private::<Authority>(
        &root.join(RECOVERY_AUTHORITY),
        FILE_BYTES,
        Code::AuthorizationDenied,
    )?;
    require!(
        authority.is_none_or(|it| it.operator_digest == operator_digest),
        AuthorizationDenied,
        "this store is from before the bus's last recovery; use `codex-wake a2a recover-backup` with a later snapshot"
    );
    Ok(())
}

/// It never opens the old store.
pub fn recover(
    root: &Path,
    capability: &Capability,
    folder: &Path,
    sha256: &str,
    progress: Progress,
) -> Result<Recovered> {
    let sha256 = checked_hash(sha256)?;
    layout::require_bus(root)?;
    let _lock = layout::lock(root, true)?;
    check_none_under_way(root)?;
    match layout::read_private::<Authority>(
        &root.join(RECOVERY_AUTHORITY),
        FILE_BYTES,
        Code::AuthorizationDenied,
    )? {
        Some(it) => capability.check_operator(&it.bus_id, &it.operator_digest)?,
        None => {
            let first = Capability::read(&root.join(OPERATOR))?;
            capability.check_operator(&first.bus_id, &first.digest())?;
        }
    }
    let snapshot = Snapshot::open(folder, root, progress)?;
    let bus_id = snapshot.settings.bus_id.clone();
    capability.check_operator(&bus_id, &snapshot.settings.operator_digest)?;
    require!(
        snapshot.manifest.database_sha256 == sha256,
        RecoveryRefused,
        "that is not this snapshot's database_sha256"
    );
    let mut source = BTreeMap::new();
    for name in STORE_FILES.into_iter().chain(["mailbox.sqlite-journal"]) {
        if layout::check_file(&root.join(name))? {
            source.insert(name.to_owned(), measure(&root.join(name), progress)?);
        }
    }

    let (epoch, successor): (String, _) = (new_id("recovery")?, Capability::new(&bus_id, None)?);
    let place = root.join(&epoch);
    let staged = layout::write_private(&place.join(OPERATOR), &successor)
        .and_then(|()| stage(&snapshot, &place.join(IMAGE), &epoch, &successor, progress))
        .and_then(|receipt| {
            Ok((receipt, measure(&place.join(IMAGE), progress)?, Dir::open(&place)?.sync()?))
        });
    // Nothing else is in it yet, and the disk may be full.
    let (receipt_id, stage, ()) = staged.inspect_err(|_| drop(fs::remove_dir_all(&place)))?;
    let marker = Marker {
        format_version: 1,
        receipt_id,
        recovery_epoch: epoch,
        bus_id,
        canonical_root: root.to_owned(),
        expected_sha256: sha256,
        authorization_digest: capability.digest(),
        new_operator_digest: successor.digest(),
        source,
        stage,
    };
    layout::write_private(&root.join(RECOVERY_MARKER), &marker)?;
    marker.finish(root, progress)
}

fn stage(
    snapshot: &Snapshot,
    path: &Path,
    epoch: &str,
    operator: &Capability,
    progress: Progress,
) -> Result<ReceiptId> {
    let db = copy_to_new_file(&snapshot.db, path, progress)?;
    let transaction = db.unchecked_transaction()?;
    let mut tx = Tx::new(&db, wall_clock())?;
    db.execute_batch(
        "UPDATE agents SET actor_id = 'actor_' || lower(hex(randomblob(16))), secret_digest = '', generation = generation + 1, revoked = 1;
         UPDATE bus SET retained = 0;
         UPDATE roots SET can_send = 0, can_receive = 0, can_notify = 0;
         UPDATE messages SET notification = 'uncertain', notice = NULL WHERE notice IS NOT NULL;
         DELETE FROM notices WHERE ended IS NULL",
    )?;
    tx.settings.operator_digest = operator.digest();
    tx.settings.recovery = Some(Recovery {
        epoch: epoch.to_owned(),
        snapshot_sha256: snapshot.manifest.database_sha256.clone(),
        hold: true,
        legacy_through_sequence: tx.value("SELECT ifnull(max(seq), 0) FROM messages", [])?,
        disposal: None,
        release: None,
    });
    tx.save_settings()?;
    let receipt =
        tx.audit("recover", json!({"epoch": epoch, "snapshot_id": snapshot.manifest.snapshot_id}))?;
    transaction.commit()?;
    Ok(receipt)
}

pub fn reconcile(
    root: &Path,
    capability: &Capability,
    sha256: &str,
    progress: Progress,
) -> Result<Recovered> {
    let sha256 = checked_hash(sha256)?;
    layout::require_bus(root)?;
    let _lock = layout::lock(root, true)?;
    let marker = layout::read_private::<Marker>(
        &root.join(RECOVERY_MARKER),
        FILE_BYTES,
        Code::RecoveryIncomplete,
    )?;
    let marker = marker.ok_or_else(|| {
        Code::NoRecoveryInProgress.with(
            "no recovery is under way: it had not begun, or it has ended, with its result in recovery_*/receipt.json",
        )
    })?;
    capability.check_operator(&marker.bus_id, &marker.authorization_digest)?;
    require!(
        marker.expected_sha256 == sha256,
        RecoveryRefused,
        "the recovery under way is of the hash {}",
        marker.expected_sha256
    );
    require!(
        marker.canonical_root == root,
        BusIdentityMismatch,
        "this is a copy of the bus at {}",
        shown(&marker.canonical_root)
    );
    marker.finish(root, progress)
}

impl Marker {
    fn finish(self, root: &Path, progress: Progress) -> Result<Recovered> {
        let receipt = self.receipt_id.clone();
        self.try_to_finish(root, progress).map_err(|why| {
            let remedy = "nothing is lost; mend that, and run `codex-wake a2a reconcile-recovery`";
            Code::RecoveryIncomplete.with(format_args!("{why}; {remedy}")).after(&receipt)
        })
    }

    /// Each step can be repeated.
    fn try_to_finish(self, root: &Path, progress: Progress) -> Result<Recovered> {
        let (top, quarantine) = (Dir::open(root)?, root.join(&self.recovery_epoch));
        let (place, image) = (top.child(&self.recovery_epoch)?, quarantine.join(IMAGE));
        let check = |path: &Path, expected: &(u64, String)| {
            require!(
                layout::check_file(path)? && measure(path, progress)? == *expected,
                RecoveryIncomplete,
                "{} has changed",
                shown(path)
            );
            Ok(())
        };
        let is_installed = !layout::check_file(&image)?;
        let mut moves = Vec::new();
        for (name, expected) in &self.source {
            let (old, kept) = (root.join(name), quarantine.join(name));
            let is_kept = is_installed || layout::check_file(&kept)?;
            check(if is_kept { &kept } else { &old }, expected)?;
            moves.extend((!is_kept).then_some((old, kept)));
        }
        if !is_installed {
            check(&image, &self.stage)?;
            moves.push((image, root.join(DATABASE)));
        }
        for (from, to) in moves {
            require!(
                to.symlink_metadata().is_err(),
                RecoveryIncomplete,
                "{} is in the way",
                shown(&to)
            );
            fs::rename(&from, &to).map_err(Error::io("move", &from))?;
            place.sync().and_then(|()| top.sync())?;
        }
        start_log(root)?;
        let installed =
            Tx::new(&crate::store::connect(&root.join(DATABASE), crate::Access::Read)?, 0.0)?
                .settings;
        require!(
            installed.operator_digest == self.new_operator_digest,
            RecoveryIncomplete,
            "another store is in its place"
        );

        let authority = Authority {
            format_version: 1,
            bus_id: self.bus_id.clone(),
            canonical_root: root.to_owned(),
            operator_digest: self.new_operator_digest,
            recovery_epoch: self.recovery_epoch.clone(),
        };
        layout::write_private(&root.join(RECOVERY_AUTHORITY), &authority)?;
        let recovered = Recovered {
            format_version: 1,
            receipt_id: self.receipt_id,
            recovery_epoch: self.recovery_epoch,
            bus_id: self.bus_id,
            canonical_root: self.canonical_root,
            snapshot_sha256: self.expected_sha256,
            completed: true,
            recovered: true,
            recovery_hold: true,
            gap_unknown: true,
            receipt_file: quarantine.join("receipt.json"),
            operator_capability_file: quarantine.join(OPERATOR),
            quarantine,
        };
        layout::write_private(&recovered.receipt_file, &recovered)?;
        let _bell = layout::open_or_create(&root.join(layout::BELL))?;
        top.remove(RECOVERY_MARKER).and_then(|_| top.sync())?;
        Ok(recovered)
    }
}

impl Tx<'_> {
    fn recovery(&self, reviewed: Option<&Reviewed>) -> Result<Recovery> {
        let recovery = self
            .settings
            .recovery
            .clone()
            .ok_or_else(|| Code::RecoveryRefused.with("this bus has never been recovered"))?;
        if let Some(it) = reviewed {
            let is_it = it.epoch.trim() == recovery.epoch
                && checked_hash(it.sha256)? == recovery.snapshot_sha256;
            require!(
                is_it,
                RecoveryRefused,
                "that is not the last recovery's epoch and hash; see `codex-wake a2a recovery-status`"
            );
        }
        Ok(recovery)
    }

    fn recovery_status(&self) -> Result<Status> {
        let (it, mut revoked) =
            (self.recovery(None)?, self.actors("revoked ORDER BY number LIMIT 101", [])?);
        let revoked_actors_truncated = revoked.len() > 100;
        revoked.truncate(100);
        Ok(Status {
            disposition: it.disposition(),
            disposition_receipt: it.disposal.map(|it| it.receipt_id),
            legacy_message_count: self.value(
                "SELECT count(*) FROM messages WHERE seq <= ?",
                [it.legacy_through_sequence],
            )?,
            legacy_through_sequence: it.legacy_through_sequence,
            epoch: it.epoch,
            snapshot_sha256: it.snapshot_sha256,
            hold: it.hold,
            gap_unknown: true,
            revoked_actors: revoked.iter().map(|it| it.pinned(&self.settings.bus_id)).collect(),
            revoked_actors_truncated,
        })
    }

    fn step(
        &mut self,
        recovery: Recovery,
        receipt_id: ReceiptId,
        deduplicated: bool,
    ) -> Result<Step> {
        self.settings.recovery = Some(recovery);
        self.save_settings()?;
        Ok(Step { recovery: self.recovery_status()?, receipt_id, deduplicated })
    }
}

impl Operator {
    pub fn recovery_status(&self) -> Result<Status> {
        self.store.read(|tx| tx.recovery_status())
    }

    /// Records that the operator accepts not knowing what came after the snapshot.
    pub fn dispose_recovery(&self, reviewed: &Reviewed, key: &str, reason: &str) -> Result<Step> {
        require!(
            (1..=256).contains(&key.len()) && (1..=1024).contains(&reason.trim().len()),
            InvalidArgument,
            "the key has 1 to 256 bytes, and the reason 1 to 1024"
        );
        self.store.write(|tx| {
            let mut recovery = tx.recovery(Some(reviewed))?;
            if let Some(earlier) = recovery.disposal.clone() {
                let is_same = earlier.idempotency_key == key && earlier.reason == reason;
                require!(
                    is_same,
                    IdempotencyConflict,
                    "it was disposed of with another key or reason; go on with `release-recovery`"
                );
                return tx.step(recovery, earlier.receipt_id, true);
            }
            let receipt_id =
                tx.audit("dispose_recovery", json!({"epoch": recovery.epoch, "reason": reason}))?;
            recovery.disposal = Some(Disposal {
                receipt_id: receipt_id.clone(),
                idempotency_key: key.into(),
                reason: reason.into(),
            });
            tx.step(recovery, receipt_id, false)
        })
    }

    /// It lifts the hold and nothing else.
    pub fn release_recovery(&self, reviewed: &Reviewed, disposition: &str) -> Result<Step> {
        self.store.write(|tx| {
            let mut recovery = tx.recovery(Some(reviewed))?;
            let is_disposed = recovery
                .disposal
                .as_ref()
                .is_some_and(|it| it.receipt_id.as_str() == disposition.trim());
            require!(
                is_disposed,
                RecoveryRefused,
                "give the receipt_id that `codex-wake a2a dispose-recovery` printed"
            );
            if let Some(earlier) = recovery.release.clone() {
                return tx.step(recovery, earlier, true);
            }
            let receipt_id = tx.audit("release_recovery", json!({"epoch": recovery.epoch}))?;
            (recovery.hold, recovery.release) = (false, Some(receipt_id.clone()));
            tx.step(recovery, receipt_id, false)
        })
    }
}
