//! Which threads are to be told of their mail.
//!
//! A recipient has one open notice at most, which is committed here before its wake exists, and
//! stays open until the broker says how that wake has ended. When more mail arrives meanwhile, the
//! notice is recalled and a new one takes all of it. So none can be missed, however late we hear
//! that the old one has entered a turn.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use spool::mail::{Notice, NoticeEnd};
use spool::{MessageId, ThreadId, WakeId};

use crate::identity::Actor;
use crate::message::DAY;
use crate::store::{Tx, new_id, typed};
use crate::{Message, Notification, Operator, Result, Store};

const HOUR: f64 = 3600.0;
/// An idle thread takes its notice sooner than this, so only one that really waits is replaced.
const BEFORE_REPLACING: f64 = 1.0;
const ACTOR: &str = "scheduler";
/// Of the parameters `?2`, the time, and `?3`, the last message from before a recovery.
const IS_LIVE: &str = "state = 'unread' AND expires > ?2 AND +seq > ?3 \
    AND (SELECT can_send AND NOT revoked FROM agents JOIN roots USING (root) WHERE number = sender)";

/// What the broker has asked for.
#[derive(Default)]
pub struct Interest {
    /// The enrolled roots that its daemon serves.
    pub roots: BTreeSet<PathBuf>,
    /// Notices whose wakes it has. It asks about those before it serves their roots.
    pub notices: BTreeSet<WakeId>,
    /// How many wakes of a thread will tell it of the reply to a message. That reply is left out of
    /// notices meanwhile.
    pub awaited: BTreeMap<(PathBuf, ThreadId, MessageId), usize>,
}

#[derive(Default)]
pub struct Outlook {
    /// Each with its recipient's root.
    pub open: Vec<(PathBuf, Notice)>,
    /// When something changes by itself.
    pub next: Option<Duration>,
    changes: Vec<Change>,
}

enum Change {
    Mark(Vec<Waiting>, Notification, &'static str),
    Open(i64, Vec<Waiting>),
    Recall(WakeId),
}

struct Waiting {
    seq: i64,
    id: MessageId,
    expires: f64,
    is_deferred: bool,
    /// If it is the first reply to one.
    answers: Option<String>,
}

impl Store {
    /// It takes the write lock only if there is something to write.
    pub fn advance_notices(&self, interest: &Interest) -> Result<Outlook> {
        let outlook = self.read(|tx| Outlook::of(tx, interest))?;
        if outlook.changes.is_empty() {
            return Ok(outlook);
        }
        self.write(|tx| {
            Outlook::of(tx, interest)?.changes.iter().try_for_each(|it| it.apply(tx))?;
            Outlook::of(tx, interest)
        })
    }

    /// A wake of a thread of that root has told it of this reply.
    pub fn spare_notice(&self, root: &Path, reply: &MessageId) -> Result<()> {
        let which = "id = ?1 AND notification IN ('pending', 'deferred')";
        self.write(|tx| {
            let mut replies = waiting(tx, which, reply.as_str())?;
            if replies.is_empty() || tx.message(reply)?.envelope.recipient.root != root {
                replies.clear();
            }
            Change::Mark(replies, Notification::Suppressed, "reply_wake").apply(tx)
        })
    }

    /// A notice of another root is left alone.
    pub fn end_notice(&self, root: &Path, id: &WakeId, end: NoticeEnd) -> Result<()> {
        self.write(|tx| {
            let open = "id = ?1 AND ended IS NULL";
            let sql = format!("SELECT is_recalled FROM notices JOIN agents ON number = recipient WHERE {open} AND root = ?2");
            let Some(is_recalled) = tx.row(&sql, (id.as_str(), root.to_str()), |row| row.get(0))? else { return Ok(()) };
            let notification = match end {
                NoticeEnd::Submitted => Notification::Submitted,
                NoticeEnd::Withdrawn if is_recalled => Notification::Pending,
                // Somebody has cancelled its wake.
                NoticeEnd::Withdrawn => Notification::Suppressed,
                NoticeEnd::Failed => Notification::Failed,
                NoticeEnd::Uncertain => Notification::Uncertain,
            };
            let ended = tx.rows(
                "UPDATE messages SET notice = NULL, notification = iif(state = 'unread' OR ?2 = 'submitted', ?2, 'suppressed') \
                 WHERE notice = ?1 RETURNING seq, notification",
                (id.as_str(), notification.word()),
                |row| Ok((row.get(0)?, typed::<Notification>(row, "notification")?)),
            )?;
            for (seq, now) in ended.into_iter().filter(|it| it.1 != Notification::Pending) {
                tx.add_receipt(seq, &format!("notification_{now}"), ACTOR, json!({"attempt_id": id}))?;
            }
            match end {
                NoticeEnd::Withdrawn => tx.execute(&format!("DELETE FROM notices WHERE {open}"), [id.as_str()]),
                _ => tx.execute(&format!("UPDATE notices SET ended = ?2 WHERE {open}"), (id.as_str(), tx.now)),
            }
            .map(drop)
        })
    }
}

fn waiting(tx: &Tx, which: &str, of: impl rusqlite::ToSql) -> Result<Vec<Waiting>> {
    let sql = format!(
        "SELECT seq, id, expires, notification = 'deferred' AS is_deferred, \
         iif(seq = (SELECT min(seq) FROM messages AS other WHERE other.parent = it.parent AND admission != 'cancelled'), parent, NULL) AS answers \
         FROM messages AS it WHERE {which} AND {IS_LIVE} ORDER BY +seq"
    );
    tx.rows(&sql, (of, tx.now, tx.settings.legacy_through()), |row| {
        Ok(Waiting {
            seq: row.get("seq")?,
            id: typed(row, "id")?,
            expires: row.get("expires")?,
            is_deferred: row.get("is_deferred")?,
            answers: row.get("answers")?,
        })
    })
}

impl Tx<'_> {
    /// When each ended, the latest first.
    pub fn notices_of_the_day(&self, actor: &Actor) -> Result<Vec<f64>> {
        self.rows(
            "SELECT ended FROM notices WHERE recipient = ?1 AND ended BETWEEN ?2 - ?3 AND ?2 ORDER BY ended DESC",
            (actor.number, self.now, DAY),
            |row| row.get(0),
        )
    }
}

impl Outlook {
    fn of(tx: &Tx, interest: &Interest) -> Result<Self> {
        let mut outlook = Self::default();
        let concerned = tx.actors(
            "number IN (SELECT recipient FROM notices WHERE ended IS NULL) OR can_notify AND EXISTS \
             (SELECT 1 FROM messages WHERE recipient = number AND notification IN ('pending', 'deferred') AND expires > ?)",
            [tx.now],
        )?;
        concerned.iter().try_for_each(|actor| outlook.consider(tx, actor, interest))?;
        Ok(outlook)
    }

    fn look_again(&mut self, tx: &Tx, at: f64) {
        let wait =
            Duration::try_from_secs_f64(at - tx.now).unwrap_or_default() + Duration::from_millis(1);
        self.next = Some(self.next.map_or(wait, |it| it.min(wait)));
    }

    fn mark(&mut self, messages: Vec<Waiting>, notification: Notification, reason: &'static str) {
        self.changes.extend((!messages.is_empty()).then_some(Change::Mark(
            messages,
            notification,
            reason,
        )));
    }

    fn consider(&mut self, tx: &Tx, actor: &Actor, interest: &Interest) -> Result<()> {
        let open: Option<(WakeId, f64, bool)> = tx.row(
            "SELECT * FROM notices WHERE recipient = ? AND ended IS NULL",
            [actor.number],
            |row| Ok((typed(row, "id")?, row.get("created")?, row.get("is_recalled")?)),
        )?;
        let is_served = interest.roots.contains(&actor.root);
        if !is_served && open.as_ref().is_none_or(|it| !interest.notices.contains(&it.0)) {
            return Ok(());
        }
        let is_awaited = |it: &Waiting| {
            let parent = it.answers.as_ref().and_then(|it| it.parse().ok());
            parent.is_some_and(|it| {
                interest.awaited.contains_key(&(actor.root.clone(), actor.thread_id.clone(), it))
            })
        };
        let mut new = waiting(
            tx,
            "recipient = ?1 AND notification IN ('pending', 'deferred')",
            actor.number,
        )?;
        new.retain(|it| !is_awaited(it));
        let may_notify =
            !tx.settings.paused && !actor.is_revoked && actor.can_receive && actor.can_notify;
        let Some((id, created, is_recalled)) = open else {
            return if may_notify && !new.is_empty() { self.begin(tx, actor, new) } else { Ok(()) };
        };

        let mut live = waiting(tx, "notice = ?1", id.as_str())?;
        live.retain(|it| !is_awaited(it));
        let is_outdated = !new.is_empty() && (tx.now - created).abs() >= BEFORE_REPLACING;
        let is_wanted = !is_recalled && may_notify && !live.is_empty() && !is_outdated;
        if is_wanted {
            let last_expiry = live.iter().map(|it| it.expires).fold(0.0, f64::max);
            self.look_again(
                tx,
                if new.is_empty() { last_expiry } else { created + BEFORE_REPLACING },
            );
        } else if !is_recalled {
            self.changes.push(Change::Recall(id.clone()));
        }
        let notice = Notice {
            id,
            thread: actor.thread_id.clone(),
            codex_home: actor.codex_home.clone(),
            count: live.len().try_into().unwrap_or(u32::MAX),
            messages: live.into_iter().take(Notice::MOST_NAMED).map(|it| it.id).collect(),
            is_wanted,
        };
        self.open.push((actor.root.clone(), notice));
        Ok(())
    }

    fn begin(&mut self, tx: &Tx, actor: &Actor, mut new: Vec<Waiting>) -> Result<()> {
        let limits = tx.settings.limits;
        let ended = tx.notices_of_the_day(actor)?;
        let free_at =
            ended.get(limits.notices_per_hour.saturating_sub(1) as usize).map(|it| it + HOUR);
        if ended.len() >= limits.notices_per_day as usize {
            self.mark(new, Notification::Failed, "notices_per_day");
        } else if let Some(at) = free_at.filter(|at| *at > tx.now) {
            new.retain(|it| !it.is_deferred);
            self.mark(new, Notification::Deferred, "notices_per_hour");
            self.look_again(tx, at);
        } else {
            self.changes.push(Change::Open(actor.number, new));
        }
        Ok(())
    }
}

impl Change {
    fn apply(&self, tx: &Tx) -> Result<()> {
        let set = "UPDATE messages SET notification = ?, notice = ? WHERE seq = ?";
        match self {
            Self::Mark(messages, notification, reason) => messages.iter().try_for_each(|it| {
                tx.execute(set, (notification.word(), None::<&str>, it.seq))?;
                tx.add_receipt(
                    it.seq,
                    &format!("notification_{notification}"),
                    ACTOR,
                    json!({"reason": reason}),
                )
                .map(drop)
            }),
            Self::Open(recipient, messages) => {
                let id: String = new_id("wake")?;
                tx.execute(
                    "DELETE FROM notices WHERE recipient = ? AND ended < ?",
                    (recipient, tx.now - DAY),
                )?;
                tx.execute(
                    "INSERT INTO notices (recipient, id, created) VALUES (?, ?, ?)",
                    (recipient, &id, tx.now),
                )?;
                messages.iter().try_for_each(|it| {
                    tx.execute(set, (Notification::Dispatching.word(), &id, it.seq)).map(drop)
                })
            }
            Self::Recall(id) => tx
                .execute("UPDATE notices SET is_recalled = 1 WHERE id = ?", [id.as_str()])
                .map(drop),
        }
    }
}

/// A notification that is due, as `a2a tick` exports it.
#[derive(Serialize)]
pub struct Job {
    schema_version: u32,
    pub job_id: String,
    bus_id: String,
    pub message_id: MessageId,
    recipient_key: String,
    expires_at: f64,
    kind: &'static str,
    #[serde(skip)]
    pub root: PathBuf,
}

impl Operator {
    /// Oldest first.
    pub fn jobs(&self, limit: u8) -> Result<Vec<Job>> {
        let job = |Message { envelope: it, .. }| Job {
            schema_version: crate::SCHEMA_VERSION,
            job_id: format!("notify_{}", it.message_id),
            recipient_key: crate::identity::actor_key(
                &it.recipient.namespace,
                &it.recipient.thread_id,
            ),
            bus_id: it.bus_id,
            message_id: it.message_id,
            expires_at: it.expires_at,
            kind: "a2a.notification",
            root: it.recipient.root,
        };
        let due = format!(
            "seq IN (SELECT seq FROM messages WHERE notification IN ('pending', 'deferred') \
             UNION SELECT seq FROM messages WHERE notice IS NOT NULL) AND {IS_LIVE} ORDER BY seq LIMIT ?1"
        );
        self.store.read(|tx| {
            tx.settings.check_not_held()?;
            Ok(tx
                .messages(&due, (limit, tx.now, tx.settings.legacy_through()))?
                .into_iter()
                .map(job)
                .collect())
        })
    }

    /// With no receipt for the look.
    pub fn peek(&self, id: &MessageId) -> Result<Message> {
        self.store.read(|tx| tx.message(id))
    }
}
