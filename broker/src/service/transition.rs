//! Runs the machine for one wake, stores the result, and only then acts on it.

use std::time::Duration;

use ipc::codex::{Errand, Goal, Progress, ThreadFacts};
use policy::authority::Authority;
use spool::ack::Ack;
use spool::prompt::Prompt;
use spool::{Error, Lack, Phase, Record, Result, Status, Time};
use tracing::{info, warn};

use super::dispatch::Address;
use super::observe::Subject;
use super::site::{Entry, Pursuit};
use super::{ACK_TIMEOUT, Broker, Job, Key};
use crate::machine::{Event, Need, Refusal, need, step};

/// How far before a wake's creation to look for its turn, in case the clock was set back.
const CLOCK_SLACK: i64 = 24 * 3600;

impl Broker {
    fn authority(&self, key: &Key) -> Authority<'_> {
        Authority {
            root: self.sites[key.site].root(),
            grants: &self.grants,
            codex_home: &self.settings.places.codex_home,
        }
    }

    fn address(&self, key: &Key, record: &Record) -> Option<Address> {
        Some(Address {
            worker: self.authority(key).dispatcher(record).filter(|_| self.settings.dispatch)?,
            thread: record.target.get().ok()?.thread_id.clone(),
        })
    }

    pub(super) fn remembered(&self, key: &Key) -> Option<Record> {
        self.sites[key.site].wakes.get(&key.id)?.record()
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
        let site = &mut self.sites[key.site];
        if site.forget(&key.id).is_none() {
            self.tally.found(record.status);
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
        let Some(to) = self.address(key, record).filter(|_| is_of_use) else {
            return false;
        };
        let reach = self.authority(key).reach(record);
        self.dispatchers.inspect(&to, key.clone(), reach, is_held)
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
        let to = self.address(key, &record);
        let holds = self.authority(key).holds(&record, thread);
        for event in [Event::Judged(holds), event, Event::Tick] {
            if let Err(refusal) = step(&mut record, event, now) {
                return Ok(Err(refusal));
            }
        }
        let follow_up = match (need(&record, now), &to) {
            (Need::Attempt, Some(to)) if self.dispatchers.has_room(to) => Some(Event::Attempt),
            (Need::Attempt | Need::FollowUp | Need::Withdrawal, _) => (self
                .acknowledgement(key, &record))
            .or_else(|| self.dispatchers.unreachable(to.as_ref()?).map(Event::Unreachable)),
            _ => None,
        };
        let is_attempt = follow_up == Some(Event::Attempt);
        if let Some(event) = follow_up {
            // Only a cancellation or an archiving can be refused.
            let _ = step(&mut record, event, now);
        }

        if record.revision != revision {
            if let Err(error) = self.sites[key.site].spool.store(&record) {
                return self.not_stored(key, error).map(|()| Ok(record));
            }
            self.tally.moved(before, (record.status, record.phase()));
        }
        self.pursue(key, &record, to, is_attempt, now);
        if record.revision != revision {
            let what: Vec<_> = record.messages_since(revision).collect();
            info!(wake = %key.id, status = %record.status, "{}", what.join(". "));
        }
        Ok(Ok(record))
    }

    fn not_stored(&mut self, key: &Key, error: Error) -> Result<()> {
        self.set_idle(key);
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
        let thread = &record.target.get().ok().filter(|_| record.phase().is_in_flight())?.thread_id;
        let ack = Ack::read(&self.sites[key.site].spool.acks().ok()?, &key.id).ok()??;
        let turn = ack.turn_id.unwrap_or_default();
        (ack.session_id.as_ref() == Some(thread))
            .then_some(Event::Progress(Progress::Entered { turn }))
    }

    /// Makes what is under way match what the wake needs.
    fn pursue(
        &mut self,
        key: &Key,
        record: &Record,
        to: Option<Address>,
        is_attempt: bool,
        now: Time,
    ) {
        let need = need(record, now);
        let current = self.take_pursuit(key);
        let is_current = match (&need, &current) {
            (Need::File(_) | Need::Process(_), Pursuit::Watch(_)) => true,
            (Need::Attempt, Pursuit::InLine) | (Need::Outcome, Pursuit::Errand(_)) => true,
            (Need::FollowUp, Pursuit::Errand(_)) => !is_attempt,
            (Need::Withdrawal, Pursuit::Errand(errand)) => errand.2 == Goal::Withdraw,
            _ => false,
        };
        let pursuit = if is_current {
            Some(current)
        } else {
            self.end_pursuit(key, current);
            self.begin_pursuit(key, record, need, to, is_attempt)
        };
        let site = &mut self.sites[key.site];
        match pursuit {
            Some(pursuit) => site.remember(key.id.clone(), Entry::new(record, pursuit)),
            None => drop(site.forget(&key.id)),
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
        to: Option<Address>,
        is_attempt: bool,
    ) -> Option<Pursuit> {
        let key = key.clone();
        Some(match (need, to) {
            (Need::Nothing | Need::Outcome, _) => return None,
            (Need::Alarm(at), _) => {
                self.alarms.add(at, key);
                Pursuit::Alarm(at)
            }
            (Need::File(watch), _) => {
                Pursuit::Watch(self.observers.watch_file(Subject::Wake(key), watch))
            }
            (Need::Process(process), _) => {
                Pursuit::Watch(self.observers.watch_process(key, process))
            }
            (Need::Release, _) | (_, None) => Pursuit::Idle,
            (Need::Attempt, Some(to)) => {
                self.dispatchers.join_line(&to, key);
                Pursuit::InLine
            }
            (need @ (Need::FollowUp | Need::Withdrawal), Some(to)) => {
                let goal = match need {
                    Need::Withdrawal => Goal::Withdraw,
                    _ if is_attempt => Goal::Add,
                    _ => Goal::Follow,
                };
                let errand = self.errand(&key, record, &to, goal);
                let ticket = self.dispatchers.send(&to, key, errand);
                Pursuit::Errand(Box::new((to, ticket, goal)))
            }
        })
    }

    fn errand(&self, key: &Key, record: &Record, to: &Address, goal: Goal) -> Errand {
        let recorded = record.ack_timeout_seconds.as_f64().map(Duration::try_from_secs_f64);
        Errand {
            thread: to.thread.clone(),
            prompt: Prompt::new(key.id.clone(), self.sites[key.site].root()),
            reach: self.authority(key).reach(record),
            goal,
            acknowledged: record.phase() == Phase::Sent,
            since: record.created_at.seconds().saturating_sub(CLOCK_SLACK),
            settle: (self.settings.ack_timeout.or(recorded.and_then(Result::ok)))
                .unwrap_or(ACK_TIMEOUT),
        }
    }

    fn take_pursuit(&mut self, key: &Key) -> Pursuit {
        let entry = self.sites[key.site].wakes.get_mut(&key.id);
        entry.map(|entry| std::mem::take(&mut entry.pursuit)).unwrap_or_default()
    }

    fn end_pursuit(&mut self, key: &Key, pursuit: Pursuit) {
        match pursuit {
            Pursuit::Idle | Pursuit::InLine => {}
            Pursuit::Alarm(at) => self.alarms.remove(at, key.clone()),
            Pursuit::Watch(watch) => self.observers.stop(watch),
            Pursuit::Errand(errand) => self.dispatchers.recall(&errand.0, key, errand.1),
        }
    }

    /// Ends whatever is under way for a wake. Its next transition starts what it needs.
    pub(super) fn set_idle(&mut self, key: &Key) {
        let pursuit = self.take_pursuit(key);
        self.end_pursuit(key, pursuit);
    }

    pub(super) fn leave_line(&mut self, key: Key) {
        let entry = self.sites[key.site].wakes.get(&key.id);
        if entry.is_some_and(|entry| matches!(entry.pursuit, Pursuit::InLine)) {
            self.set_idle(&key);
            self.perform(Job::Revisit(key));
        }
    }
}
