//! The two workers of a bus. Each opens the store for one look at a time, when its bell has rung.

mod notices;
mod receipts;

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipc::Ticket;
use mailbox::layout;

pub use self::notices::Notifier;
pub use self::receipts::Receipts;
use crate::paths::Paths;

/// For a store that cannot be read, or a bell that cannot be heard.
const RETRY: Duration = Duration::from_secs(5);

struct Bell {
    bus_root: PathBuf,
    paths: Paths,
    /// Landlock's rules are for the inodes that were there at the start.
    files: Vec<(PathBuf, Option<(u64, u64)>)>,
    /// The bell, and whatever else changes what a look finds.
    watched: Vec<PathBuf>,
}

fn inode(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|it| (it.dev(), it.ino()))
}

impl Bell {
    /// It must run before confinement.
    fn new(bus_root: &Path, authorities: &[PathBuf]) -> io::Result<Self> {
        let files = layout::worker_files(bus_root).into_iter().chain(authorities.iter().cloned());
        Ok(Self {
            bus_root: bus_root.to_owned(),
            paths: Paths::new()?,
            files: files.map(|it| (it.clone(), inode(&it))).collect(),
            watched: [bus_root.join(layout::BELL)]
                .into_iter()
                .chain(authorities.iter().cloned())
                .collect(),
        })
    }

    fn look_again(&mut self, after: Duration) {
        self.paths.remind(Ticket(0), after);
    }

    /// `None` if there is no need to look, or else whether an authority file may have changed.
    fn has_rung(&mut self, ready: &[bool]) -> io::Result<Option<bool>> {
        let due = self.paths.due(ready)?;
        if due.is_empty() {
            return Ok(None);
        }
        for (number, path) in (0..).zip(self.watched.clone()) {
            if !self.paths.follow(Ticket(number), &path, true) {
                self.look_again(RETRY);
            }
        }
        if self.files.iter().any(|(path, at_start)| inode(path) != *at_start) {
            return Err(io::Error::other("its files have been replaced, so a new one takes over"));
        }
        Ok(Some(due.iter().any(|it| it.0 != Ticket(0))))
    }
}
