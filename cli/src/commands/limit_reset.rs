use dispatcher::{rollout, usage};
use spool::{Predicate, Time};

use crate::arming::{Condition, Words};
use crate::context::Context;
use crate::error::{Result, refuse};

pub fn condition(context: &Context, words: &Words, _: Time) -> Result<Condition> {
    let thread =
        &words.target.clone()?.thread().ok_or("only a Codex thread has a usage limit")?.thread_id;
    let rollout = rollout::find(&context.places.codex_home, thread);
    let Some(at) =
        rollout.as_deref().and_then(usage::resets_at).and_then(broker::machine::after_reset)
    else {
        refuse!(
            "Codex has recorded no reset time for thread {thread}; take it from /status in Codex, and \
             use `codex-wake at --thread {thread} TIME -- PROMPT`"
        );
    };
    let condition = Condition::new(Predicate::due(at), "limit-reset".to_owned(), 0);
    Ok(Condition { usual_prompt: broker::machine::AFTER_RESET.to_owned(), ..condition })
}
