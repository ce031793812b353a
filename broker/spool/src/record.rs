//! The wake record.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::json::{Kept, Raw, Unknown};
use crate::openclaw::SessionTarget;
use crate::schedule::{Tick, Ticks};
use crate::source::Baseline;
use crate::{
    Arming, Deadline, Delivery, DispatchResult, Finding, FollowUp, GoalPause, Phase, Predicate,
    Route, Target, ThreadId, ThreadTarget, Time, WakeId, limits,
};

pub const SCHEMA_VERSION: u64 = 1;
/// The same format, for a wake that the Python tool would misread. It leaves this number alone.
const EXTENDED_VERSION: u64 = 100;
pub const SCHEMA_VERSIONS: [u64; 2] = [SCHEMA_VERSION, EXTENDED_VERSION];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub schema_version: u64,
    pub id: WakeId,
    pub created_at: Time,
    pub updated_at: Time,
    pub cwd: PathBuf,
    pub target: Kept<Target>,
    pub predicate: Kept<Predicate>,
    pub prompt: String,
    pub status: Status,
    pub attempts: u32,
    pub max_attempts: u32,
    pub ack_timeout_seconds: serde_json::Number,
    pub next_attempt_at: Time,
    /// Append-only, and open to other writers' kinds and keys.
    events: Vec<Raw>,

    /// Counts transitions. Of two copies of a wake, the higher revision is the wake.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub revision: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency: Option<Idempotency>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follow_up: Option<FollowUp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Deadline>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<GoalPause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticks: Option<Ticks>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tick: Option<Tick>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// By the number of the part.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub baselines: BTreeMap<u8, Baseline>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<Hold>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivery>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispatch_result: Option<DispatchResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archived_at: Option<Time>,

    #[serde(flatten)]
    pub other: Unknown,
}

pub type Rank = (u64, i64, Status);

fn message_of(event: &Value) -> Option<String> {
    Some(event["message"].as_str()?.to_owned())
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

crate::words! {
    /// In the order of a wake's life: every move goes to a later status.
    Status {
        Pending = "pending",
        Firing = "firing",
        Cancelled = "cancelled",
        Expired = "expired",
        Failed = "failed",
        Submitted = "submitted",
        Archived = "archived",
    }
}

impl Status {
    pub const ALL: [Self; 7] = [
        Self::Pending,
        Self::Firing,
        Self::Cancelled,
        Self::Expired,
        Self::Failed,
        Self::Submitted,
        Self::Archived,
    ];

    pub fn is_active(self) -> bool {
        self <= Self::Firing
    }

    pub fn is_terminal(self) -> bool {
        !self.is_active() && self != Self::Archived
    }

    pub fn folder(self) -> &'static str {
        match self {
            Self::Archived => "archive",
            other => other.word(),
        }
    }
}

/// Marks a wake that came through a drop folder, and so has only a sandbox's authority.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The directory that holds the drop folder.
    pub drop_dir: PathBuf,
    #[serde(flatten)]
    pub other: Unknown,
}

impl Origin {
    pub fn new(drop_dir: &Path) -> Self {
        Self { drop_dir: drop_dir.to_owned(), other: Unknown::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Idempotency {
    pub key: String,
    /// A digest of what was asked for, to tell a repeat from a reused key.
    pub intent: String,
    #[serde(flatten)]
    pub other: Unknown,
}

impl Idempotency {
    pub fn asks_the_same(&self, other: &Self) -> bool {
        (&self.key, &self.intent) == (&other.key, &other.intent)
    }
}

/// Why a wake has no effect for now. This is a report: the broker decides afresh each time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub needs: Lack,
    pub reason: String,
    #[serde(flatten)]
    pub other: Unknown,
}

impl Hold {
    pub fn new(needs: Lack, reason: &str) -> Self {
        Self { needs, reason: crate::text::note(reason), other: Unknown::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lack {
    Thread,
    Program,
    CodexHome,
    /// To read a file outside the repository.
    Content,
    /// To use an OpenClaw gateway, for this agent.
    Gateway,
    /// To hear from a bus. The operator's `a2a` commands grant that.
    Mail,
    /// A target that this version can deliver to. No grant supplies that.
    Support,
}

impl Lack {
    /// By `grants add`.
    pub fn is_grantable(self) -> bool {
        !matches!(self, Self::Mail | Self::Support)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Created,
    Held,
    Released,
    Delayed,
    BaselineTaken,
    PartSettled,
    Ticked,
    GoalChanged,
    PredicateMatched,
    RouteSelected,
    DispatchAttempt,
    TmuxVisibilityChecked,
    Queued,
    Requeued,
    AckObserved,
    TurnEnded,
    Failed,
    Expired,
    Cancelled,
    Withdrawn,
    Archived,
}

impl Record {
    pub fn new(arming: Arming, origin: Option<Origin>) -> Self {
        let created_at = arming.created_at.refined(arming.created_at_ms);
        let is_in_version_1 =
            arming.predicate.is_in_version_1() && arming.deadline.is_none() && !arming.pause_goal;
        let first_due_at = match &arming.predicate {
            Predicate::Schedule(schedule) => schedule.next(None),
            other => other.due_at(),
        };
        let mut record = Self {
            schema_version: if is_in_version_1 { SCHEMA_VERSION } else { EXTENDED_VERSION },
            id: arming.id,
            created_at,
            updated_at: created_at,
            cwd: arming.cwd,
            next_attempt_at: first_due_at.unwrap_or(created_at),
            target: arming.target.into(),
            predicate: arming.predicate.into(),
            prompt: arming.prompt,
            status: Status::Pending,
            attempts: 0,
            max_attempts: arming.max_attempts.unwrap_or(3),
            ack_timeout_seconds: 30.into(),
            events: Vec::new(),
            revision: 0,
            origin,
            idempotency: arming.idempotency,
            follow_up: None,
            deadline: arming.deadline,
            goal: arming.pause_goal.then(GoalPause::default),
            ticks: None,
            tick: None,
            findings: Vec::new(),
            baselines: BTreeMap::new(),
            holds: Vec::new(),
            delivery: None,
            dispatch_result: None,
            last_error: None,
            previous_status: None,
            archived_at: None,
            other: Unknown::new(),
        };
        record.log(EventKind::Created, "Wake record created", created_at);
        record
    }

    /// The content of a file that has been read as a record, if it is laid out as we would print it.
    pub fn as_written(content: &[u8]) -> Option<&str> {
        let is_ours =
            content.starts_with(b"{\n  \"ack_timeout_seconds\": ") && content.ends_with(b"\n}\n");
        // Valid JSON can hold no other control character.
        let is_plain = content.is_ascii() && memchr::memchr3(b'\t', b'\r', 0x7f, content).is_none();
        str::from_utf8(content).ok().filter(|_| is_ours && is_plain)
    }

    /// Every change goes through here, so the revision tells whether anything changed.
    pub fn log(&mut self, kind: EventKind, message: &str, now: Time) {
        if self.events.len() >= limits::EVENTS {
            let is_ours = |event: &Raw| event.value().get("at_ms").is_some();
            if let Some(oldest) = self.events.iter().skip(1).position(is_ours) {
                self.events.remove(oldest + 1);
            }
        }
        let mut event = json!({"at": now, "at_ms": now.millis(), "type": kind, "message": message});
        if kind == EventKind::DispatchAttempt {
            event["attempt"] = self.attempts.into();
        }
        self.events.push(Raw::of(&event));
        self.updated_at = now;
        self.revision = self.revision.saturating_add(1);
    }

    /// Adds the keys of `details` to the event that was logged last.
    pub fn detail_last_event(&mut self, details: &Value) {
        if let Some(last) = self.events.last_mut()
            && let (Value::Object(mut event), Value::Object(details)) = (last.value(), details)
        {
            event.extend(details.clone());
            *last = Raw::of(&event);
        }
    }

    /// The messages of the events after the first `seen` revisions.
    pub fn messages_since(&self, seen: u64) -> impl Iterator<Item = String> {
        let count = usize::try_from(self.revision.saturating_sub(seen)).unwrap_or(usize::MAX);
        self.events[self.events.len().saturating_sub(count)..]
            .iter()
            .filter_map(|event| message_of(&event.value()))
    }

    /// What was observed when the wake fired.
    pub fn evidence(&self) -> Option<String> {
        let is_match = |event: &Value| event["type"] == json!(EventKind::PredicateMatched);
        message_of(&self.events.iter().map(Raw::value).rfind(is_match)?)
    }

    /// Of two copies the higher is the wake. The Python tool counts no revisions, but it moves
    /// forward too.
    pub fn rank(&self) -> Rank {
        (self.revision, self.updated_at.seconds(), self.status)
    }

    /// Whether `other` is this same wake at another point of its life.
    pub fn is_same_wake(&self, other: &Self) -> bool {
        match (&self.idempotency, &other.idempotency) {
            (Some(ours), Some(theirs)) => ours.asks_the_same(theirs),
            _ => {
                self.events.first() == other.events.first()
                    && (&self.prompt, &self.target) == (&other.prompt, &other.target)
                    && self.predicate == other.predicate
            }
        }
    }

    /// Records of another version, and the Python tool's journal-backed ones, are left untouched.
    pub fn is_foreign(&self) -> bool {
        !SCHEMA_VERSIONS.contains(&self.schema_version)
            || self.predicate.is_labelled("type", "signal")
    }

    /// The wake that somebody armed: this one, or the one that it follows up or is a tick of.
    pub fn armed_id(&self) -> &WakeId {
        let followed = self.follow_up.as_ref().map(|it| &it.wake_id);
        self.tick.as_ref().map(|it| &it.schedule_id).or(followed).unwrap_or(&self.id)
    }

    /// Of a schedule: its latest tick.
    pub fn last_tick_id(&self) -> Option<WakeId> {
        Tick::id(&self.id, self.ticks.as_ref()?.sent)
    }

    /// None if this version cannot read its condition.
    pub fn parts(&self) -> &[Predicate] {
        self.predicate.get().map(Predicate::parts).unwrap_or_default()
    }

    /// The parts of its condition that are not settled, with their numbers.
    pub fn open_parts(&self) -> impl Iterator<Item = (u8, &Predicate)> {
        (0..=u8::MAX)
            .zip(self.parts())
            .filter(|(part, _)| !self.findings.iter().any(|it| it.part == *part))
    }

    /// When the clock next meets its condition, or a part of that.
    pub fn due_at(&self) -> Option<Time> {
        let due_at = |(_, part): (_, &Predicate)| match part {
            Predicate::Schedule(schedule) => schedule.next(self.ticks.as_ref()),
            other => other.due_at(),
        };
        Some(self.open_parts().filter_map(due_at).min()?.max(self.next_attempt_at))
    }

    /// To the millisecond, where its first event has that.
    pub fn armed_at(&self) -> Time {
        self.created_at.refined(self.events.first().and_then(|it| it.value()["at_ms"].as_i64()))
    }

    /// When its latest attempt began, or else when it was armed.
    pub fn attempted_at(&self) -> Time {
        // The Python tool's event has a prefix, and whole seconds.
        let is_attempt =
            |it: &Value| it["type"].as_str().is_some_and(|it| it.ends_with("dispatch_attempt"));
        let time = |it: Value| {
            it["at_ms"].as_i64().map_or(Time::deserialize(&it["at"]).ok(), Time::from_millis)
        };
        self.events
            .iter()
            .map(Raw::value)
            .rfind(is_attempt)
            .and_then(time)
            .unwrap_or(self.created_at)
    }

    pub fn has_had(&self, kind: EventKind) -> bool {
        self.events.iter().any(|it| it.value()["type"] == json!(kind))
    }

    /// If it tells its thread of mail.
    pub fn notice_bus(&self) -> Option<&Path> {
        match self.predicate.get() {
            Ok(Predicate::MailNotice { bus_root }) => Some(bus_root),
            _ => None,
        }
    }

    pub fn thread(&self) -> Option<&ThreadTarget> {
        self.target.get().ok()?.thread()
    }

    pub fn thread_id(&self) -> Option<&ThreadId> {
        Some(&self.thread()?.thread_id)
    }

    pub fn session(&self) -> Option<&SessionTarget> {
        self.target.get().ok()?.session()
    }

    /// For messages: the program that it is sent to, and what that calls a conversation.
    pub fn peer(&self) -> (&'static str, &'static str) {
        if self.session().is_some() { ("OpenClaw", "session") } else { ("Codex", "thread") }
    }

    pub fn deadline_at(&self) -> Option<Time> {
        self.deadline.as_ref()?.at()
    }

    /// The earlier of [`Self::due_at`] and its deadline.
    pub fn next_time(&self) -> Option<Time> {
        self.due_at().into_iter().chain(self.deadline_at()).min()
    }

    pub fn owes_goal(&self) -> bool {
        self.goal.as_ref().is_some_and(|it| it.state.is_owed_back())
    }

    pub fn phase(&self) -> Phase {
        match &self.delivery {
            Some(delivery) => delivery.phase,
            // The Python tool counts an attempt and cannot tell whether it arrived.
            None if self.status.is_active() && self.attempts > 0 => Phase::Uncertain,
            None => Phase::Waiting,
        }
    }

    pub fn route(&self) -> Option<Route> {
        self.delivery.as_ref()?.route
    }

    pub fn turn_id(&self) -> Option<&str> {
        self.dispatch_result.as_ref()?.turn_id.as_deref()
    }

    /// What keeps this wake from going on, if anything does.
    pub fn obstacle(&self) -> Option<String> {
        let note = self.delivery.as_ref().and_then(|it| it.note.clone());
        if self.status == Status::Pending && self.predicate.is_labelled("type", "signal") {
            Some("written by the Python tool, and left to it; `codex-wake import` makes a copy that is served".into())
        } else if self.is_foreign() && self.status.is_active() {
            Some("written by another version of codex-wake, and left to it; arm it again".into())
        } else if !self.holds.is_empty() {
            let reasons: Vec<_> = self.holds.iter().map(|it| it.reason.as_str()).collect();
            let grantable = self.holds.iter().all(|it| it.needs.is_grantable());
            let (reasons, id) = (reasons.join("; "), &self.id);
            Some(if grantable {
                format!("held: {reasons}; a person can allow it with `codex-wake grants add {id}`")
            } else {
                format!("held: {reasons}; remove it with `codex-wake cancel {id}`")
            })
        } else if !self.status.is_active() && self.owes_goal() {
            Some("its thread's goal is still paused; `codex-waked` restores it once it reaches Codex".into())
        } else if matches!(self.status, Status::Pending | Status::Failed) {
            self.last_error.clone()
        } else {
            note
        }
    }
}
