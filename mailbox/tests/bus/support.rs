use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::Duration;

use codex_wake_mailbox::identity::{Capability, Identity};
use codex_wake_mailbox::notices::Interest;
use codex_wake_mailbox::{
    Access, Acknowledgement, Addressed, Agent, Code, Delivery, Draft, Issued, Kind, Limits,
    Message, Operator, Outcome, Permissions, Result, Store,
};
use spool::mail::{Notice, NoticeEnd};
use spool::{MessageId, WakeId};
use tempfile::TempDir;

pub const AGENTS: usize = 3;
pub const HOUR: f64 = 3600.0;
pub const DAY: f64 = 24.0 * HOUR;
const REPO: &str = "/repo";

/// Resumed, with three threads of one root that gets notices.
pub struct Bus {
    folder: TempDir,
    pub now: Cell<f64>,
    pub issued: RefCell<Vec<Issued>>,
}

pub fn identity(who: usize) -> Identity {
    Identity {
        thread_id: format!("thread-{who}").parse().unwrap(),
        codex_home: "/home/.codex".into(),
        model_provider: Some("openai".into()),
        cwd: REPO.into(),
    }
}

pub fn to(who: usize) -> Addressed {
    Addressed::Thread { recipient: identity(who), selector: "any".into(), correlation: None }
}

pub fn draft(to: Addressed, key: &str) -> Draft {
    Draft {
        to,
        idempotency_key: key.into(),
        body: format!("body of {key}"),
        kind: Kind::Request,
        subject: Some("a subject".into()),
        ttl: Duration::from_secs_f64(DAY),
        delivery: Delivery::Notify,
    }
}

pub fn outcome(outcome: Outcome) -> Acknowledgement {
    Acknowledgement { outcome, evidence: None }
}

#[track_caller]
pub fn refusal<T>(result: Result<T>) -> Code {
    result.err().expect("a refusal").code
}

impl Bus {
    pub fn new() -> Self {
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let bus = Self { folder, now: Cell::new(1e9), issued: RefCell::default() };
        Store::configure(&bus.root(), "local", false).unwrap();
        let operator = bus.operator();
        operator.enroll(REPO, Permissions { notify: Some(true), ..Default::default() }).unwrap();
        let issue = |who| operator.issue(REPO, &identity(who)).unwrap();
        bus.issued.replace((0..AGENTS).map(issue).collect());
        operator.set_paused(false).unwrap();
        bus
    }

    pub fn with(change: impl FnOnce(&mut Limits)) -> Self {
        let bus = Self::new();
        let unhurried = |it: &mut Limits| it.sends_per_minute = u32::MAX;
        bus.operator().set_limits(unhurried).unwrap();
        bus.operator().set_limits(change).unwrap();
        bus
    }

    pub fn root(&self) -> PathBuf {
        self.folder.path().join("bus")
    }

    pub fn wait(&self, seconds: f64) {
        self.now.set(self.now.get() + seconds);
    }

    pub fn store(&self) -> Store {
        Store::open(&self.root(), None, Access::Write).unwrap().at(self.now.get())
    }

    pub fn operator(&self) -> Operator {
        self.store()
            .operator(Capability::read(&self.root().join("operator.json")).unwrap())
            .unwrap()
    }

    pub fn try_agent(&self, who: usize) -> Result<Agent> {
        let capability = Capability::read(&self.issued.borrow()[who].capability_file)?;
        self.store().agent(&capability, &identity(who), REPO.as_ref())
    }

    pub fn agent(&self, who: usize) -> Agent {
        self.try_agent(who).unwrap()
    }

    pub fn actor_id(&self, who: usize) -> String {
        self.issued.borrow()[who].actor.actor_id.clone()
    }

    pub fn rotate(&self, who: usize) {
        let issued = self.operator().rotate(&self.actor_id(who)).unwrap();
        self.issued.borrow_mut()[who] = issued;
    }

    pub fn send(&self, from: usize, to: Addressed, key: &str) -> MessageId {
        self.agent(from).send(&draft(to, key)).unwrap().message.id().clone()
    }

    pub fn message(&self, id: &MessageId) -> Message {
        self.operator().peek(id).unwrap()
    }

    pub fn end_notice(&self, id: &WakeId, end: NoticeEnd) {
        self.store().end_notice(REPO.as_ref(), id, end).unwrap();
    }

    /// A look by the notifier. Returns the open notices.
    pub fn notices(&self) -> Vec<Notice> {
        let interest = Interest { roots: [REPO.into()].into(), ..Interest::default() };
        self.store().advance_notices(&interest).unwrap().open.into_iter().map(|it| it.1).collect()
    }
}
