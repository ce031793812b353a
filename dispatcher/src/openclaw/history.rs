//! Where a run's text is, by its session's lasting record.

use serde::Deserialize;
use serde_json::json;

use super::connection::Connection;
use crate::Result;

const FIRST_PAGE: usize = 20;
const LATER_PAGES: usize = 500;
const MOST_PAGES: usize = 200;
/// For the error of the two clocks' comparison.
const SLACK_MS: i64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Transcript,
    Queue,
    /// The gateway stopped, or the run failed, before the text entered a turn.
    Dropped,
    Aborted,
    /// The history reaches back to before the attempt, and does not have it.
    Nowhere,
    /// The history is younger than the attempt: the session has been reset since.
    Untold,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Page {
    messages: Vec<Entry>,
    next_offset: Option<u64>,
    pending_inputs: Pending,
    session_info: Activity,
    in_flight_run: Option<Input>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    idempotency_key: Option<String>,
    timestamp: serde_json::Value,
    #[serde(rename = "__openclaw")]
    envelope: Envelope,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Envelope {
    /// A queued message's own time is that of its arrival, so only this one is in order.
    record_timestamp_ms: Option<i64>,
    kind: Option<String>,
}

impl Entry {
    /// The marker with which a history begins after a reset has only a time of its own.
    fn recorded_at(&self) -> Option<i64> {
        let is_reset = self.envelope.kind.as_deref() == Some("reset");
        self.envelope.record_timestamp_ms.or(self.timestamp.as_i64().filter(|_| is_reset))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pending {
    items: Vec<Input>,
    next_before: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Input {
    run_id: Option<String>,
    state: String,
    accepted_at: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Activity {
    has_active_run: bool,
}

pub struct Search<'a> {
    pub session_key: &'a str,
    /// The run has one of these ids.
    pub keys: &'a [String],
    /// By our clock.
    pub attempted_at: i64,
}

impl Page {
    pub fn is_active(&self) -> bool {
        self.session_info.has_active_run
    }

    pub fn runs_other_than(&self, key: &str) -> bool {
        self.in_flight_run.as_ref().is_some_and(|it| it.run_id.as_deref() != Some(key))
    }
}

impl Search<'_> {
    /// The latest messages, with their texts cut to nothing.
    pub fn first_page(&self, gateway: &mut Connection) -> Result<Page> {
        self.page(gateway, FIRST_PAGE, None)
    }

    fn page(
        &self,
        gateway: &mut Connection,
        limit: usize,
        from: Option<(&str, u64)>,
    ) -> Result<Page> {
        let mut params = json!({"sessionKey": self.session_key, "limit": limit, "maxChars": 1});
        if let Some((key, value)) = from {
            params[key] = value.into();
        }
        gateway.ask("chat.history", params)
    }

    /// A text moves from the queue to the transcript, so they are read in that order.
    pub fn place(&self, gateway: &mut Connection, first: &Page) -> Result<Place> {
        if self.is_in(first) {
            return Ok(Place::Transcript);
        }
        let attempted_at = self.attempted_at.saturating_add(gateway.skew_ms);
        let since = attempted_at.saturating_sub(SLACK_MS);
        let (mut later, mut pending) = (None, None);
        for _ in 0..MOST_PAGES {
            let Pending { items, next_before } = &later.as_ref().unwrap_or(first).pending_inputs;
            pending = items.iter().find(|it| self.is_key(it.run_id.as_deref())).map(Input::place);
            let goes_on = pending.is_none() && items.iter().all(|it| it.accepted_at >= since);
            let Some(before) = next_before.filter(|_| goes_on) else { break };
            later = Some(self.page(gateway, FIRST_PAGE, Some(("pendingBefore", before)))?);
        }
        if pending == Some(Place::Queue) {
            return Ok(Place::Queue);
        }
        let (mut offset, mut is_covered) = (None, false);
        for _ in 0..MOST_PAGES {
            let limit = if offset.is_some() { LATER_PAGES } else { FIRST_PAGE };
            let page = self.page(gateway, limit, offset.map(|it| ("offset", it)))?;
            if self.is_in(&page) {
                return Ok(Place::Transcript);
            }
            let oldest = page.messages.iter().filter_map(Entry::recorded_at).min();
            is_covered |= oldest.is_some_and(|it| it < attempted_at);
            offset = page.next_offset.filter(|_| oldest.is_none_or(|it| it >= since));
            if offset.is_none() {
                break;
            }
        }
        Ok(pending.unwrap_or(if is_covered { Place::Nowhere } else { Place::Untold }))
    }

    fn is_key(&self, text: Option<&str>) -> bool {
        self.keys.iter().any(|it| Some(it.as_str()) == text)
    }

    fn is_in(&self, page: &Page) -> bool {
        let mut keys = page.messages.iter().filter_map(|it| it.idempotency_key.as_deref());
        keys.any(|it| self.is_key(it.strip_suffix(":user")))
    }
}

impl Input {
    fn place(&self) -> Place {
        match self.state.as_str() {
            "interrupted" => Place::Dropped,
            "cancelled" => Place::Aborted,
            _ => Place::Queue,
        }
    }
}
