//! Every call that the dispatcher can make. Many can be under way at once.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use spool::ThreadId;
use spool::prompt::Prompt;

use super::protocol::{Page, Queued, Refusal, Resumed, Thread, Turn};

/// Loading a thread starts its MCP servers, which can take a while.
const PATIENCE: Duration = Duration::from_secs(90);
/// Codex holds at most this many items in a queue, so one page shows them all.
const QUEUE_LIMIT: u32 = 100;
const TURNS_A_PAGE: u32 = 20;

pub type Reply<T> = Result<T, Refusal>;
type Caller = oneshot::Sender<Reply<Box<RawValue>>>;

#[derive(Clone, Default)]
pub struct Rpc(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    last_id: u64,
    requests: Vec<String>,
    waiting: BTreeMap<u64, (Instant, Caller)>,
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
        let unusable = |why: &dyn std::fmt::Display| Refusal {
            message: format!("its reply to {method} is unusable: {why}"),
        };
        let result = receiver.await.map_err(|error| unusable(&error))??;
        serde_json::from_str(result.get()).map_err(|error| unusable(&error))
    }

    pub async fn read(&self, thread: &ThreadId) -> Reply<Thread> {
        #[derive(Deserialize)]
        struct Read {
            thread: Thread,
        }
        let read: Read = self.call("thread/read", json!({"threadId": thread})).await?;
        Ok(read.thread)
    }

    /// Loads the thread if need be, with the settings that it had, and subscribes to it.
    pub async fn resume(&self, thread: &ThreadId) -> Reply<Resumed> {
        let params = json!({"threadId": thread, "excludeTurns": true});
        self.call("thread/resume", params).await
    }

    pub async fn unsubscribe(&self, thread: &ThreadId) -> Reply<IgnoredAny> {
        self.call("thread/unsubscribe", json!({"threadId": thread})).await
    }

    pub async fn add(&self, thread: &ThreadId, prompt: &Prompt) -> Reply<IgnoredAny> {
        let input = [json!({"type": "text", "text": prompt.text()})];
        let params = json!({"threadId": thread, "clientUserMessageId": prompt.id, "input": input});
        self.call("thread/queue/add", params).await
    }

    pub async fn queue(&self, thread: &ThreadId) -> Reply<Vec<Queued>> {
        let (mut items, mut cursor) = (Vec::new(), None);
        loop {
            let params = json!({"threadId": thread, "limit": QUEUE_LIMIT, "cursor": cursor});
            let page: Page<Queued> = self.call("thread/queue/list", params).await?;
            items.extend(page.data);
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(items);
            }
        }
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
        let (mut turns, mut cursor) = (Vec::new(), None);
        loop {
            let params = json!({"threadId": thread, "limit": TURNS_A_PAGE, "cursor": cursor});
            let page: Page<Turn> = self.call("thread/turns/list", params).await?;
            turns.extend(page.data);
            cursor = page.next_cursor;
            let oldest = turns.last().and_then(|turn| turn.started_at);
            if cursor.is_none() || oldest.is_some_and(|started| started < since) {
                return Ok(turns);
            }
        }
    }
}
