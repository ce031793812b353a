//! Runs the machine for one wake, stores the result, and only then acts on it.

use std::time::Duration;

use ipc::codex::{Goal, Progress, ThreadFacts};
use spool::ack::Ack;
use spool::{Error, Lack, Phase, Record, Result, Status, Time};
use tracing::{info, warn};

use super::routing::Plan;
use super::site::{Pursuit, Underway};
use super::{Broker, Key, rate};
use crate::machine::{Event, Need, Refusal, duties, follow_up, need, next_tick, sends_tick, step};

/// How soon to look again at a deadline that has passed before its observers have reported.
pub const WHILE_OBSERVERS_LOOK: Duration = Duration::from_millis(20);

impl Broker {
    pub(super) fn remembered(&self, key: &Key) -> Option<Record> {
        self.sites[key.site].remembered(&key.id)
    }

    /// For a wake that we hold.
    pub(super) fn advance(
        &mut self,
        key: &Key,
        event: Event,
        thread: Option<&ThreadFacts>,
    ) -> Result<()> {
        match self.remembered(key) {
            Some(record) => self.transition(key, record, event, thread).map(drop),
            None => Ok(()),
        }
    }

    /// For a wake that has just been read from the spool. Returns whether Codex was asked about it.
    pub(super) fn take_up(&mut self, key: &Key, record: Record) -> Result<bool> {
        self.set_idle(key);
        self.end_duties(key);
        if record.status == Status::Submitted || record.phase().is_in_flight() {
            self.rates.count(&record, record.updated_at, Time::now());
        }
        let site = &mut self.sites[key.site];
        if site.forget(&key.id).is_none() {
            site.tally.found(record.status);
            if site.is_ready && record.status == Status::Pending {
                let is_from_sandbox = record.origin.is_some();
                info!(wake = %key.id, status = %record.status, is_from_sandbox, "Armed");
            }
        }
        let record = self.transition(key, record, Event::Tick, None)?;
        Ok(record.is_ok_and(|record| self.inspect(key, &record)))
    }

    /// Asks Codex whether the wake's thread is within its reach, well before it is due.
    pub(super) fn inspect(&mut self, key: &Key, record: &Record) -> bool {
        let is_held = record.holds.iter().any(|hold| hold.needs == Lack::Thread);
        let is_of_use = (record.status == Status::Pending || is_held) && !record.is_foreign();
        let inspector = self.inspector(key, record).filter(|_| is_of_use);
        let Some((worker, thread)) = inspector.zip(record.thread_id()) else {
            return false;
        };
        let reach = self.authority(key).reach(record);
        self.dispatchers.inspect(worker, thread, key.clone(), (reach, is_held));
        true
    }

    /// All that follows from one event costs one write.
    pub(super) fn transition(
        &mut self,
        key: &Key,
        mut record: Record,
        event: Event,
        thread: Option<&ThreadFacts>,
    ) -> Result<Result<Record, Refusal>> {
        let now = Time::now();
        let (revision, before) = (record.revision, (record.status, record.phase()));
        if let Event::Progress(Progress::Ended(ending)) = &event
            && let Some(next) = follow_up(&record, ending, now)
            && let Err(error) = self.sites[key.site].spool.add(&next)
        {
            return self.not_stored(key, error).map(|()| Ok(record));
        }
        let holds = self.authority(key).holds(&record, thread);
        for event in [Event::Judged(holds), event, Event::Tick] {
            if let Err(refusal) = step(&mut record, event, now) {
                return Ok(Err(refusal));
            }
        }
        if let Err(error) = self.send_tick(key, &mut record, now) {
            return self.not_stored(key, error).map(|()| Ok(record));
        }
        let attempt = self.go_on(key, &mut record, now);

        if record.revision != revision {
            if let Err(error) = self.sites[key.site].store(&record) {
                return self.not_stored(key, error).map(|()| Ok(record));
            }
            self.sites[key.site].tally.moved(before, (record.status, record.phase()));
        }
        self.pursue(key, &record, attempt, now);
        if record.revision != revision {
            let what: Vec<_> = record.messages_since(revision).collect();
            info!(wake = %key.id, status = %record.status, "{}", what.join(". "));
        }
        Ok(Ok(record))
    }

    fn send_tick(&self, key: &Key, record: &mut Record, now: Time) -> Result<()> {
        let Some(tick) = next_tick(record, now) else { return Ok(()) };
        let spool = &self.sites[key.site].spool;
        let previous = record.last_tick_id().map(|id| spool.lookup(&id)).transpose()?;
        let previous = previous.and_then(|it| Some(it.record?.status));
        if sends_tick(previous) {
            spool.add(&tick)?;
        }
        for event in [Event::Ticked(previous), Event::Tick] {
            let _ = step(record, event, now);
        }
        Ok(())
    }

    /// When a wake that is ready to be sent may go, if its thread has had too many.
    fn capped_until(&self, record: &Record, need: &Need, now: Time) -> Option<Time> {
        let most = self.grants.limits.wakes_per_hour.get();
        (*need == Need::Attempt).then(|| self.rates.held_until(record, most, now))?
    }

    /// Adds what the broker knows itself. Returns the plan of an attempt, if it has begun one.
    fn go_on(&self, key: &Key, record: &mut Record, now: Time) -> Option<Plan> {
        let need = need(record, now);
        let plan = self.plan(key, record, &need);
        let (event, attempt) = match plan {
            _ if self.capped_until(record, &need, now).is_some() => {
                (Event::Unreachable(rate::explain(self.grants.limits.wakes_per_hour.get())), None)
            }
            Some(plan) if need == Need::Attempt && self.dispatchers.has_room(&plan.to) => {
                (Event::Attempt(plan.route), Some(plan))
            }
            _ => {
                let obstacle = || self.dispatchers.obstacle(&plan?.to, need == Need::Attempt);
                (
                    self.acknowledgement(key, record)
                        .or_else(|| obstacle().map(Event::Unreachable))?,
                    None,
                )
            }
        };
        // Only a cancellation or an archiving can be refused.
        let _ = step(record, event, now);
        attempt
    }

    fn not_stored(&mut self, key: &Key, error: Error) -> Result<()> {
        self.set_idle(key);
        self.end_duties(key);
        let site = &mut self.sites[key.site];
        let Error::Malformed { reason, .. } = &error else {
            return Err(error);
        };
        // The record has outgrown the limit, which no retry will change.
        site.forget(&key.id);
        for (_, folder) in site.spool.folders() {
            if folder.stat(key.id.file_name()).is_some() {
                folder.set_aside(key.id.file_name(), reason)?;
            }
        }
        warn!("{error}; set aside");
        Ok(())
    }

    /// The hook's word that the text entered a turn of the right thread.
    fn acknowledgement(&self, key: &Key, record: &Record) -> Option<Event> {
        let thread = record.thread_id().filter(|_| record.phase().is_in_flight())?;
        let ack = Ack::read(&self.sites[key.site].spool.acks().ok()?, &key.id).ok()??;
        let turn = ack.turn_id.unwrap_or_default();
        (ack.session_id.as_ref() == Some(thread))
            .then_some(Event::Progress(Progress::Entered { turn }))
    }

    /// Makes what is under way match what the wake needs.
    fn pursue(&mut self, key: &Key, record: &Record, attempt: Option<Plan>, now: Time) {
        self.mind_mail(key, record);
        if record.phase() == Phase::Withdrawn {
            self.rates.forget(record);
        }
        let need = need(record, now);
        let need = self.capped_until(record, &need, now).map_or(need, Need::Alarm);
        let current = self.take_pursuit(key);
        let is_current = match (&need, &current) {
            _ if attempt.is_some() => false,
            (Need::Attempt, Pursuit::InLine) => true,
            (Need::FollowUp | Need::Outcome, Pursuit::Errand(_)) => true,
            (Need::Withdrawal, Pursuit::Errand(underway)) => underway.withdraws,
            _ => false,
        };
        let pursuit = match attempt {
            _ if is_current => Some(current),
            attempt => {
                self.end_pursuit(key, current);
                attempt.iter().for_each(|_| self.rates.count(record, now, now));
                let sent = attempt.and_then(|plan| self.send(key, record, plan));
                sent.or_else(|| self.begin_pursuit(key, record, need, now))
            }
        };
        let duties = self.assign(key, record, duties(record, now));
        let site = &mut self.sites[key.site];
        match pursuit {
            None if duties.is_empty() => drop(site.forget(&key.id)),
            _ => site.remember(record, key.id.clone(), pursuit.unwrap_or_default(), duties),
        }
        if !self.dispatchers.is_undecided(key) && !record.status.is_active() {
            self.give_verdicts(key);
        }
    }

    /// `None` if the broker is done with the wake.
    fn begin_pursuit(
        &mut self,
        key: &Key,
        record: &Record,
        need: Need,
        now: Time,
    ) -> Option<Pursuit> {
        let plan = self.plan(key, record, &need);
        Some(match (need, plan) {
            (Need::Nothing, _) | (Need::Outcome, None) => return None,
            (Need::Alarm(at), _) => {
                let at = if at > now { at } else { now.plus(WHILE_OBSERVERS_LOOK).unwrap_or(at) };
                self.alarms.add(at, key.clone());
                Pursuit::Alarm(at)
            }
            (_, None) => Pursuit::Idle,
            (Need::Attempt, Some(plan)) => {
                self.dispatchers.join_line(&plan.to, key.clone());
                Pursuit::InLine
            }
            (_, Some(plan)) => self.send(key, record, plan)?,
        })
    }

    fn send(&mut self, key: &Key, record: &Record, plan: Plan) -> Option<Pursuit> {
        let (to, withdraws) = (plan.to, plan.goal == Goal::Withdraw);
        let errand = self.errand(key, record, plan.goal)?;
        let ticket = self.dispatchers.send(&to, key.clone(), errand, withdraws);
        Some(Pursuit::Errand(Box::new(Underway { to, ticket, withdraws })))
    }

    fn take_pursuit(&mut self, key: &Key) -> Pursuit {
        let entry = self.sites[key.site].wakes.get_mut(&key.id);
        entry.map(|entry| std::mem::take(&mut entry.pursuit)).unwrap_or_default()
    }

    fn end_pursuit(&mut self, key: &Key, pursuit: Pursuit) {
        match pursuit {
            Pursuit::Idle | Pursuit::InLine => {}
            Pursuit::Alarm(at) => self.alarms.remove(at, key.clone()),
            Pursuit::Errand(it) => self.dispatchers.recall(&it.to, key, it.ticket),
        }
    }

    /// Ends whatever is under way for a wake, apart from its duties. Its next transition starts what it needs.
    pub(super) fn set_idle(&mut self, key: &Key) {
        let pursuit = self.take_pursuit(key);
        self.end_pursuit(key, pursuit);
    }

    /// Returns whether the wake was still in a dispatcher's line.
    pub(super) fn leave_line(&mut self, key: &Key) -> bool {
        let entry = self.sites[key.site].wakes.get(&key.id);
        let is_in_line = entry.is_some_and(|entry| matches!(entry.pursuit, Pursuit::InLine));
        if is_in_line {
            self.set_idle(key);
        }
        is_in_line
    }
}
