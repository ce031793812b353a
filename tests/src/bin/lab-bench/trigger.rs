//! The events that a wake can wait for, and how to cause each at a known time.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use codex_wake_tests::Record;

use crate::measure::timed;
use crate::repo::Repo;

/// From starting to wait until the event: long enough for the waiter to be asleep.
const LEAD: Duration = Duration::from_millis(40);

#[derive(Clone, Copy)]
pub enum Kind {
    File,
    Exit,
    Due,
}

impl Kind {
    pub const ALL: [Kind; 3] = [Kind::File, Kind::Exit, Kind::Due];

    pub fn name(self) -> &'static str {
        match self {
            Kind::File => "file event",
            Kind::Exit => "process exit",
            Kind::Due => "due time",
        }
    }
}

pub enum Trigger {
    File(PathBuf),
    Exit(Child),
    Due(SystemTime),
}

impl Trigger {
    /// A file event happens in `dir`.
    pub fn new(kind: Kind, dir: &Path) -> Trigger {
        let now = SystemTime::now();
        match kind {
            Kind::File => Trigger::File(dir.join(format!("done-{}", since_epoch(now).as_nanos()))),
            Kind::Exit => Trigger::Exit(Command::new("sleep").arg("1h").spawn().expect("sleep")),
            Kind::Due => Trigger::Due(now + LEAD),
        }
    }

    /// Arms a wake for it, and returns the wake's id.
    pub fn arm(&mut self, repo: &Repo) -> String {
        match self {
            Trigger::File(path) => repo.arm(&["file", &path.to_string_lossy()]).1,
            Trigger::Exit(child) => repo.arm(&["pid", &child.id().to_string()]).1,
            Trigger::Due(due) => {
                let (_, id) = repo.arm(&["after", &format!("{}ms", LEAD.as_millis())]);
                let (_, json) = timed(&mut repo.codex_wake(&["show", &id]));
                let record: Record = serde_json::from_str(&json).expect("a record");
                *due = record.predicate.due();
                id
            }
        }
    }

    /// Causes the event and returns its time.
    pub fn fire(&mut self) -> SystemTime {
        let after_lead = || {
            sleep(LEAD);
            SystemTime::now()
        };
        match self {
            Trigger::File(path) => {
                let at = after_lead();
                File::create(path).expect("a new file");
                at
            }
            Trigger::Exit(child) => {
                let at = after_lead();
                child.kill().expect("to end the process");
                at
            }
            Trigger::Due(due) => *due,
        }
    }
}

impl Drop for Trigger {
    fn drop(&mut self) {
        if let Trigger::Exit(child) = self {
            child.wait().ok();
        }
    }
}

pub fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).expect("a time after 1970")
}
