//! A wake, as its user sees it through the CLI and the model sees it in a prompt.

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use serde::Deserialize;

use crate::{Lab, Output, Request, Run, Thread, ThreadId, wait_for};

/// The parts of `codex-wake show` that the tests look at.
#[derive(Debug, Deserialize)]
pub struct Record {
    pub id: String,
    pub status: Status,
    pub prompt: String,
    pub predicate: Predicate,
    pub origin: Option<Origin>,
    #[serde(default)]
    pub holds: Vec<Hold>,
    pub delivery: Option<Delivery>,
    pub dispatch_result: Option<DispatchResult>,
    pub events: Vec<Event>,
    pub attempts: u32,
    pub last_error: Option<String>,
    pub route_selection: Option<RouteSelection>,
    pub visibility_result: Option<Visibility>,
}

#[derive(Debug, Deserialize)]
pub struct RouteSelection {
    pub outcome: String,
    pub captured_pane: Option<String>,
    pub selected_pane: Option<String>,
    pub tmux_resolution_error: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Visibility {
    pub classification: String,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    Daemon,
    Pane,
    Queue,
    Headless,
    Gateway,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pending,
    Firing,
    Submitted,
    Failed,
    Cancelled,
    Expired,
}

#[derive(Debug, Deserialize)]
pub struct Predicate {
    due_at: Option<Timestamp>,
    /// Absent on a whole second.
    due_at_ms: Option<u64>,
}

impl Predicate {
    pub fn due(&self) -> SystemTime {
        let whole = self.due_at.and_then(|it| it.as_millisecond().try_into().ok());
        UNIX_EPOCH + Duration::from_millis(self.due_at_ms.or(whole).expect("a due time"))
    }
}

#[derive(Debug, Deserialize)]
pub struct Origin {
    pub drop_dir: PathBuf,
}

#[derive(Debug, Deserialize)]
pub struct Hold {
    pub reason: String,
}

#[derive(Debug, Deserialize)]
pub struct Delivery {
    pub phase: Phase,
    pub note: Option<String>,
    pub outcome: Option<String>,
    pub route: Option<Route>,
    pub declined_approvals: Option<u32>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Waiting,
    Uncertain,
    Sent,
    Entered,
    Withdrawn,
}

#[derive(Debug, Deserialize)]
pub struct DispatchResult {
    pub thread_id: Option<ThreadId>,
    pub turn_id: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Event {
    #[serde(rename = "type")]
    pub kind: String,
    pub at_ms: Option<u64>,
    pub message: String,
}

impl Record {
    pub fn phase(&self) -> Option<Phase> {
        Some(self.delivery.as_ref()?.phase)
    }

    pub fn route(&self) -> Option<Route> {
        self.delivery.as_ref()?.route
    }

    /// Why the delivery is where it is.
    pub fn note(&self) -> Option<&str> {
        self.delivery.as_ref()?.note.as_deref()
    }

    /// How the woken turn ended.
    pub fn outcome(&self) -> Option<&str> {
        self.delivery.as_ref()?.outcome.as_deref()
    }
}

pub struct Wake<'lab> {
    lab: &'lab Lab,
    pub id: String,
}

impl<'lab> Wake<'lab> {
    pub(crate) fn new(lab: &'lab Lab, id: &str) -> Self {
        let id = id.to_owned();
        Wake { lab, id }
    }

    #[track_caller]
    pub fn record(&self) -> Record {
        let json = self.show().success();
        serde_json::from_str(&json).unwrap_or_else(|error| panic!("{error} in {json}"))
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&Record) -> bool) -> Record {
        wait_for(&format!("{} to be {what}", self.id), || Some(self.record()).filter(&holds))
    }

    /// Waits until it has fired, checks that it has done so once, and returns why.
    #[track_caller]
    pub fn wait_for_match(&self) -> String {
        let events = self.wait_until("fired", |it| it.status != Status::Pending).events.into_iter();
        let mut matches = Vec::from_iter(events.filter(|it| it.kind == "predicate_matched"));
        assert_eq!(matches.len(), 1);
        matches.remove(0).message
    }

    /// The same, for a condition that its source has met.
    #[track_caller]
    pub fn wait_for_evidence(&self) -> serde_json::Value {
        assert!(self.wait_for_match().starts_with("Condition met"));
        self.show().json()["findings"][0]["evidence"].take()
    }

    pub fn cancel(&self) -> Output {
        self.lab.codex_wake(&["cancel", &self.id]).run()
    }

    /// The opening request of each turn that this wake has caused.
    pub fn turns(&self) -> Vec<Request> {
        let requests = self.lab.model().requests().into_iter();
        requests.filter(|request| self.opens(request)).collect()
    }

    /// The request that opens this wake's turn, once it has come.
    #[track_caller]
    pub fn wait_for_turn(&self) -> Request {
        let model = self.lab.model();
        model.wait_for(&self.id, 0, |request| self.opens(request))
    }

    /// Waits for the delivery to end, and checks that it caused one turn, in `thread`.
    #[track_caller]
    pub fn assert_resumes_once(&self, thread: &Thread) -> Request {
        let turn = self.wait_for_turn();
        assert_eq!(turn.thread, thread.id, "it woke another thread");
        let record = self.wait_until("submitted", |record| record.status == Status::Submitted);
        let woken = record.dispatch_result.and_then(|result| result.thread_id);
        assert_eq!(woken.as_ref(), Some(&thread.id));
        thread.drain();
        assert_eq!(self.turns().len(), 1, "turns of {}", self.id);
        turn
    }

    /// Waits for the woken turn to end, and checks that it was the only one, in `thread`, and that
    /// no copy is left in the queue. That takes the shared daemon, which it starts.
    #[track_caller]
    pub fn assert_arrives_once(&self, thread: &Thread, route: Route) -> Record {
        assert_eq!(self.wait_for_turn().thread, thread.id, "it woke another thread");
        let record = self.wait_until("over", |record| record.outcome().is_some());
        assert_eq!((record.status, record.route()), (Status::Submitted, Some(route)));
        assert_eq!(record.outcome(), Some("completed"));
        self.lab.codex().start();
        assert!(!thread.queue().contains(&self.id), "a copy is still queued");
        assert_eq!(self.turns().len(), 1, "turns of {}", self.id);
        record
    }

    /// What `codex-wake list` says of it: its row, and any note.
    #[track_caller]
    pub fn listed(&self) -> String {
        let list = self.lab.codex_wake(&["list"]).run();
        let is_of_it =
            |line: &&str| ["\t", ":"].iter().any(|end| line.contains(&(self.id.clone() + end)));
        Vec::from_iter(list.stdout.lines().chain(list.stderr.lines()).filter(is_of_it)).join("\n")
    }

    fn opens(&self, request: &Request) -> bool {
        request.wake_id() == Some(&self.id) && request.tool_output.is_none()
    }

    pub fn show(&self) -> Output {
        self.lab.codex_wake(&["show", &self.id]).run()
    }
}

impl Drop for Wake<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let shown = self.show();
            let words: Vec<&str> = shown.stdout.split_whitespace().collect();
            eprintln!("--- {}\n{}{}", self.id, words.join(" "), shown.stderr);
        }
    }
}
