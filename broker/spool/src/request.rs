//! How a process that does not own a root asks for a change: it leaves a durable file, and may wait
//! for the verdict on a FIFO beside it, the one channel that Codex's sandbox leaves open.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::mkfifoat;
use serde::{Deserialize, Serialize};

use crate::dir::PRIVATE_FILE;
use crate::ids::random_hex;
use crate::text::note;
use crate::{Arming, Dir, Result, WakeId, json};

pub(crate) const FOLDER: &str = "requests";
const SUFFIX: &str = ".json";
const VERDICT: &str = ".verdict";
/// A write of this size to a FIFO arrives whole.
const VERDICT_BYTES: usize = nix::libc::PIPE_BUF;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// Absent if the author knew of no monitored root; the nearest one then takes the request.
    pub wake_root: Option<PathBuf>,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Arm(Box<Arming>),
    Cancel(WakeId),
    Archive(WakeId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Done,
    Refused(String),
}

impl Request {
    /// Names sort so that a wake is armed before it is cancelled. An arming is named by its wake
    /// alone, so that a repeat finds it.
    fn file_name(&self) -> Result<String> {
        Ok(match &self.action {
            Action::Arm(arming) => arming_file_name(&arming.id),
            Action::Cancel(id) | Action::Archive(id) => {
                format!("change-{id}-{}{SUFFIX}", random_hex::<4>()?)
            }
        })
    }
}

pub fn arming_file_name(id: &WakeId) -> String {
    format!("arm-{id}{SUFFIX}")
}

pub fn is_request(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.ends_with(SUFFIX.as_bytes()) && !name.starts_with(b".")
}

/// The names of the requests in a folder, in the order to serve them.
pub fn waiting(folder: &Dir) -> Result<Vec<OsString>> {
    let mut names = folder.names()?;
    names.retain(|name| is_request(name));
    names.sort_unstable();
    Ok(names)
}

fn verdict_name(request: &OsStr) -> OsString {
    let mut name = request.to_owned();
    name.push(VERDICT);
    name
}

/// The author's side of a request that is durably in its folder.
#[derive(Debug)]
pub struct Submitted<'a> {
    folder: &'a Dir,
    name: String,
    /// Absent where the file system has no FIFOs.
    verdict: Option<File>,
}

impl<'a> Submitted<'a> {
    /// `None` if an arming with the same id is waiting there already.
    pub fn leave(folder: &'a Dir, request: &Request) -> Result<Option<Self>> {
        let name = request.file_name()?;
        let fifo = verdict_name(name.as_ref());
        // Holding both ends keeps the FIFO from reporting end of file before the verdict.
        let verdict = (mkfifoat(folder, &*fifo, PRIVATE_FILE).ok())
            .and_then(|()| folder.open_entry(&fifo, OFlag::O_RDWR).ok());
        let submitted = Self { folder, name, verdict };
        let is_new = folder.create_file(&submitted.name, &json::pretty(request))?;
        Ok(is_new.then_some(submitted))
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join(&self.name)
    }

    /// Whether the broker has yet to take the request.
    pub fn is_waiting(&self) -> bool {
        self.folder.stat(&self.name).is_some()
    }

    pub fn verdict(&self, patience: Duration) -> Option<Verdict> {
        let mut fds: Vec<_> = (self.verdict.iter())
            .map(|fifo| PollFd::new(fifo.as_fd(), PollFlags::POLLIN))
            .collect();
        poll(&mut fds, PollTimeout::try_from(patience).ok()?).ok()?;
        let mut buffer = [0; VERDICT_BYTES];
        let length = self.verdict.as_ref()?.read(&mut buffer).ok()?;
        Some(match json::parse(&buffer[..length]).ok()? {
            Verdict::Refused(reason) => Verdict::Refused(note(&reason)),
            Verdict::Done => Verdict::Done,
        })
    }

    pub fn can_hear_verdict(&self) -> bool {
        self.verdict.is_some()
    }
}

impl Drop for Submitted<'_> {
    fn drop(&mut self) {
        if self.verdict.is_some() {
            let _ = self.folder.remove(verdict_name(self.name.as_ref()));
        }
    }
}

/// The broker's line to an author who is still waiting.
#[derive(Debug)]
pub struct Listener(File);

impl Listener {
    pub fn of(folder: &Dir, request: &OsStr) -> Option<Self> {
        let name = verdict_name(request);
        let fifo = folder.open_entry(&name, OFlag::O_WRONLY).ok();
        let fifo = fifo.filter(|file| file.metadata().is_ok_and(|it| it.file_type().is_fifo()));
        if fifo.is_none() {
            // An author that was killed leaves its FIFO behind.
            let _ = folder.remove(&name);
        }
        fifo.map(Self)
    }

    /// Returns false if the author has given up meanwhile.
    pub fn tell(mut self, verdict: &Verdict) -> bool {
        let line = serde_json::to_string(verdict).unwrap_or_default();
        self.0.write(line.as_bytes()).is_ok()
    }
}
