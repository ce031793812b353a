//! The way into the spool, or into a drop folder.

use std::path::Path;
use std::time::Duration;

use spool::request::Action;
use spool::{Arming, GoalState, Idempotency, Record, Spool, Status, Time, WakeId};

use super::Author;
use crate::addressee::grant_for_person;
use crate::context::{Context, wait_until};
use crate::error::{Result, refuse};
use crate::inbox::{Answer, Inbox};
use crate::listing::{self, Found};

/// An id has 16 random bits a second, so a busy root sees the odd collision.
const ID_TRIES: usize = 32;
/// Enough to start an app-server for it.
const GOAL_PATIENCE: Duration = Duration::from_secs(10);

/// Returns the wake, and whether it is new.
pub fn place(
    context: &Context,
    mut arming: Arming,
    author: &Author,
    thread_cwd: Option<&Path>,
) -> Result<(Found, bool)> {
    for _ in 0..ID_TRIES {
        let record = match author {
            Author::Tool(origin) => Record::new(arming.clone(), origin.clone()),
            Author::Shell => {
                let record = Record::new(arming.clone(), None);
                grant_for_person(context, &record, thread_cwd)?;
                record
            }
        };
        match (try_place(context, &arming, record)?, &arming.idempotency) {
            (Placed::New(found), _) => return Ok((found, true)),
            (Placed::Existing(found), Some(asked)) => {
                return check_repeat(asked, &found.record).map(|()| (found, false));
            }
            (Placed::Existing(_), None) => arming.id = WakeId::random(Time::now())?,
        }
    }
    refuse!("no free wake id was found; try again")
}

/// A turn that ended before the goal was paused would be followed by another.
pub fn wait_for_goal(context: &Context, found: &mut Found) {
    let is_under_way = |it: &Record| {
        let state = it.goal.as_ref().map(|goal| goal.state);
        it.status == Status::Pending
            && it.holds.is_empty()
            && matches!(state, Some(GoalState::Wanted | GoalState::Pausing))
    };
    wait_while(context, found, GOAL_PATIENCE, is_under_way);
}

/// Leaves `found` as the wake is by then.
pub fn wait_while(
    context: &Context,
    found: &mut Found,
    patience: Duration,
    is_under_way: impl Fn(&Record) -> bool,
) {
    if is_under_way(&found.record) {
        let now = || listing::try_find(context, &found.record.id).ok().flatten();
        wait_until(patience, || now().is_none_or(|it| !is_under_way(&it.record)));
        if let Some(later) = now() {
            *found = later;
        }
    }
}

enum Placed {
    New(Found),
    /// Nothing was written: this wake has the id.
    Existing(Found),
}

fn try_place(context: &Context, arming: &Arming, record: Record) -> Result<Placed> {
    let existing = || listing::try_find(context, &arming.id);
    // A repeat may still be waiting in a drop folder.
    if arming.idempotency.is_some()
        && let Some(found) = existing()?
    {
        return Ok(Placed::Existing(found));
    }
    match Spool::create(&context.root).and_then(|spool| spool.add(&record)) {
        Ok(None) => return Ok(Placed::New(Found { record, waits_in: None })),
        Ok(Some(record)) => return Ok(Placed::Existing(Found { record, waits_in: None })),
        Err(error) if error.is_denied() => {}
        Err(error) => return Err(error.into()),
    }
    if let Some(found) = existing()? {
        return Ok(Placed::Existing(found));
    }
    Ok(match Inbox::drop_folder(context)?.ask(context, Action::Arm(arming.clone().into()))? {
        Answer::Waiting(path) => Placed::New(Found { record, waits_in: Some(path) }),
        // A sandbox that began before `.codex` existed cannot see the spool.
        Answer::Taken => Placed::New(existing()?.unwrap_or(Found { record, waits_in: None })),
        Answer::Occupied => Placed::Existing(listing::find(context, &arming.id)?),
    })
}

#[derive(Debug, thiserror::Error)]
pub enum KeyTaken {
    #[error(
        "that idempotency key belongs to {0}, which asks for something else; use another key, or see `codex-wake show {0}`"
    )]
    ForAnother(WakeId),
    #[error("that idempotency key belongs to {0}, which is {1}; use another key")]
    ByEnded(WakeId, Status),
}

fn check_repeat(asked: &Idempotency, existing: &Record) -> Result<()> {
    let (id, status) = (existing.id.clone(), existing.status);
    match existing.idempotency.as_ref().filter(|it| it.asks_the_same(asked)) {
        None => Err(KeyTaken::ForAnother(id).into()),
        Some(_) if !status.is_active() => Err(KeyTaken::ByEnded(id, status).into()),
        Some(_) => Ok(()),
    }
}
