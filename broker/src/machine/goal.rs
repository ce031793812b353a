//! Pausing the thread's goal while a wake waits. The record says that we may have paused it before
//! we do, so no crash leaves it paused for good.

use ipc::chore::GoalNews;
use spool::text::note;
use spool::{EventKind, GoalState, Record, Time};

pub fn hear(record: &mut Record, news: GoalNews, now: Time) {
    let is_active = record.status.is_active();
    let Some(goal) = &mut record.goal else { return };
    let (state, message) = match (goal.state, news) {
        (GoalState::Wanted, GoalNews::Active { identity }) if is_active => {
            goal.identity = Some(note(&identity));
            (GoalState::Pausing, "Pausing its thread's goal")
        }
        (GoalState::Wanted, GoalNews::LeftAlone) => {
            (GoalState::LeftAlone, "Its thread has no active goal to pause")
        }
        (GoalState::Pausing, GoalNews::Paused { at }) => {
            goal.paused_at = Some(at);
            (GoalState::Paused, "Its thread's goal is paused")
        }
        (state, GoalNews::Restored) if state.is_owed_back() => {
            (GoalState::Restored, "Its thread's goal is active again")
        }
        (state, GoalNews::LeftAlone) if state.is_owed_back() => (
            GoalState::LeftAlone,
            "Its thread's goal is no longer as we left it, and stays as it is",
        ),
        _ => return,
    };
    goal.state = state;
    record.log(EventKind::GoalChanged, message, now);
}
