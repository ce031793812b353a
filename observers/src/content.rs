//! Waits for a line in a log, or for a job's result. This is the one observer that can read a
//! repository's files.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use ipc::Ticket;
use ipc::content::{ContentReport, ContentWatch, Sought};
use spool::job::JobResult;
use spool::limits::LINE_BYTES;
use spool::text::shown;
use spool::{Dir, LogPlace, json};

use crate::lines::{Pattern, Scanned};
use crate::paths::Paths;
use crate::{Observer, Reports};

/// Between two looks at everything else, so that a long log delays no other wake.
const BUFFERS_A_LOOK: usize = 16;
/// The kernel tells that a file was closed just before it lifts the lock on it.
const UNLOCKING: Duration = Duration::from_millis(20);
const RESULT_BYTES: u64 = 64 << 10;

struct Task {
    watch: ContentWatch,
    /// It stays open when its name is rotated away or removed.
    file: Option<File>,
    log: Option<Log>,
    obstacle: Option<String>,
}

struct Log {
    pattern: Pattern,
    place: LogPlace,
}

enum Look {
    Found(ContentReport),
    Nothing,
    Again(Duration),
}

pub struct Content {
    paths: Paths,
    tasks: HashMap<Ticket, Task>,
    buffer: Vec<u8>,
}

impl Content {
    /// It must run before confinement.
    pub fn new() -> io::Result<Self> {
        Ok(Self { paths: Paths::new()?, tasks: HashMap::new(), buffer: vec![0; LINE_BYTES] })
    }

    fn check(&mut self, ticket: Ticket, had_event: bool) -> Option<ContentReport> {
        let task = self.tasks.get_mut(&ticket)?;
        let has_events = self.paths.follow(ticket, &task.watch.path, true);
        let look = task.open().and_then(|named| match &mut task.log {
            Some(log) => log.look(&mut task.file, named, &mut self.buffer),
            None => task.look_at_job(named, had_event),
        });
        if !has_events || look.is_err() {
            self.paths.remind(ticket, task.watch.poll_every);
        }
        let obstacle = match look {
            Ok(Look::Found(report)) => {
                self.stop(ticket);
                return Some(report);
            }
            Ok(Look::Again(wait)) => {
                self.paths.remind(ticket, wait);
                None
            }
            Ok(Look::Nothing) => None,
            Err(error) => Some(error.to_string()),
        };
        let is_news = obstacle != task.obstacle;
        task.obstacle.clone_from(&obstacle);
        is_news.then_some(ContentReport::Obstructed(obstacle))
    }
}

impl Task {
    /// The file that the path names now. It is opened by its resolved path, following no link, so
    /// none can be put in the way after the check.
    fn open(&self) -> io::Result<Option<File>> {
        let ContentWatch { path, within, .. } = &self.watch;
        let resolved = match path.canonicalize() {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            resolved => resolved?,
        };
        match (resolved.parent(), resolved.file_name()) {
            (Some(folder), Some(name)) if resolved.starts_with(within) => {
                Dir::open(folder).and_then(|it| it.open_file(name)).map_err(io::Error::other)
            }
            _ => Err(io::Error::other(format!("a link leads out of {}", shown(within)))),
        }
    }

    fn look_at_job(&mut self, named: Option<File>, had_event: bool) -> io::Result<Look> {
        let is_named = named.is_some();
        if let Some(result) = named.as_ref().map(result_in).transpose()?.flatten() {
            return Ok(Look::Found(ContentReport::Job(Some(result))));
        }
        self.file = self.file.take().or(named);
        match self.file.as_ref().map(File::try_lock_shared) {
            Some(Err(TryLockError::WouldBlock)) if had_event => Ok(Look::Again(UNLOCKING)),
            Some(Err(TryLockError::WouldBlock)) if is_named => Ok(Look::Nothing),
            // After `git clean`, its runner's death would make no event.
            Some(Err(TryLockError::WouldBlock)) => Ok(Look::Again(self.watch.poll_every)),
            Some(Err(TryLockError::Error(error))) => Err(error),
            // The runner may have finished since we read.
            Some(Ok(())) | None => {
                let result = self.open()?.as_ref().map(result_in).transpose()?.flatten();
                Ok(Look::Found(ContentReport::Job(result)))
            }
        }
    }
}

fn result_in(file: &File) -> io::Result<Option<JobResult>> {
    let mut bytes = Vec::new();
    file.take(RESULT_BYTES).read_to_end(&mut bytes)?;
    Ok(json::parse(&bytes).ok().map(JobResult::bounded))
}

impl Log {
    fn look(
        &mut self,
        current: &mut Option<File>,
        named: Option<File>,
        buffer: &mut [u8],
    ) -> io::Result<Look> {
        let identity = |file: &File| file.metadata().map(|it| (it.dev(), it.ino()));
        // A writer goes on with a rotated log until it opens the new one. So the new one's size is
        // taken first, and the old one is then read to its end.
        let successor = match (named, &current) {
            (Some(named), Some(current)) if identity(&named)? == identity(current)? => None,
            (Some(named), Some(_)) if named.metadata()?.len() == 0 => None,
            (named, _) => named,
        };
        let look = current.as_ref().map_or(Ok(Look::Nothing), |file| self.read_on(file, buffer))?;
        match (look, successor) {
            (Look::Nothing, Some(file)) => self.read_on(current.insert(file), buffer),
            (look, _) => Ok(look),
        }
    }

    fn read_on(&mut self, file: &File, buffer: &mut [u8]) -> io::Result<Look> {
        let (mut at, mut look) = (self.place.offset_in(file)?, Look::Again(Duration::ZERO));
        for _ in 0..BUFFERS_A_LOOK {
            match self.pattern.scan(file, at, buffer)? {
                Scanned::Match(line) => return Ok(Look::Found(ContentReport::Line(line))),
                Scanned::UpTo { offset, has_more: true } => at = offset,
                Scanned::UpTo { offset, has_more: false } => {
                    (at, look) = (offset, Look::Nothing);
                    break;
                }
            }
        }
        self.place = LogPlace::at(file, at)?;
        Ok(look)
    }
}

impl Observer for Content {
    type Task = ContentWatch;
    type Report = ContentReport;

    fn start(&mut self, ticket: Ticket, watch: ContentWatch) -> Option<ContentReport> {
        let log = match &watch.sought {
            Sought::JobResult => None,
            Sought::Line { pattern, after } => match Pattern::new(pattern) {
                Ok(pattern) => Some(Log { pattern, place: after.clone() }),
                Err(why) => {
                    return Some(ContentReport::Impossible(format!(
                        "its pattern is unusable: {why}"
                    )));
                }
            },
        };
        self.tasks.insert(ticket, Task { watch, file: None, log, obstacle: None });
        self.check(ticket, true)
    }

    fn stop(&mut self, ticket: Ticket) {
        self.paths.forget(ticket);
        self.tasks.remove(&ticket);
    }

    fn paths(&self) -> Option<&Paths> {
        Some(&self.paths)
    }

    fn observe(&mut self, ready: &[bool]) -> io::Result<Reports<ContentReport>> {
        let due = self.paths.due(ready)?.into_iter();
        Ok(due
            .filter_map(|(ticket, had_event)| Some((ticket, self.check(ticket, had_event)?)))
            .collect())
    }
}
