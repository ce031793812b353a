//! One wake's way into its session.
//!
//! Each attempt has a key of its own. An attempt that may not have arrived is repeated under the
//! same key, which the gateway takes only once. Only a run that it has given up gets a new one.

use std::time::{Duration, Instant};

use ipc::codex::{Delay, Ending, Progress};
use ipc::openclaw::{SessionErrand, Step};
use serde_json::{Value, json};
use spool::Outcome;
use spool::text::note;

use super::connection::Connection;
use super::history::{Page, Place, Search};
use super::protocol::{RunState, ending};
use crate::Result;

/// The text is in the transcript a little after the event that says that its run has begun.
const AFTER_NEWS: Duration = Duration::from_millis(50);
/// In case news is lost. It is the gateway's own tick.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// A gateway has a limit on its runs too, so a text can wait with no other in its session.
const SURELY_WAITING: Duration = Duration::from_secs(6);

pub struct Run {
    errand: SessionErrand,
    /// This attempt's, and the one that the Python tool gave all of a wake's.
    keys: [String; 2],
    pub look_at: Instant,
    wait: Duration,
    ending: Option<Ending>,
}

impl Run {
    pub fn new(errand: SessionErrand) -> Self {
        let stem = format!("codex-wake:{}", errand.prompt.id);
        // A key holds for the whole gateway, and two roots can have wakes of one id.
        let keys = [format!("{stem}@{}.{}", errand.armed_at, errand.attempt), stem];
        Self { errand, keys, look_at: Instant::now(), wait: AFTER_NEWS, ending: None }
    }

    pub fn hear(&mut self, news: &RunState) {
        if self.keys.contains(&news.run_id) {
            self.ending = self.ending.take().or(news.ending());
            self.wait = AFTER_NEWS;
            self.look_at = self.look_at.min(Instant::now() + AFTER_NEWS);
        }
    }

    pub fn advance(&mut self, gateway: &mut Connection) -> Result<Vec<Progress>> {
        let progress = match self.errand.step {
            Step::Send => vec![self.send(gateway)?],
            Step::Watch => Vec::from_iter(self.watch(gateway)?.map(Progress::Ended)),
            Step::Find | Step::Follow | Step::Withdraw => self.look(gateway)?,
        };
        self.wait = (self.wait * 2).min(LONGEST_WAIT);
        self.look_at = Instant::now() + self.wait;
        Ok(progress)
    }

    fn search(&self) -> Search<'_> {
        let SessionErrand { session_key, attempted_at, .. } = &self.errand;
        Search { session_key, keys: &self.keys, attempted_at: *attempted_at }
    }

    fn send(&mut self, gateway: &mut Connection) -> Result<Progress> {
        // `agent` would create a session that does not exist.
        if !gateway.has_session(&self.errand.session_key)? {
            let reason = "it has no such session; `openclaw sessions` lists them".to_owned();
            return Ok(Progress::Rejected { reason, for_good: true });
        }
        let answer = gateway.call("agent", self.params(), self.errand.patience)?;
        let state: RunState = answer.payload().unwrap_or_default();
        self.ending = state.ending();
        if let Some(refusal) = answer.error.filter(|_| self.ending.is_none()) {
            let for_good = refusal.code == "INVALID_REQUEST";
            return Ok(Progress::Rejected { reason: note(&refusal.message), for_good });
        }
        self.errand.step = Step::Follow;
        Ok(Progress::Sent)
    }

    fn params(&self) -> Value {
        let SessionErrand { agent_id, session_key, prompt, options, .. } = &self.errand;
        let mut params = json!({
            "message": prompt.text_for_session(),
            "agentId": agent_id,
            "sessionKey": session_key,
            "idempotencyKey": self.keys[0],
            "timeout": options.timeout_seconds,
            "deliver": options.deliver,
            // Otherwise a channel that is down would cost the whole turn.
            "bestEffortDeliver": options.deliver,
        });
        for (key, value) in [
            ("replyChannel", &options.reply_channel),
            ("replyTo", &options.reply_to),
            ("replyAccountId", &options.reply_account_id),
            ("thinking", &options.thinking),
        ] {
            if let Some(value) = value {
                params[key] = value.as_str().into();
            }
        }
        params
    }

    fn look(&mut self, gateway: &mut Connection) -> Result<Vec<Progress>> {
        let (step, mut first) = (self.errand.step, self.search().first_page(gateway)?);
        let mut place = self.search().place(gateway, &first)?;
        if step == Step::Withdraw && place != Place::Transcript {
            let params = json!({"sessionKey": self.errand.session_key, "runId": self.keys[0]});
            gateway.call("chat.abort", params, self.errand.patience)?;
            first = self.search().first_page(gateway)?;
            place = self.search().place(gateway, &first)?;
        }
        Ok(match (place, step) {
            (Place::Transcript, _) => {
                (self.errand.step, self.wait) = (Step::Watch, AFTER_NEWS);
                vec![Progress::Entered { turn: self.keys[0].clone() }]
            }
            (Place::Queue, Step::Withdraw) => Vec::new(),
            (Place::Queue, _) => self.while_queued(&first),
            (_, Step::Withdraw) | (Place::Aborted, _) => vec![Progress::Absent],
            (Place::Nowhere, Step::Find) => vec![self.send(gateway)?],
            (Place::Dropped, _) => {
                let error = self.ended(gateway)?.and_then(|it| it.error);
                vec![Progress::Dropped(
                    error.unwrap_or("it stopped while the turn was queued".into()),
                )]
            }
            // The gateway may yet know what became of it.
            (Place::Nowhere | Place::Untold, _) => match self.ended(gateway)? {
                Some(end) if end.outcome == Outcome::Completed => {
                    vec![Progress::Entered { turn: self.keys[0].clone() }, Progress::Ended(end)]
                }
                Some(Ending { error: Some(error), .. }) if place == Place::Nowhere => {
                    vec![Progress::Dropped(error)]
                }
                None if first.is_active() => self.while_queued(&first),
                _ => vec![Progress::Absent],
            },
        })
    }

    fn while_queued(&mut self, first: &Page) -> Vec<Progress> {
        let was_unsure = std::mem::replace(&mut self.errand.step, Step::Follow) == Step::Find;
        let is_waiting = first.runs_other_than(&self.keys[0]) || self.wait > SURELY_WAITING;
        let progress = [
            was_unsure.then_some(Progress::Sent),
            is_waiting.then_some(Progress::Delayed(Delay::Busy)),
        ];
        progress.into_iter().flatten().collect()
    }

    fn ended(&mut self, gateway: &mut Connection) -> Result<Option<Ending>> {
        if self.ending.is_some() {
            return Ok(self.ending.clone());
        }
        let params = json!({"runId": self.keys[0], "timeoutMs": 0});
        Ok(gateway.ask::<RunState>("agent.wait", params)?.ending())
    }

    /// After a restart the gateway knows no earlier run, and resumes it under another id.
    fn watch(&mut self, gateway: &mut Connection) -> Result<Option<Ending>> {
        if self.ending.is_some() {
            return Ok(self.ending.clone());
        }
        let is_idle = !self.search().first_page(gateway)?.is_active();
        let is_overdue = is_idle && self.wait > Duration::from_secs(1);
        // A run's second answer says more than `agent.wait`, and comes just after its end.
        if !is_overdue && (self.wait == AFTER_NEWS || self.errand.options.deliver && is_idle) {
            return Ok(None);
        }
        Ok(self.ended(gateway)?.or(is_overdue.then(|| ending(Outcome::Unknown, None))))
    }
}
