//! Delivery through the queue of an app-server: Codex's shared daemon, or one of our own.
//!
//! One connection serves every thread. Each thread that has work gets a task of its own, so a slow
//! one delays no other; all of them run on this process's one OS thread.

mod chores;
mod client;
mod connection;
mod courier;
pub mod protocol;
mod reading;
mod rpc;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::os::fd::AsFd;
use std::time::Instant;

use futures::executor::{LocalPool, LocalSpawner};
use futures::task::LocalSpawnExt;
use ipc::codex::CodexTask;
use ipc::{FromWorker, Ticket, ToWorker};
use nix::poll::{PollFd, PollFlags, ppoll};
use spool::ThreadId;

pub use client::Client;
pub use connection::{Connection, connect, peer_pid};
use courier::{Desk, Signal};
use protocol::Incoming;
pub use rpc::{Reply, Rpc};

use crate::{Link, Result};

/// Runs until the broker or Codex ends.
pub fn serve(broker: &Link, mut connection: Connection, is_headless: bool) -> Result<()> {
    let mut tasks = LocalPool::new();
    let mut dispatcher = Dispatcher {
        spawner: tasks.spawner(),
        is_headless,
        rpc: Rpc::default(),
        desks: HashMap::new(),
        threads: HashMap::new(),
    };
    loop {
        // Whatever has arrived is taken up before any task runs, so that a thread's withdrawals
        // are seen together with the deliveries that would load it.
        let mut pings = 0;
        while let Some(message) = broker.try_receive()? {
            match message {
                ToWorker::Start(ticket, task) => dispatcher.start(ticket, task)?,
                ToWorker::Stop(ticket) => dispatcher.stop(ticket),
                ToWorker::Ping => pings += 1,
            }
        }
        while let Some(message) = connection.try_receive()? {
            dispatcher.route(message);
        }
        dispatcher.desks.values().for_each(Desk::ring_if_due);
        tasks.run_until_stalled();

        connection.send(dispatcher.rpc.take_requests())?;
        dispatcher.report(broker)?;
        for _ in 0..pings {
            broker.send(&FromWorker::Pong)?;
        }

        let alarms = dispatcher.desks.values().filter_map(Desk::alarm);
        let deadline = alarms.chain(dispatcher.rpc.deadline()?).min();
        let wait = deadline.map(|at| at.saturating_duration_since(Instant::now()).into());
        let mut fds = [PollFd::new(broker.as_fd(), PollFlags::POLLIN), connection.poll_fd()];
        ppoll(&mut fds, wait, None)?;
    }
}

struct Dispatcher {
    spawner: LocalSpawner,
    is_headless: bool,
    rpc: Rpc,
    desks: HashMap<ThreadId, Desk>,
    threads: HashMap<Ticket, ThreadId>,
}

impl Dispatcher {
    fn start(&mut self, ticket: Ticket, task: CodexTask) -> Result<()> {
        let (thread, signal) = match task {
            CodexTask::Inspect(thread) => (thread, Signal::Inspect(ticket)),
            CodexTask::Deliver(errand) => (errand.thread.clone(), Signal::Start(ticket, errand)),
            CodexTask::Chore(chore) => (chore.thread.clone(), Signal::Chore(ticket, chore)),
            CodexTask::Gateway(_) => return Err("that task is for a gateway".into()),
        };
        let desk = match self.desks.entry(thread.clone()) {
            Entry::Occupied(desk) => desk.into_mut(),
            Entry::Vacant(place) => {
                let (desk, courier) =
                    courier::hire(thread.clone(), self.rpc.clone(), self.is_headless);
                self.spawner.spawn_local(courier.run())?;
                place.insert(desk)
            }
        };
        desk.signal(signal);
        self.threads.insert(ticket, thread);
        Ok(())
    }

    fn stop(&mut self, ticket: Ticket) {
        if let Some(desk) = self.threads.remove(&ticket).and_then(|it| self.desks.get(&it)) {
            desk.signal(Signal::Stop(ticket));
        }
    }

    fn route(&self, message: Incoming) {
        match message {
            Incoming::Reply(id, result) => self.rpc.answer(id, result),
            Incoming::News(thread, news) => {
                if let Some(desk) = self.desks.get(&thread) {
                    desk.signal(Signal::News(news));
                }
            }
            // Questions are for a person, or for the minder where there is none.
            Incoming::Question(_) | Incoming::Other => {}
        }
    }

    fn report(&mut self, broker: &Link) -> Result<()> {
        for (ticket, report) in self.desks.values().flat_map(Desk::take_reports) {
            if report.ends_task() {
                self.threads.remove(&ticket);
            }
            broker.send(&FromWorker::Report(ticket, report))?;
        }
        self.desks.retain(|_, desk| desk.is_staffed());
        Ok(())
    }
}
