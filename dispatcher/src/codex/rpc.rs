//! Every call that we make to an app-server. Many can be under way at once.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use spool::ThreadId;

use super::protocol::{Entry, Goal, GoalStatus, Page, Queued, Refusal, Resumed, Thread, Turn};
use crate::rollout::{Files, Settings};

/// Loading a thread starts its MCP servers, which can take a while.
const PATIENCE: Duration = Duration::from_secs(90);
/// Codex holds at most this many items in a queue, so one page shows them all.
const QUEUE_LIMIT: u32 = 100;
const TURNS_A_PAGE: u32 = 20;
const ADDS_REMEMBERED: usize = 256;
const ITEMS_A_PAGE: u32 = 50;
/// Ends a listing whose cursor goes round in a circle.
const MOST_PAGES: usize = 1000;

pub type Reply<T> = Result<T, Refusal>;
type Caller = oneshot::Sender<Reply<Box<RawValue>>>;

#[derive(Clone, Default)]
pub struct Rpc(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    last_id: u64,
    requests: Vec<String>,
    /// The latest texts that Codex took. A cancellation can cross our report of one.
    added: VecDeque<String>,
    waiting: BTreeMap<u64, (Instant, Caller)>,
}

#[derive(Deserialize)]
struct WithGoal<T> {
    goal: T,
}

impl Rpc {
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.0.borrow_mut().requests)
    }

    pub fn answer(&self, id: u64, reply: Reply<Box<RawValue>>) {
        if let Some((_, caller)) = self.0.borrow_mut().waiting.remove(&id) {
            let _ = caller.send(reply);
        }
    }

    /// When the oldest call becomes overdue. An overdue call may still take effect, so the only
    /// safe end to it is the end of the connection.
    pub fn deadline(&self) -> Result<Option<Instant>, &'static str> {
        match self.0.borrow().waiting.first_key_value() {
            Some((_, (due, _))) if *due <= Instant::now() => Err("Codex does not answer"),
            oldest => Ok(oldest.map(|(_, (due, _))| *due)),
        }
    }

    async fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> Reply<T> {
        let (sender, receiver) = oneshot::channel();
        {
            let state = &mut *self.0.borrow_mut();
            state.last_id += 1;
            let request = json!({"id": state.last_id, "method": method, "params": params});
            state.requests.push(request.to_string());
            (state.waiting).insert(state.last_id, (Instant::now() + PATIENCE, sender));
        }
        let unusable =
            |why: &dyn std::fmt::Display| format!("its reply to {method} is unusable: {why}");
        let result = receiver.await.map_err(|error| unusable(&error))??;
        serde_json::from_str(result.get()).map_err(|error| unusable(&error).into())
    }

    pub async fn read(&self, thread: &ThreadId) -> Reply<Thread> {
        #[derive(Deserialize)]
        struct Read {
            thread: Thread,
        }
        let read: Read = self.call("thread/read", json!({"threadId": thread})).await?;
        Ok(read.thread)
    }

    /// Follows a listing's cursor until `is_enough`.
    async fn pages<T: DeserializeOwned>(
        &self,
        method: &str,
        mut params: Value,
        is_enough: impl Fn(&[T]) -> bool,
    ) -> Reply<Vec<T>> {
        let mut items = Vec::new();
        for _ in 0..MOST_PAGES {
            let page: Page<T> = self.call(method, params.clone()).await?;
            items.extend(page.data);
            match page.next_cursor {
                Some(cursor) if !is_enough(&items) => params["cursor"] = cursor.into(),
                _ => return Ok(items),
            }
        }
        Err(format!("its reply to {method} has no end").into())
    }

    pub async fn loaded(&self) -> Reply<Vec<ThreadId>> {
        self.pages("thread/loaded/list", json!({"limit": 100}), |_| false).await
    }

    /// Subscribes to the thread, loading it if need be. Loading gives it the configuration's
    /// sandbox unless it had a named profile, so `cold` has the settings to restore.
    pub async fn resume(&self, thread: &ThreadId, cold: Option<&Settings>) -> Reply<Resumed> {
        let mut params = json!({"threadId": thread, "excludeTurns": true});
        let recorded = cold.and_then(|it| it.permissions);
        match recorded.filter(|_| cold.is_some_and(|it| !it.has_named_profile)).map(|it| it.files) {
            Some(Files::ReadOnly) => params["sandbox"] = "read-only".into(),
            Some(Files::Workspace) => params["sandbox"] = "workspace-write".into(),
            Some(Files::Any) | None => {}
        }
        let resumed: Resumed = self.call("thread/resume", params).await?;
        if cold.is_some_and(|it| {
            it.is_exceeded_by(resumed.sandbox.permissions(), resumed.sandbox.writable())
        }) {
            let _ = self.unsubscribe(thread).await;
            return Err("it would load the thread with a wider sandbox than it last had"
                .to_owned()
                .into());
        }
        Ok(resumed)
    }

    /// In a sandbox that can write `cwd` and `writable`. As a named profile, it survives unloading.
    pub async fn create(&self, cwd: &Path, writable: &[PathBuf]) -> Reply<Thread> {
        #[derive(Deserialize)]
        struct Started {
            thread: Thread,
        }
        let roots = [&[cwd.to_owned()], writable].concat();
        let params =
            json!({"cwd": cwd, "permissions": ":workspace", "runtimeWorkspaceRoots": roots});
        Ok(self.call::<Started>("thread/start", params).await?.thread)
    }

    pub async fn rename(&self, thread: &ThreadId, name: &str) -> Reply<IgnoredAny> {
        self.call("thread/name/set", json!({"threadId": thread, "name": name})).await
    }

    pub async fn interrupt(&self, thread: &ThreadId, turn: &Turn) -> Reply<IgnoredAny> {
        self.call("turn/interrupt", json!({"threadId": thread, "turnId": turn.id})).await
    }

    pub async fn archive(&self, thread: &ThreadId) -> Reply<IgnoredAny> {
        self.call("thread/archive", json!({"threadId": thread})).await
    }

    pub async fn goal(&self, thread: &ThreadId) -> Reply<Option<Goal>> {
        Ok(self.call::<WithGoal<_>>("thread/goal/get", json!({"threadId": thread})).await?.goal)
    }

    /// As an automatic change, which lends the goal none of the user's authority.
    pub async fn set_goal(&self, thread: &ThreadId, status: GoalStatus) -> Reply<Goal> {
        let params = json!({"threadId": thread, "status": status, "origin": "automatic"});
        Ok(self.call::<WithGoal<_>>("thread/goal/set", params).await?.goal)
    }

    /// Whether a `codex-wake run` has outlived its turn there.
    pub async fn has_job(&self, thread: &ThreadId) -> Reply<bool> {
        #[derive(Deserialize)]
        struct Terminal {
            command: String,
        }
        let params = json!({"threadId": thread});
        let terminals: Vec<Terminal> =
            self.pages("thread/backgroundTerminals/list", params, |_| false).await?;
        Ok(terminals.iter().any(|it| it.command.contains("codex-wake")))
    }

    pub async fn unsubscribe(&self, thread: &ThreadId) -> Reply<IgnoredAny> {
        self.call("thread/unsubscribe", json!({"threadId": thread})).await
    }

    pub async fn add(&self, thread: &ThreadId, client_id: &str, text: &str) -> Reply<IgnoredAny> {
        let input = [json!({"type": "text", "text": text})];
        let params = json!({"threadId": thread, "clientUserMessageId": client_id, "input": input});
        let reply = self.call("thread/queue/add", params).await?;
        let added = &mut self.0.borrow_mut().added;
        added.push_front(text.to_owned());
        added.truncate(ADDS_REMEMBERED);
        Ok(reply)
    }

    pub fn has_added(&self, text: &str) -> bool {
        self.0.borrow().added.iter().any(|it| it == text)
    }

    pub async fn queue(&self, thread: &ThreadId) -> Reply<Vec<Queued>> {
        let params = json!({"threadId": thread, "limit": QUEUE_LIMIT});
        self.pages("thread/queue/list", params, |_| false).await
    }

    /// Returns false if the item had left the queue already.
    pub async fn delete(&self, thread: &ThreadId, item: &Queued) -> Reply<bool> {
        #[derive(Deserialize)]
        struct Deletion {
            deleted: bool,
        }
        let params = json!({"threadId": thread, "queuedSubmissionId": item.id});
        let deletion: Deletion = self.call("thread/queue/delete", params).await?;
        Ok(deletion.deleted)
    }

    pub async fn start(&self, thread: &ThreadId, item: &Queued) -> Reply<IgnoredAny> {
        let params = json!({"threadId": thread, "queuedSubmissionId": item.id});
        self.call("thread/queue/start", params).await
    }

    /// Newest first, back to at least `since`. Each has its first user message, and a queued item
    /// always starts a turn of its own.
    pub async fn turns(&self, thread: &ThreadId, since: i64) -> Reply<Vec<Turn>> {
        let is_enough =
            |turns: &[Turn]| turns.last().and_then(|it| it.started_at).is_some_and(|at| at < since);
        let params = json!({"threadId": thread, "limit": TURNS_A_PAGE});
        self.pages("thread/turns/list", params, is_enough).await
    }

    pub async fn last_turn(&self, thread: &ThreadId) -> Reply<Option<Turn>> {
        let params = json!({"threadId": thread, "limit": 1});
        Ok(self.pages("thread/turns/list", params, |_| true).await?.pop())
    }

    /// Newest first, of one turn or of all.
    pub async fn items(
        &self,
        thread: &ThreadId,
        turn: Option<&str>,
        is_enough: impl Fn(&[Entry]) -> bool,
    ) -> Reply<Vec<Entry>> {
        let params = json!({"threadId": thread, "turnId": turn, "limit": ITEMS_A_PAGE, "sortDirection": "desc"});
        self.pages("thread/items/list", params, is_enough).await
    }
}
