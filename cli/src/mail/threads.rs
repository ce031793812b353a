//! Who a thread is. Its rollout says so whichever Codex has it, and no sandbox can write that.

use dispatcher::rollout::{self, Header};
use mailbox::Code;
use mailbox::identity::Identity;
use spool::{Places, ThreadId};

use crate::context::Context;
use crate::error::Result;
use crate::sessions::{self, Failure, Selector, Session, Sources};

#[derive(Debug, thiserror::Error)]
#[error("{failure}")]
pub struct Unselected {
    pub selector: String,
    pub failure: Failure,
}

/// `None` before its first turn.
pub fn recorded(places: &Places, thread: &ThreadId) -> Option<Identity> {
    let path = rollout::find(&places.codex_home, thread)?;
    Some(Identity {
        thread_id: thread.clone(),
        codex_home: places.codex_home.clone(),
        model_provider: Header::of(&path)?.model_provider,
        cwd: rollout::recorded_facts(&path)?.cwd,
    })
}

pub fn caller(places: &Places, thread: Option<&str>) -> Result<Identity> {
    let unknown = |why: &str| Code::IdentityUnavailable.with(why);
    let thread = thread.and_then(|it| it.trim().parse().ok());
    let thread = thread.ok_or_else(|| {
        unknown("CODEX_THREAD_ID does not name a thread; mail is for commands that Codex runs")
    })?;
    Ok(recorded(places, &thread)
        .ok_or_else(|| unknown("Codex has no record of this thread; check CODEX_HOME"))?)
}

pub fn session(context: &Context, sources: &Sources, selector: &str) -> Result<Session> {
    let find =
        || sessions::observe(context, sources).resolve(&Selector::parse(selector)?, true).cloned();
    Ok(find().map_err(|failure| Unselected { selector: selector.to_owned(), failure })?)
}

/// A thread that is named by its id need not be open.
pub fn selected(context: &Context, sources: &Sources, selector: &str) -> Result<Identity> {
    let places = &context.places;
    if let Ok(Selector::Thread(thread)) = Selector::parse(selector)
        && let Some(identity) = recorded(places, &thread)
    {
        return Ok(identity);
    }
    let Session { thread_id, cwd, agent, .. } = session(context, sources, selector)?;
    let live = || {
        let (model_provider, codex_home) = (agent?.model_provider, places.codex_home.clone());
        Some(Identity {
            thread_id: thread_id.clone()?,
            codex_home,
            model_provider,
            cwd: rollout::facts(cwd?, None).cwd,
        })
    };
    let identity = thread_id.as_ref().and_then(|it| recorded(places, it)).or_else(live);
    Ok(identity.ok_or_else(|| {
        Code::IdentityUnavailable
            .with("Codex does not say where that thread works; give it a first prompt")
    })?)
}
