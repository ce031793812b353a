//! Leaves a request for the daemon, and waits for its verdict if one is running.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use spool::Dir;
use spool::drop_folder::{self, Notes};
use spool::request::{Action, Request, Submitted, Verdict};
use spool::text::shown;

use crate::context::Context;
use crate::error::{Result, refuse};
use crate::output::note;

const PATIENCE: Duration = Duration::from_secs(10);
/// How often to make sure that the daemon is still there.
const GLANCE: Duration = Duration::from_millis(50);

pub enum Answer {
    /// The daemon has taken it. The spool tells the result.
    Taken,
    /// It is durable, and waits in this file.
    Waiting(PathBuf),
    /// An arming with the same id was there already.
    Occupied,
}

pub struct Inbox {
    pub folder: Dir,
    is_drop_folder: bool,
}

impl Inbox {
    pub fn of_spool(folder: Dir) -> Self {
        Self { folder, is_drop_folder: false }
    }

    /// For a caller that may not write the spool.
    pub fn drop_folder(context: &Context) -> Result<Self> {
        let Some(folder) = drop_folder::highest_writable(&context.root, &context.cwd)? else {
            refuse!(
                "neither {} nor the repository around it can be written from here; \
                 under a read-only sandbox, use the MCP tool schedule_wake, or escalated permissions",
                shown(context.root.path())
            );
        };
        Ok(Self { folder, is_drop_folder: true })
    }

    pub fn ask(&self, context: &Context, action: Action) -> Result<Answer> {
        let wake_root = (!context.root_is_guess).then(|| context.root.path().to_owned());
        let Some(submitted) = Submitted::leave(&self.folder, &Request { wake_root, action })?
        else {
            return Ok(Answer::Occupied);
        };
        self.announce(context);
        let started = Instant::now();
        while context.settle() && started.elapsed() < PATIENCE {
            match submitted.verdict(GLANCE) {
                Some(Verdict::Done) => return Ok(Answer::Taken),
                Some(Verdict::Refused(why)) => return Err(why.into()),
                None if submitted.can_hear_verdict() || submitted.is_waiting() => {}
                None => break,
            }
        }
        match submitted.verdict(Duration::ZERO) {
            Some(Verdict::Refused(why)) => Err(why.into()),
            _ if submitted.is_waiting() => Ok(Answer::Waiting(submitted.path())),
            _ => Ok(Answer::Taken),
        }
    }

    /// The daemon looks at the top of its tree by itself, and anywhere else only when told.
    fn announce(&self, context: &Context) {
        let dir = self.folder.path().parent().filter(|_| self.is_drop_folder);
        let Some(dir) = dir.filter(|dir| context.root_is_guess || *dir != context.root.tree())
        else {
            return;
        };
        if let Err(error) = Notes::create().and_then(|notes| notes.announce(dir)) {
            note(format_args!(
                "the daemon may not find {}: {error}; start Codex at the top of the repository",
                shown(self.folder.path())
            ));
        }
    }
}
