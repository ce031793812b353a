//! Turns what the dispatchers say, and their comings and goings, into events.

use std::rc::Rc;

use ipc::Ticket;
use ipc::chore::ChoreReport;
use ipc::codex::{CodexReport, Delay, Progress, ThreadFacts};
use ipc::files::FileWatch;
use ipc::launch::Worker;
use ipc::turns::Rest;
use spool::{FileState, Places, Route};

use super::dispatch::{Alike, Subject};
use super::link::Heard;
use super::{BATCH, Broker, Job, Key, observe};
use crate::machine::{Event, Sighting, Slot};

/// A pane dispatcher knows of nothing but its paste, and the others of no pane.
fn can_know(worker: Worker, progress: &Progress) -> bool {
    match progress {
        Progress::Pasted(_) => matches!(worker, Worker::Pane(_)),
        Progress::Dropped(_) => matches!(worker, Worker::Openclaw(..)),
        Progress::Rerouted(to, _) => {
            !matches!(worker, Worker::Openclaw(..)) && *to != Route::Gateway
        }
        _ => !matches!(worker, Worker::Pane(_)),
    }
}

impl Broker {
    pub(super) fn flush_dispatchers(&mut self) {
        for worker in Vec::from_iter(self.dispatchers.all.keys().copied()) {
            if let Worker::Openclaw(id, _) = worker
                && !self.greet_gateway(worker, id)
            {
                continue;
            }
            let dispatcher = self.dispatchers.of(worker);
            let is_wanted = dispatcher.has_line();
            match worker {
                Worker::Codex(home) if dispatcher.link.would_launch(is_wanted) => {
                    let socket = self
                        .grants
                        .codex_home(home, &self.settings.places)
                        .map(Places::control_socket);
                    dispatcher.socket = socket.map(|path| {
                        let state = FileState::of(&path).ok().flatten();
                        FileWatch::unlike(path, state)
                    });
                }
                // One's lease keeps our own app-server running, and the other hears every tick.
                Worker::Headless(_) | Worker::Openclaw(..)
                    if !is_wanted && self.agenda.is_empty() =>
                {
                    dispatcher.link.retire_if_idle()
                }
                _ => {}
            }
            dispatcher.link.flush(&self.launchers, is_wanted);
            dispatcher.drop_empty_lanes();
        }
    }

    pub(super) fn hear_dispatchers(&mut self) {
        let workers: Vec<_> = self.dispatchers.all.keys().copied().collect();
        for worker in workers {
            for _ in 0..BATCH {
                match self.dispatchers.of(worker).link.hear() {
                    Some(Heard::Report(ticket, subject, report)) => {
                        self.reported(worker, ticket, subject, report)
                    }
                    Some(Heard::Lost(subjects)) => self.dispatcher_lost(worker, subjects),
                    None => break,
                }
            }
            for _ in 0..BATCH {
                let Some(key) = self.dispatchers.of(worker).next_in_line() else { break };
                if self.leave_line(&key) {
                    self.perform(Job::Revisit(key));
                }
            }
        }
    }

    fn reported(&mut self, worker: Worker, ticket: Ticket, subject: Subject, report: CodexReport) {
        let dispatcher = self.dispatchers.of(worker);
        let is_last = report.ends_task();
        match (subject, report) {
            (Subject::Inspection(thread), CodexReport::Inspected(facts)) => {
                dispatcher.link.finish(ticket);
                let groups = dispatcher.inspections.remove(&thread).unwrap_or_default();
                self.inspected(groups, facts);
            }
            (Subject::Errand(key), CodexReport::Progress(progress))
                if can_know(worker, &progress) =>
            {
                let is_open =
                    matches!(progress, Progress::Sent | Progress::Delayed(Delay::Unconfirmed));
                let is_just_sent = progress == Progress::Sent;
                if !is_open {
                    dispatcher.undecided.remove(&key);
                }
                if is_last {
                    dispatcher.link.finish(ticket);
                    self.set_idle(&key);
                }
                self.perform(Job::Apply(key.clone(), Event::Progress(progress)));
                if !is_just_sent {
                    self.give_verdicts(&key);
                }
            }
            (Subject::Errand(key), CodexReport::OutOfReach(facts))
                if !matches!(worker, Worker::Openclaw(..)) =>
            {
                dispatcher.link.finish(ticket);
                self.set_idle(&key);
                if self.advance(&key, Event::TurnedBack, Some(&facts)).is_err() {
                    self.agenda.push_back(Job::Revisit(key.clone()));
                }
                self.give_verdicts(&key);
            }
            (Subject::Chore(key, slot), CodexReport::Chore(report)) => {
                let event = match (slot, report) {
                    (Slot::Approval(part), ChoreReport::AwaitsApproval) => {
                        Event::Sighted(part, Sighting::Rest(Rest::AwaitsApproval))
                    }
                    (
                        Slot::FindGoal | Slot::PauseGoal | Slot::RestoreGoal,
                        ChoreReport::Goal(news),
                    ) => Event::Goal(news),
                    _ => return dispatcher.link.lose("its report does not fit its chore"),
                };
                dispatcher.link.finish(ticket);
                self.replace_duty(&key, slot, None);
                self.perform(Job::Apply(key, event));
            }
            _ => dispatcher.link.lose("its report does not fit its task"),
        }
    }

    fn inspected(&mut self, groups: Alike, facts: Option<ThreadFacts>) {
        let facts = facts.map(Rc::new);
        for ((reach, is_held), keys) in groups {
            // A sandbox that the rollout does not show yet is judged at delivery.
            let news = facts.as_ref().filter(|facts| {
                let is_known = facts.sandboxed.is_some() || !facts.cwd.starts_with(&reach.within);
                is_held || is_known && !reach.admits(facts)
            });
            for key in keys {
                match news.map(|facts| Job::Judge(key.clone(), facts.clone())) {
                    Some(job) if self.listeners.contains_key(&key) => self.perform(job),
                    job => self.agenda.extend(job),
                }
                // A cancellation may have overtaken the inspection, and waits for its own answer.
                if !self.dispatchers.is_undecided(&key) {
                    self.give_verdicts(&key);
                }
            }
        }
    }

    fn dispatcher_lost(&mut self, worker: Worker, subjects: Vec<Subject>) {
        let dispatcher = self.dispatchers.of(worker);
        let inspections = std::mem::take(&mut dispatcher.inspections);
        if dispatcher.link.problem.is_some() {
            // The shared daemon's return is an event, so the retries can be far apart.
            dispatcher.socket_watch.take().inspect(|watch| self.observers.stop(*watch));
            let watch =
                |socket| self.observers.watch_file(observe::Subject::Socket(worker), socket);
            dispatcher.socket_watch = dispatcher.socket.take().map(watch);
            self.plan_again(worker);
        }
        self.reassign(subjects);

        // With no shared daemon, the rollout has the same facts.
        for (thread, groups) in inspections {
            let Worker::Codex(home) = worker else {
                self.inspected(groups, None);
                continue;
            };
            for (kind, keys) in groups {
                for key in keys {
                    self.dispatchers.inspect(Worker::Pane(home), &thread, key, kind.clone());
                }
            }
        }
    }

    fn reassign(&mut self, subjects: Vec<Subject>) {
        for subject in subjects {
            let key = match subject {
                Subject::Errand(key) => {
                    self.set_idle(&key);
                    key
                }
                Subject::Chore(key, slot) => {
                    self.replace_duty(&key, slot, None);
                    key
                }
                Subject::Inspection(_) => continue,
            };
            self.perform(Job::Revisit(key));
        }
    }

    /// For the wakes in line for a dispatcher that is away.
    pub(super) fn plan_again(&mut self, worker: Worker) {
        let is_last_resort = matches!(worker, Worker::Headless(_));
        let job = |key: Key| {
            if is_last_resort { Job::Apply(key, Event::RouteClosed) } else { Job::Revisit(key) }
        };
        let mut keys = self.dispatchers.of(worker).disband_lines();
        keys.retain(|key| self.leave_line(key));
        self.agenda.extend(keys.into_iter().map(job));
    }

    /// Codex's shared daemon may be back, so whatever waits for another server can use it.
    pub(super) fn socket_changed(&mut self, shared: Worker) {
        self.dispatchers.of(shared).link.backoff.reset();
        let own = self.dispatchers.all.keys().filter(|it| matches!(it, Worker::Headless(_)));
        for worker in own.copied().collect::<Vec<_>>() {
            if self.dispatchers.is_away(worker) {
                self.plan_again(worker);
                let subjects = self.dispatchers.of(worker).link.take_back();
                self.reassign(subjects);
            }
        }
    }
}
