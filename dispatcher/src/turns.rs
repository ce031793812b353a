//! An observer of threads. It follows their rollouts, so it works whichever process has them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipc::Ticket;
use ipc::turns::{Rest, TurnReport, TurnWatch};
use observers::paths::Paths;
use observers::{Observer, Reports};
use serde::Deserialize;
use spool::ThreadId;

use crate::owner::{Owners, lock_file};
use crate::rollout;

/// A Codex that ends closes its rollout a moment before its lock.
const BEFORE_ASKING_OWNER: Duration = Duration::from_millis(200);
/// For a file system that sends no events.
const POLLING: Duration = Duration::from_secs(2);
/// Codex cuts a tool's output far below this. The rest of a longer line is passed over.
const LINE_BYTES: u64 = 4 << 20;

struct Task {
    thread: ThreadId,
    rollout: PathBuf,
    offset: u64,
    /// A turn's end counts from here on.
    ends_from: u64,
    receipt: Option<String>,
}

pub struct Turns {
    codex_home: PathBuf,
    paths: Paths,
    tasks: HashMap<Ticket, Task>,
}

impl Turns {
    /// It must run before confinement.
    pub fn new(codex_home: PathBuf) -> io::Result<Self> {
        Ok(Self { codex_home, paths: Paths::new()?, tasks: HashMap::new() })
    }

    fn check(
        &mut self,
        ticket: Ticket,
        otherwise: Option<Rest>,
        asks_owner: bool,
    ) -> Option<TurnReport> {
        let task = self.tasks.get_mut(&ticket)?;
        let has_events = self.paths.follow(ticket, &task.rollout, true);
        // Asked first, so that all which a departed owner wrote is read below.
        let is_gone = asks_owner && is_gone(&self.codex_home, &task.thread);
        let report = match task.read_on() {
            Ok(report) => {
                report.or(is_gone.then_some(Rest::Gone).or(otherwise).map(TurnReport::Rests))
            }
            Err(_) => Some(TurnReport::Rests(Rest::Gone)),
        };
        match (report, asks_owner, has_events) {
            (Some(_), ..) => self.stop(ticket),
            (None, false, _) => self.paths.remind(ticket, BEFORE_ASKING_OWNER),
            (None, true, false) => self.paths.remind(ticket, POLLING),
            (None, true, true) => {}
        }
        report
    }
}

fn is_gone(codex_home: &Path, thread: &ThreadId) -> bool {
    Owners::are_kept_in(codex_home) && Owners::read(codex_home).of(thread).is_none()
}

impl Task {
    fn read_on(&mut self) -> io::Result<Option<TurnReport>> {
        let mut lines = BufReader::new(File::open(&self.rollout)?);
        lines.seek(SeekFrom::Start(self.offset))?;
        let (mut line, mut report) = (Vec::new(), None);
        loop {
            line.clear();
            let length = (&mut lines).take(LINE_BYTES).read_until(b'\n', &mut line)? as u64;
            if !line.ends_with(b"\n") && length < LINE_BYTES {
                return Ok(report);
            }
            self.offset += length;
            if self.receipt.as_ref().is_some_and(|it| shows(&line, it)) {
                return Ok(Some(TurnReport::Receipt));
            }
            if self.offset > self.ends_from && rollout::last_turn_event(&line) == Some(false) {
                report = Some(TurnReport::Rests(Rest::FinishedTurn));
            }
        }
    }
}

/// Whether this line hands the model a tool's output with these words in it.
pub fn shows(line: &[u8], words: &str) -> bool {
    #[derive(Deserialize)]
    struct Line {
        payload: Item,
    }
    #[derive(Deserialize)]
    struct Item {
        #[serde(rename = "type")]
        kind: String,
    }
    let is_output = |it: Line| it.payload.kind.ends_with("_call_output");
    str::from_utf8(line).is_ok_and(|it| it.contains(words))
        && serde_json::from_slice(line).is_ok_and(is_output)
}

impl Observer for Turns {
    type Task = TurnWatch;
    type Report = TurnReport;

    fn start(&mut self, ticket: Ticket, watch: TurnWatch) -> Option<TurnReport> {
        let TurnWatch { thread, from, receipt_of } = watch;
        let found = rollout::find(&self.codex_home, &thread);
        let Some((length, rollout)) = found.and_then(|it| Some((it.metadata().ok()?.len(), it)))
        else {
            return Some(TurnReport::Rests(Rest::Gone));
        };
        let is_idle =
            rollout::is_mid_turn(&rollout, &lock_file(&self.codex_home, &thread)) == Some(false);
        let (offset, receipt) = (from.min(length), receipt_of.as_ref().map(spool::job::receipt));
        // The turn that armed a job has usually ended long ago.
        let ends_from = if receipt.is_some() { length } else { offset };
        self.tasks.insert(ticket, Task { thread, rollout, offset, ends_from, receipt });
        self.check(ticket, is_idle.then_some(Rest::WasIdle), true)
    }

    fn stop(&mut self, ticket: Ticket) {
        self.paths.forget(ticket);
        self.tasks.remove(&ticket);
    }

    fn paths(&self) -> Option<&Paths> {
        Some(&self.paths)
    }

    fn observe(&mut self, ready: &[bool]) -> io::Result<Reports<TurnReport>> {
        let due = self.paths.due(ready)?.into_iter();
        Ok(due
            .filter_map(|(ticket, had_event)| Some((ticket, self.check(ticket, None, !had_event)?)))
            .collect())
    }
}
