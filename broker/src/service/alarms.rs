//! Wall-clock deadlines. An absolute `CLOCK_REALTIME` timer fires on time across a suspend and
//! follows the clock when it is set.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use spool::Time;

use super::Key;

pub struct Alarms {
    timer: TimerFd,
    set: BTreeSet<(Time, Key)>,
}

impl Alarms {
    pub fn new() -> nix::Result<Self> {
        Ok(Self {
            timer: TimerFd::new(ClockId::CLOCK_REALTIME, TimerFlags::TFD_CLOEXEC)?,
            set: BTreeSet::new(),
        })
    }

    pub fn add(&mut self, at: Time, key: Key) {
        self.set.insert((at, key));
    }

    pub fn remove(&mut self, at: Time, key: Key) {
        self.set.remove(&(at, key));
    }

    pub fn is_due(&self) -> bool {
        self.set.first().is_some_and(|(at, _)| *at <= Time::now())
    }

    pub fn is_due_within(&self, wait: Duration) -> bool {
        self.set.first().is_some_and(|(at, _)| at.since(Time::now()) <= wait)
    }

    pub fn pop_due(&mut self) -> Option<Key> {
        self.is_due().then(|| self.set.pop_first()).flatten().map(|(_, key)| key)
    }

    /// Setting the timer also clears an expiry, so it is never read.
    pub fn arm(&self) -> nix::Result<()> {
        let Some((at, _)) = self.set.first() else {
            return self.timer.unset();
        };
        // Zero would disarm it.
        let at = at.since_epoch().max(Duration::from_nanos(1));
        (self.timer).set(Expiration::OneShot(at.into()), TimerSetTimeFlags::TFD_TIMER_ABSTIME)
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        PollFd::new(self.timer.as_fd(), PollFlags::POLLIN)
    }
}
