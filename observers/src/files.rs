//! Waits for files to appear or change. It can open none: `stat` decides.

use std::collections::HashMap;
use std::io;

use ipc::Ticket;
use ipc::files::{FileWatch, FilesReport};

use crate::paths::Paths;
use crate::{Observer, Reports};

pub struct Files {
    paths: Paths,
    watches: HashMap<Ticket, FileWatch>,
}

impl Files {
    /// It must run before confinement.
    pub fn new() -> io::Result<Self> {
        Ok(Self { paths: Paths::new()?, watches: HashMap::new() })
    }

    fn check(&mut self, ticket: Ticket) -> Option<FilesReport> {
        let watch = self.watches.get(&ticket)?;
        let has_events = self.paths.follow(ticket, &watch.path, watch.minds_changes());
        let report = match has_events.then(|| watch.look()) {
            Some(Ok(None)) => return None,
            Some(Ok(Some(met))) => FilesReport::Met(met),
            Some(Err(_)) | None => FilesReport::NeedsPolling,
        };
        self.stop(ticket);
        Some(report)
    }
}

impl Observer for Files {
    type Task = FileWatch;
    type Report = FilesReport;

    fn start(&mut self, ticket: Ticket, watch: FileWatch) -> Option<FilesReport> {
        self.watches.insert(ticket, watch);
        self.check(ticket)
    }

    fn stop(&mut self, ticket: Ticket) {
        self.paths.forget(ticket);
        self.watches.remove(&ticket);
    }

    fn paths(&self) -> Option<&Paths> {
        Some(&self.paths)
    }

    fn observe(&mut self, ready: &[bool]) -> io::Result<Reports<FilesReport>> {
        let affected = self.paths.affected(ready)?.into_iter();
        Ok(affected.filter_map(|ticket| Some((ticket, self.check(ticket)?))).collect())
    }
}
