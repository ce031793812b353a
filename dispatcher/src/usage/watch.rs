//! An observer of every thread of a Codex home, which tells when one stops at its usage limit.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use ipc::Ticket;
use ipc::turns::Limited;
use observers::paths::Paths;
use observers::{Observer, Reports};
use spool::Places;

use super::{limited_turn, resets_at};
use crate::rollout::{self, Header};

/// A thread that is at work writes all the time, and its reset is hours away.
const AFTER_CHANGE: Duration = Duration::from_secs(1);
/// For a file system that sends no events.
const POLLING: Duration = Duration::from_secs(60);
/// How far back to look at the start, for a thread that stopped while no daemon ran.
const LOOK_BACK: Duration = Duration::from_secs(24 * 3600);
/// A file's time is from a coarser clock than ours.
const CLOCK_SLACK: Duration = Duration::from_secs(2);
/// `sessions/YYYY/MM/DD`.
const DEPTH: usize = 3;

struct Folder {
    path: PathBuf,
    depth: usize,
    seen_until: SystemTime,
}

pub struct Watch {
    sessions: PathBuf,
    paths: Paths,
    /// The broker's one task.
    task: Option<Ticket>,
    /// Each is followed under the ticket of its place here.
    folders: Vec<Folder>,
    known: HashMap<PathBuf, Ticket>,
}

impl Watch {
    /// It must run before confinement.
    pub fn new(codex_home: &Path) -> io::Result<Self> {
        let (sessions, paths) = (Places::rollouts(codex_home), Paths::new()?);
        Ok(Self { sessions, paths, task: None, folders: Vec::new(), known: HashMap::new() })
    }

    fn add(&mut self, path: PathBuf, depth: usize) {
        let ticket = *self.known.entry(path.clone()).or_insert_with(|| {
            self.folders.push(Folder { path, depth, seen_until: SystemTime::now() - LOOK_BACK });
            Ticket(self.folders.len() as u64 - 1)
        });
        self.paths.remind(ticket, Duration::ZERO);
    }

    fn look(&mut self, ticket: Ticket) -> Vec<Limited> {
        let Some(folder) = self.folders.get_mut(ticket.0 as usize) else { return Vec::new() };
        if !self.paths.follow(ticket, &folder.path, true) {
            self.paths.remind(ticket, POLLING);
        }
        let since = std::mem::replace(&mut folder.seen_until, SystemTime::now() - CLOCK_SLACK);
        let (depth, entries) =
            (folder.depth, fs::read_dir(&folder.path).into_iter().flatten().flatten());
        if depth < DEPTH {
            entries.for_each(|entry| self.add(entry.path(), depth + 1));
            return Vec::new();
        }
        let is_new = |it: &fs::DirEntry| {
            it.metadata().and_then(|it| it.modified()).is_ok_and(|at| at >= since)
        };
        entries.filter(is_new).filter_map(|entry| limited(&entry.path())).collect()
    }
}

/// A sub-agent is its parent's to resume.
fn limited(rollout: &Path) -> Option<Limited> {
    let turn = spool::text::note(&limited_turn(rollout)?);
    let thread = Header::of(rollout).filter(|it| it.parent_thread_id.is_none())?.id?;
    let cwd = rollout::recorded_facts(rollout)?.cwd;
    Some(Limited { thread, cwd, turn, resets_at: resets_at(rollout)? })
}

impl Observer for Watch {
    type Task = ();
    type Report = Limited;

    fn start(&mut self, ticket: Ticket, (): ()) -> Option<Limited> {
        self.task = Some(ticket);
        self.add(self.sessions.clone(), 0);
        None
    }

    fn stop(&mut self, _: Ticket) {
        self.known.drain().for_each(|(_, ticket)| self.paths.forget(ticket));
        (self.task, self.folders) = (None, Vec::new());
    }

    fn paths(&self) -> Option<&Paths> {
        Some(&self.paths)
    }

    fn observe(&mut self, ready: &[bool]) -> io::Result<Reports<Limited>> {
        let mut found = Vec::new();
        for (folder, had_event) in self.paths.due(ready)? {
            match had_event {
                true => self.paths.remind(folder, AFTER_CHANGE),
                false => found.extend(self.look(folder)),
            }
        }
        Ok(found.into_iter().filter_map(|it| Some((self.task?, it))).collect())
    }
}
