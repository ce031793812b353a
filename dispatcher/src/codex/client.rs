//! A connection for a caller that does one thing at a time: the CLI, and the minder.

use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use nix::poll::ppoll;

use super::protocol::Incoming;
use super::{Connection, Rpc};
use crate::Result;

pub struct Client {
    connection: Connection,
    rpc: Rpc,
    patience: Duration,
    declines: bool,
    has_news: bool,
}

impl Client {
    pub fn open(stream: UnixStream, patience: Duration) -> Result<Self> {
        let connection = Connection::open(stream, Some(Instant::now() + patience))?;
        Ok(Self { connection, rpc: Rpc::default(), patience, declines: false, has_news: false })
    }

    /// For a server that no person watches. Nothing is ever approved.
    pub fn declining_approvals(self) -> Self {
        Self { declines: true, ..self }
    }

    /// The outer error is the connection's; what Codex replied is for `calls` to return.
    pub fn run<T>(&mut self, calls: impl AsyncFnOnce(&Rpc) -> T) -> Result<T> {
        let (rpc, give_up_at) = (self.rpc.clone(), Instant::now() + self.patience);
        let mut calls = pin!(calls(&rpc));
        loop {
            // Only a reply can move the calls on, and they are polled after every one.
            if let Poll::Ready(value) = calls.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                return Ok(value);
            }
            if !self.exchange(Some(give_up_at))? {
                return Err("Codex does not answer".into());
            }
        }
    }

    /// Returns whether any thread has changed since the last call.
    pub fn wait_for_news(&mut self, until: Option<Instant>) -> Result<bool> {
        while !self.has_news && self.exchange(until)? {}
        Ok(std::mem::take(&mut self.has_news))
    }

    pub fn idle_for(&mut self, time: Duration) -> Result<()> {
        let until = Instant::now() + time;
        while self.exchange(Some(until))? {}
        Ok(())
    }

    /// Returns false once the time is up.
    fn exchange(&mut self, until: Option<Instant>) -> Result<bool> {
        let wait = until.map(|at| at.saturating_duration_since(Instant::now()));
        self.connection.send(self.rpc.take_requests())?;
        let mut has_heard = false;
        while let Some(message) = self.connection.try_receive()? {
            has_heard = true;
            match message {
                Incoming::Reply(id, reply) => self.rpc.answer(id, reply),
                Incoming::News(..) => self.has_news = true,
                Incoming::Question(question) if self.declines => {
                    self.connection.send([question.refusal()])?
                }
                Incoming::Question(_) | Incoming::Other => {}
            }
        }
        if !has_heard {
            ppoll(&mut [self.connection.poll_fd()], wait.map(Into::into), None)?;
        }
        Ok(wait != Some(Duration::ZERO))
    }
}
