//! `wait` and `watch`. They look when the bus's bell rings, and keep no connection in between.

use std::time::{Duration, Instant};

use mailbox::{Access, Code, Folder, layout};
use serde_json::{Value, json};
use spool::MessageId;
use spool::mail::Awaited;

use super::{Caller, Unused};
use crate::changes::Changes;
use crate::duration;
use crate::error::Result;
use crate::mail::{self, emit, success};
use crate::output::Output;

const LONGEST: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Wait {
    id: MessageId,
    /// received, reply, accepted, declined, completed, failed, cancelled, or answer: a reply or an end
    #[arg(long = "for", value_name = "RECEIPT")]
    condition: Awaited,
    #[arg(long, default_value = "5m", value_name = "DURATION")]
    timeout: String,
    #[command(flatten)]
    pace: Pace,
}

#[derive(clap::Args)]
pub struct Watch {
    id: Option<MessageId>,
    #[arg(long, default_value = "5m", value_name = "DURATION")]
    duration: String,
    #[command(flatten)]
    pace: Pace,
}

#[derive(clap::Args)]
struct Pace {
    /// No effect: a change is seen at once
    #[arg(long, hide = true)]
    interval: Option<f64>,
    #[command(flatten)]
    unused: Unused,
}

enum Look {
    Done(Value),
    /// With the time at which something expires, if anything will.
    Again(Option<f64>),
}

enum End {
    Done(Value),
    TimedOut,
    Interrupted,
}

/// Also returns the number of looks.
fn observe(
    caller: &Caller,
    longest: &str,
    mut look: impl FnMut() -> Result<Look>,
) -> Result<(End, u32)> {
    let longest =
        duration::parse(longest).map_err(|problem| format!("that is not a duration: {problem}"))?;
    if longest > LONGEST {
        return Err(Code::InvalidArgument
            .with("this waits 5 minutes at most; for longer, see `codex-wake messages arm-reply`")
            .into());
    }
    let (until, mut changes) = (Instant::now() + longest, Changes::interruptible()?);
    let bell = caller.bus.root(&caller.context.places)?.join(layout::BELL);
    for observations in 1.. {
        changes.follow_paths([bell.clone()]);
        let expires_at = match look()? {
            Look::Done(result) => return Ok((End::Done(result), observations)),
            Look::Again(expires_at) => expires_at,
        };
        let Some(left) = until.checked_duration_since(Instant::now()) else {
            return Ok((End::TimedOut, observations));
        };
        let now = spool::Time::now().since_epoch().as_secs_f64();
        let to_expiry =
            expires_at.and_then(|at| Duration::try_from_secs_f64(at - now + 0.002).ok());
        changes.wait(Some(to_expiry.map_or(left, |it| it.min(left))))?;
        if changes.is_interrupted()? {
            return Ok((End::Interrupted, observations));
        }
    }
    Ok((End::TimedOut, u32::MAX))
}

fn summary(observations: u32, end: &End) -> Result<Output> {
    success(
        json!({"event": "summary", "observations": observations, "interrupted": matches!(end, End::Interrupted)}),
    )
}

impl Wait {
    pub(super) fn run(&self, caller: &Caller) -> Result<Output> {
        let (end, observations) = observe(caller, &self.timeout, || {
            let (message, Some(observation)) =
                caller.agent(Access::Read)?.observe(&self.id, self.condition)?
            else {
                return Ok(Look::Again(None));
            };
            let mut result = json!(observation);
            (result["event"], result["condition"], result["message"]) =
                ("satisfied".into(), json!(self.condition), json!(message));
            Ok(Look::Done(result))
        })?;
        match end {
            End::Done(result) => success(result),
            End::Interrupted => summary(observations, &end),
            End::TimedOut => {
                let message =
                    "it has not happened yet; wait again, or see `codex-wake messages arm-reply`";
                let error = json!({"code": Code::ObservationTimeout, "message": message});
                let fields = json!({"error": error, "message_id": self.id, "condition": self.condition, "observations": observations});
                Ok(Output::verbatim(mail::line(false, fields)).exiting(10))
            }
        }
    }
}

impl Watch {
    pub(super) fn run(&self, caller: &Caller) -> Result<Output> {
        let mut last = None;
        let (end, observations) = observe(caller, &self.duration, || {
            let agent = caller.agent(Access::Read)?;
            let (observation, messages) = match &self.id {
                Some(id) => agent.show(id).map(|it| (json!({"message": it}), vec![it]))?,
                None => agent.list(Folder::Inbox, 0, 100).map(|it| (json!(it), it.messages))?,
            };
            drop(agent);
            if last.as_ref() != Some(&observation) {
                emit(
                    json!({"event": if last.is_none() { "initial" } else { "changed" }, "observation": observation}),
                )?;
                last = Some(observation);
            }
            let live = messages.iter().filter(|it| {
                it.state.admission == mailbox::Admission::Accepted && it.recovery.is_none()
            });
            Ok(Look::Again(live.map(|it| it.envelope.expires_at).min_by(f64::total_cmp)))
        })?;
        summary(observations, &end)
    }
}
