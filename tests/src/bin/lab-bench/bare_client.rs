//! The floor for a delivery: one thread on an open connection that waits for the event itself.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsFd;
use std::path::Path;

use codex_wake_tests::{Control, ThreadId};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::trigger::{Trigger, since_epoch};

/// A descriptor that becomes readable on the event.
pub struct Watch(Box<dyn AsFd + Send + Sync>);

impl Watch {
    pub fn new(trigger: &Trigger) -> Watch {
        Watch(match trigger {
            Trigger::File(path) => {
                let inotify = Inotify::init(InitFlags::IN_CLOEXEC).expect("inotify");
                let dir = path.parent().expect("a folder");
                inotify.add_watch(dir, AddWatchFlags::IN_CREATE).expect("a watch");
                Box::new(inotify)
            }
            Trigger::Exit(child) => {
                Box::new(pidfd_open(Pid::from_child(child), PidfdFlags::empty()).expect("a pidfd"))
            }
            Trigger::Due(due) => {
                let timer = TimerFd::new(ClockId::CLOCK_REALTIME, TimerFlags::TFD_CLOEXEC);
                let timer = timer.expect("a timer");
                let at = Expiration::OneShot(since_epoch(*due).into());
                timer.set(at, TimerSetTimeFlags::TFD_TIMER_ABSTIME).expect("a timer");
                Box::new(timer)
            }
        })
    }

    /// It borrows, because closing an inotify descriptor takes milliseconds.
    pub fn wait(&self) {
        let mut fds = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        poll(&mut fds, PollTimeout::NONE).expect("the event");
    }
}

/// Publishes a record's worth of bytes under a new name.
pub fn write_durably(dir: &Path, name: &str) {
    let draft = dir.join("draft");
    let write = || {
        let mut file = File::create_new(&draft)?;
        file.write_all(&[b' '; 1024])?;
        file.sync_all()?;
        fs::rename(&draft, dir.join(name))?;
        File::open(dir)?.sync_all()
    };
    write().expect("a durable write");
}

/// The calls that the dispatcher makes before it adds to the queue.
pub fn check_thread(codex: &mut Control, thread: &ThreadId) {
    codex.call::<IgnoredAny>("thread/read", json!({"threadId": thread}));
    let params = json!({"threadId": thread, "excludeTurns": true});
    codex.call::<IgnoredAny>("thread/resume", params);
}

pub fn queue_add(codex: &mut Control, thread: &ThreadId, text: &str) {
    let params = json!({"threadId": thread, "clientUserMessageId": text,
        "input": [{"type": "text", "text": text}]});
    codex.call::<IgnoredAny>("thread/queue/add", params);
}
