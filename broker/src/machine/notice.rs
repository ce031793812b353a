//! The wake that tells a thread of its mail.

use std::path::Path;

use spool::mail::{Notice, NoticeEnd};
use spool::{Arming, EventKind, Phase, Predicate, Record, Status, ThreadTarget, Time, Transport};

/// The notice is a worker's word, so only its validated ids are used.
pub fn notice_wake(notice: &Notice, bus_root: &Path, cwd: &Path, now: Time) -> Record {
    let is_plain = |it: &std::path::PathBuf| {
        it.is_absolute() && it.as_os_str().len() <= spool::limits::PATH_BYTES
    };
    let target = ThreadTarget {
        codex_home: notice.codex_home.clone().filter(is_plain),
        ..ThreadTarget::new(Transport::queue(), notice.thread.clone())
    };
    let predicate = Predicate::MailNotice { bus_root: bus_root.to_owned() };
    let arming = Arming::new(
        notice.id.clone(),
        now,
        cwd.to_owned(),
        target.into(),
        predicate,
        notice.note(bus_root),
    );
    Record::new(arming, None)
}

/// `None` while it may yet enter a turn.
pub fn notice_end(record: &Record) -> Option<NoticeEnd> {
    Some(match record.previous_status.unwrap_or(record.status) {
        Status::Pending | Status::Firing => return None,
        Status::Cancelled if record.phase().is_in_flight() => return None,
        _ if record.phase() == Phase::Entered => NoticeEnd::Submitted,
        Status::Failed if record.has_had(EventKind::Queued) => NoticeEnd::Uncertain,
        Status::Failed => NoticeEnd::Failed,
        _ => NoticeEnd::Withdrawn,
    })
}
