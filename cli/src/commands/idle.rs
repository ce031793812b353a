use dispatcher::rollout;
use spool::{Predicate, ThreadId, Time};

use crate::addressee;
use crate::arming::{Condition, Words};
use crate::context::Context;
use crate::error::{Result, refuse};

pub fn condition(context: &Context, words: &Words, _: Time) -> Result<Condition> {
    let thread_id = addressee::thread_named(context, words.single("a thread")?)?;
    if words.target.as_ref().is_ok_and(|it| it.thread().is_some_and(|it| it.thread_id == thread_id))
    {
        refuse!("a thread cannot wait for itself; name another from `codex-wake sessions list`");
    }
    let Some(registered_rollout_size) = rollout_size(context, &thread_id) else {
        refuse!(
            "thread {thread_id} has had no turn yet; give it one, or see `codex-wake app candidates`"
        );
    };
    let intent = format!("idle {thread_id}");
    Ok(Condition::new(Predicate::ThreadIdle { thread_id, registered_rollout_size }, intent, 1))
}

pub fn rollout_size(context: &Context, thread: &ThreadId) -> Option<u64> {
    Some(rollout::find(&context.places.codex_home, thread)?.metadata().ok()?.len())
}
