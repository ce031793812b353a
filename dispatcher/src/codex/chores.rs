//! What a courier does for a thread besides deliveries. It does one thing at a time, so a goal is
//! never restored ahead of its pause.

use ipc::Ticket;
use ipc::chore::{Chore, ChoreReport, GoalNews, Work};
use ipc::codex::{CodexReport, Reach};

use super::courier::{Courier, recorded_facts};
use super::protocol::{Goal, GoalStatus, Status};
use super::rpc::Reply;

impl Courier {
    pub async fn take_on(&mut self, ticket: Ticket, Chore { reach, work, .. }: Chore) {
        match work {
            Work::KeepLoaded => {
                self.keeping.push(ticket);
                // A thread that is not loaded here has no job here either.
                let _ = self.subscribe_if_loaded(&reach).await;
            }
            Work::AwaitApproval => {
                self.awaiting_approval.push(ticket);
                if let Ok(thread) = self.rpc.read(&self.thread).await {
                    self.tell_of_approval(&thread.status);
                }
            }
            // Codex refuses if it has no goals, or no such thread.
            work => {
                let news = self.tend_goal(&reach, work).await.unwrap_or(GoalNews::LeftAlone);
                self.report(ticket, CodexReport::Chore(ChoreReport::Goal(news)));
            }
        }
    }

    pub fn tell_of_approval(&mut self, status: &Status) {
        if !status.flags().is_empty() && !self.is_headless {
            for ticket in std::mem::take(&mut self.awaiting_approval) {
                self.report(ticket, CodexReport::Chore(ChoreReport::AwaitsApproval));
            }
        }
    }

    async fn subscribe_if_loaded(&mut self, reach: &Reach) -> Reply<()> {
        let thread = self.rpc.read(&self.thread).await?;
        if thread.status != Status::NotLoaded && reach.admits(&recorded_facts(&thread)) {
            self.rpc.resume(&self.thread, None).await?;
            self.is_subscribed = true;
        }
        Ok(())
    }

    async fn tend_goal(&mut self, reach: &Reach, work: Work) -> Reply<GoalNews> {
        let is_in_reach = reach.admits(&recorded_facts(&self.rpc.read(&self.thread).await?));
        let Some(goal) = self.rpc.goal(&self.thread).await?.filter(|_| is_in_reach) else {
            return Ok(GoalNews::LeftAlone);
        };
        let is_it = |identity: &String| *identity == identity_of(&goal);
        Ok(match (work, goal.status) {
            (Work::FindGoal, GoalStatus::Active) => {
                GoalNews::Active { identity: identity_of(&goal) }
            }
            (Work::PauseGoal { identity }, GoalStatus::Active) if is_it(&identity) => {
                GoalNews::Paused {
                    at: self.rpc.set_goal(&self.thread, GoalStatus::Paused).await?.updated_at,
                }
            }
            // We were stopped before we could say so.
            (Work::PauseGoal { identity }, GoalStatus::Paused) if is_it(&identity) => {
                GoalNews::Paused { at: goal.updated_at }
            }
            (Work::RestoreGoal { identity, paused_at }, GoalStatus::Paused)
                if is_it(&identity) && paused_at.is_none_or(|at| at == goal.updated_at) =>
            {
                self.rpc.set_goal(&self.thread, GoalStatus::Active).await?;
                GoalNews::Restored
            }
            _ => GoalNews::LeftAlone,
        })
    }
}

fn identity_of(goal: &Goal) -> String {
    let Goal { objective, token_budget, created_at, .. } = goal;
    spool::digest(format!("{created_at} {token_budget:?} {objective}"))[..32].to_owned()
}
