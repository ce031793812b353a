//! The wake that tells a thread of its mail.

use std::path::Path;

use ipc::mail::NoticeWork;
use spool::mail::{Awaited, Notice, NoticeEnd, PAUSED};
use spool::source::Evidence;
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

/// For a notice's wake, or one that waits for a reply: its bus, and what the notifier is to know of it.
pub fn notice_work(record: &Record) -> Option<(&Path, Option<NoticeWork>)> {
    let watch = match record.predicate.get().ok()? {
        Predicate::MailNotice { bus_root } => {
            let id = record.id.clone();
            let work = notice_end(record)
                .map_or(NoticeWork::Mind(id.clone()), |end| NoticeWork::End(id, end));
            return Some((bus_root, Some(work)));
        }
        Predicate::MailReceipt(it) if it.condition.is_met_by(Awaited::Reply) => it,
        _ => return None,
    };
    let reply = record.findings.iter().find_map(|it| match it.evidence.as_ref()?.get().ok()? {
        Evidence::Receipt(it) if it.receipt_kind == Awaited::Reply => Some(&it.message_id),
        _ => None,
    });
    let will_tell = record.holds.is_empty()
        && match record.status {
            Status::Pending => record.last_error.as_ref().is_none_or(|it| it.ends_with(PAUSED)),
            status => status == Status::Firing && reply.is_some(),
        };
    let work = match reply {
        _ if will_tell => {
            Some(NoticeWork::Await(record.thread_id()?.clone(), watch.message_id.clone()))
        }
        Some(reply) if record.phase() == Phase::Entered => Some(NoticeWork::Spare(reply.clone())),
        _ => None,
    };
    Some((&watch.bus_root, work))
}
