//! A wake that is asked for, before it is a record.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Deadline, Idempotency, Predicate, Target, Time, WakeId, limits};

/// All that the author of a new wake chooses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arming {
    pub id: WakeId,
    pub created_at: Time,
    pub created_at_ms: Option<i64>,
    pub cwd: PathBuf,
    pub target: Target,
    pub predicate: Predicate,
    pub prompt: String,
    pub idempotency: Option<Idempotency>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Deadline>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pause_goal: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_attempts: Option<u32>,
}

impl Arming {
    pub fn new(
        id: WakeId,
        now: Time,
        cwd: PathBuf,
        target: Target,
        predicate: Predicate,
        prompt: String,
    ) -> Self {
        let (created_at, created_at_ms) = (now, Some(now.millis()));
        let (idempotency, deadline, pause_goal) = (None, None, false);
        Self {
            id,
            created_at,
            created_at_ms,
            cwd,
            target,
            predicate,
            prompt,
            idempotency,
            deadline,
            pause_goal,
            max_attempts: None,
        }
    }

    /// The limits that hold whoever arms a wake, and however.
    pub fn check(&self) -> Result<(), String> {
        let key_bytes = self.idempotency.as_ref().map(|it| it.key.len());
        if self.prompt.trim().is_empty() {
            Err("the prompt is empty; put it after `--`".to_owned())
        } else if self.prompt.len() > limits::PROMPT_BYTES {
            Err(format!(
                "the prompt has {} bytes, and the limit is {}; put the details in a file and name it",
                self.prompt.len(),
                limits::PROMPT_BYTES
            ))
        } else if matches!(self.predicate, Predicate::MailNotice { .. }) {
            Err("only the daemon makes a notice; send mail instead".to_owned())
        } else if self.pause_goal && self.target.thread().is_none() {
            Err("only a Codex thread has a goal; leave out --pause-goal".to_owned())
        } else if key_bytes.is_some_and(|bytes| !(1..=limits::KEY_BYTES).contains(&bytes)) {
            Err(format!("an idempotency key has 1 to {} bytes", limits::KEY_BYTES))
        } else if self.max_attempts.is_some_and(|it| !(1..=limits::ATTEMPTS).contains(&it)) {
            Err(format!("a wake has 1 to {} attempts", limits::ATTEMPTS))
        } else if self.idempotency.as_ref().is_some_and(|it| !it.other.is_empty())
            || self.deadline.as_ref().is_some_and(|it| !it.other.is_empty())
        {
            Err("the request has fields that this version does not know".to_owned())
        } else {
            Ok(())
        }
    }
}
