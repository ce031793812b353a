//! Polls the paths that send no events. It is a process of its own so that a hung network mount
//! delays no other wake.

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use ipc::Ticket;
use ipc::files::{PollReport, PolledWatch};

use crate::Observer;
use crate::serve::Reports;

struct Task {
    polled: PolledWatch,
    obstacle: Option<String>,
}

#[derive(Default)]
pub struct Polled {
    tasks: HashMap<Ticket, Task>,
    next_round: Option<Instant>,
}

impl Polled {
    fn check(&mut self, ticket: Ticket) -> Option<PollReport> {
        let task = self.tasks.get_mut(&ticket)?;
        let obstacle = match task.polled.watch.look() {
            Ok(Some(met)) => {
                self.stop(ticket);
                return Some(PollReport::Met(met));
            }
            Ok(None) => None,
            Err(error) => Some(error.to_string()),
        };
        self.next_round = self.next_round.or(Instant::now().checked_add(task.polled.every));
        let is_news = obstacle != task.obstacle;
        task.obstacle.clone_from(&obstacle);
        is_news.then_some(PollReport::Obstructed(obstacle))
    }
}

impl Observer for Polled {
    type Task = PolledWatch;
    type Report = PollReport;

    fn start(&mut self, ticket: Ticket, polled: PolledWatch) -> Option<PollReport> {
        let obstacle = None;
        self.tasks.insert(ticket, Task { polled, obstacle });
        self.check(ticket)
    }

    fn stop(&mut self, ticket: Ticket) {
        self.tasks.remove(&ticket);
    }

    fn deadline(&self) -> Option<Instant> {
        self.next_round
    }

    fn observe(&mut self, _: &[bool]) -> io::Result<Reports<PollReport>> {
        if self.next_round.take_if(|at| *at <= Instant::now()).is_none() {
            return Ok(Vec::new());
        }
        let tickets: Vec<_> = self.tasks.keys().copied().collect();
        let report = |ticket| Some((ticket, self.check(ticket)?));
        Ok(tickets.into_iter().filter_map(report).collect())
    }
}
