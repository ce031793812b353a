//! A reading of a thread's status, queue and turns, and what a courier makes of it.

use std::time::{Duration, Instant};

use ipc::Ticket;
use ipc::codex::{CodexReport, Delay, Errand, Goal, Progress};
use spool::prompt::Prompt;
use spool::text::note;

use super::courier::{Admission, Courier, GRACE, Job, rejected, trouble};
use super::protocol::{Entry, Queued, Status, Thread, Turn};
use super::rpc::Reply;

/// Text on its way from the queue into a turn is in neither, while the thread briefly reads idle.
const HANDOVER: Duration = Duration::from_secs(1);
/// Another process sends us no news, and looks at the queue about every ten seconds.
const OTHER_OWNER_POLL: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(10)];
const OTHER_OWNER_HANDOVER: Duration = Duration::from_secs(15);
/// How long to poll a turn that runs in another process for its outcome.
const OTHER_OWNER_WATCH: Duration = Duration::from_secs(600);
const AFTER_ERROR: Duration = Duration::from_secs(10);

impl Courier {
    pub async fn survey(&mut self) {
        let unsettled = self.errands(|job| job.turn.is_none() || !self.is_subscribed);
        if unsettled.is_empty() {
            return;
        }
        if let Err(refusal) = self.take_reading(&unsettled).await {
            for (ticket, _) in unsettled {
                if refusal.is_for_good() {
                    self.progress(ticket, rejected(&refusal));
                } else {
                    self.progress(ticket, Progress::Delayed(trouble(&refusal)));
                    self.look_again_in(AFTER_ERROR);
                }
            }
        }
    }

    async fn take_reading(&mut self, unsettled: &[(Ticket, Errand)]) -> Reply<()> {
        let mut thread = self.rpc.read(&self.thread).await?;
        // Text moves from the queue to a turn, so they are read in that order.
        let mut queue = self.rpc.queue(&self.thread).await?;
        let (mut waiting, mut missing) = (Vec::new(), Vec::new());
        let mut withdrawals_first: Vec<_> = unsettled.iter().collect();
        withdrawals_first.sort_by_key(|(_, errand)| errand.goal != Goal::Withdraw);
        for (ticket, errand) in withdrawals_first {
            let is_its = |item: &Queued| item.prompt().as_ref() == Some(&errand.prompt);
            let Some(place) = queue.iter().position(is_its) else {
                missing.push((*ticket, errand));
                continue;
            };
            let is_attended =
                self.is_subscribed && self.job(*ticket).is_some_and(|job| job.is_admitted);
            let farewell = match errand.goal {
                Goal::Withdraw | Goal::Watch => Some(CodexReport::Progress(Progress::Absent)),
                _ if is_attended => None,
                // Queued text waits until something loads its thread.
                _ => match self.admit(*ticket, &errand.reach, &thread).await? {
                    Admission::OutOfReach(facts) => Some(CodexReport::OutOfReach(facts)),
                    Admission::OtherOwner => None,
                    Admission::Here => {
                        thread = self.rpc.read(&self.thread).await?;
                        None
                    }
                },
            };
            match farewell {
                None => waiting.push(*ticket),
                Some(report) if self.rpc.delete(&self.thread, &queue.remove(place)).await? => {
                    self.report(*ticket, report);
                }
                Some(_) => missing.push((*ticket, errand)),
            }
        }

        if let Some(since) = missing.iter().map(|(_, errand)| errand.since).min() {
            let turns = self.rpc.turns(&self.thread, since).await?;
            for (ticket, errand) in missing {
                match turns.iter().position(|turn| turn.holds(&errand.prompt)) {
                    Some(place) => {
                        self.follow_turn(ticket, &thread.status, &turns[place], place == 0).await
                    }
                    None => self.miss(ticket, errand, &thread, turns.first()).await?,
                }
            }
        }
        if !waiting.is_empty() {
            self.push_on(&waiting, &thread.status, &queue).await;
        }
        let youngest = self.jobs.iter().map(|job| job.started.elapsed()).min();
        if let (Status::NotLoaded, Some(age)) = (&thread.status, youngest) {
            self.look_again_in((age / 4).clamp(OTHER_OWNER_POLL[0], OTHER_OWNER_POLL[1]));
        }
        Ok(())
    }

    async fn follow_turn(&mut self, ticket: Ticket, status: &Status, turn: &Turn, is_latest: bool) {
        self.progress(ticket, Progress::Entered { turn: note(&turn.id) });
        let is_overdue = |job: &mut Job| job.started.elapsed() > OTHER_OWNER_WATCH;
        if turn.outcome().is_some() || !is_latest || status.is_idle() && turn.was_cut_off() {
            self.conclude(ticket, turn).await;
        } else if *status == Status::NotLoaded && self.job(ticket).is_some_and(is_overdue) {
            self.progress(ticket, Progress::Absent);
        } else {
            self.tell_status(status);
        }
    }

    /// For text that is in neither the queue nor a turn.
    async fn miss(
        &mut self,
        ticket: Ticket,
        errand: &Errand,
        thread: &Thread,
        latest: Option<&Turn>,
    ) -> Reply<()> {
        let is_unfinished = latest.is_some_and(|turn| turn.outcome().is_none());
        let (is_idle, handover) = match &thread.status {
            // The turn runs in another process, or did until that died. Only loading the thread tells.
            Status::NotLoaded
                if is_unfinished && !matches!(errand.goal, Goal::Withdraw | Goal::Watch) =>
            {
                let admission = self.admit(ticket, &errand.reach, thread).await?;
                (matches!(admission, Admission::OutOfReach(_)), OTHER_OWNER_HANDOVER)
            }
            Status::NotLoaded if errand.acknowledged => (true, OTHER_OWNER_HANDOVER),
            Status::NotLoaded => (true, HANDOVER),
            status => (status.is_idle(), HANDOVER),
        };
        let Some(job) = self.job(ticket) else { return Ok(()) };
        let missing_for = job.missing_since.get_or_insert_with(Instant::now).elapsed();
        job.absent_since = is_idle.then(|| job.absent_since.unwrap_or_else(Instant::now));
        let needed = if job.errand.acknowledged { handover } else { handover.max(errand.settle) };
        let left = job.absent_since.map(|since| needed.saturating_sub(since.elapsed()));
        // What Codex said of a failed add explains more than that the text is missing.
        let is_explained = matches!(job.delay, Some(Delay::Error(_)));
        if left == Some(Duration::ZERO) {
            return self.settle(ticket, errand).await;
        }
        left.inspect(|left| self.look_again_in(*left));
        // A turn that is still in its hooks may be about to get our text.
        if missing_for < HANDOVER || !is_idle && latest.is_some_and(Turn::is_starting) {
            self.look_again_in(HANDOVER);
        } else if !is_explained {
            self.progress(ticket, Progress::Delayed(Delay::Unconfirmed));
        }
        Ok(())
    }

    /// A paste can join a turn that is under way, where only the full transcript shows it.
    async fn settle(&mut self, ticket: Ticket, errand: &Errand) -> Reply<()> {
        let is_too_old =
            |entry: &Entry| entry.started_at_ms.is_some_and(|at| at / 1000 < errand.since);
        let entries =
            self.rpc.items(&self.thread, None, |it| it.last().is_some_and(is_too_old)).await?;
        let holds_it = |entry: &&Entry| {
            entry.item.user_text().and_then(|it| Prompt::find(&it)).as_ref() == Some(&errand.prompt)
        };
        if let Some(entry) = entries.iter().find(holds_it) {
            self.progress(ticket, Progress::Entered { turn: note(&entry.turn_id) });
        }
        self.progress(ticket, Progress::Absent);
        Ok(())
    }

    /// For text that is still in the queue. An idle thread with a queue was paused by Esc.
    async fn push_on(&mut self, tickets: &[Ticket], status: &Status, queue: &[Queued]) {
        let delay = match queue.first() {
            Some(first) if status.is_idle() && queue.iter().all(Queued::is_ours) => {
                // This fails if a turn has begun meanwhile. The next reading tells.
                let started = self.rpc.start(&self.thread, first).await;
                self.look_again_in(if started.is_ok() { GRACE } else { HANDOVER });
                started.err().filter(|refusal| !refusal.is_busy()).as_ref().map(trouble)
            }
            _ if status.is_idle() => Some(Delay::Paused),
            _ if *status == Status::NotLoaded => Some(Delay::OtherOwner),
            _ if !status.flags().is_empty() => Some(Delay::AwaitingUser),
            _ => Some(Delay::Busy),
        };
        for ticket in tickets {
            if let Some(job) = self.job(*ticket) {
                (job.missing_since, job.absent_since) = (None, None);
            }
            self.progress(*ticket, Progress::Sent);
            if let Some(delay) = &delay {
                self.progress(*ticket, Progress::Delayed(delay.clone()));
            }
        }
    }
}
