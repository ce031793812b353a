//! Serves the requests that others leave in a root or in its drop folders.
//!
//! A request is never moved into the spool: the broker validates it and writes its own record, so
//! that the author keeps no handle on it and chooses nothing but what [`Arming`] holds.

use std::ffi::OsStr;
use std::path::Path;
use std::rc::Rc;

use ipc::turns::Limited;
use nix::errno::Errno;
use spool::request::{self, Action, Listener, Request, Verdict};
use spool::text::{note, shown};
use spool::{Arming, Dir, Error, Origin, Record, Result, Root, Time, WakeId, drop_folder, limits};
use tracing::{info, warn};

use super::upkeep::set_aside;
use super::watcher::{Completeness, Folder};
use super::{Broker, Job, Key};
use crate::machine::{Event, resume};

/// A folder of requests: the root's own, or the drop folder of a directory.
#[derive(Clone, Debug)]
pub struct Inbox {
    pub site: usize,
    pub drop_dir: Option<Rc<Path>>,
}

/// A request that was served, and whether its verdict should wait for Codex's word.
struct Served(Key, bool);

/// Why a request was not served.
enum Unserved {
    Refused(String),
    Failed(Error),
}

impl From<Error> for Unserved {
    fn from(error: Error) -> Self {
        match error {
            Error::Io { .. } => Self::Failed(error),
            other => Self::Refused(other.to_string()),
        }
    }
}

/// What a sandbox may cancel.
pub fn check_cancel(record: &Record) -> Result<(), String> {
    match record.origin {
        Some(_) => Ok(()),
        None => Err(format!(
            "{0} was not armed from a sandbox, so a sandbox may not cancel it; \
             a person can, with `codex-wake cancel {0}`",
            record.id
        )),
    }
}

impl Broker {
    fn folder_of(&self, inbox: &Inbox) -> Result<Dir> {
        match &inbox.drop_dir {
            Some(dir) => Dir::open(&dir.join(drop_folder::NAME)),
            None => self.sites[inbox.site].spool.requests(),
        }
    }

    pub(super) fn open_inbox(&mut self, inbox: Inbox) -> Result<()> {
        let folder = self.folder_of(&inbox)?;
        // A drop folder that is not watched is still served whenever it is announced.
        let watched = match inbox.drop_dir {
            Some(_) if self.watcher.drop_folders(inbox.site) >= limits::DROP_FOLDERS => Ok(()),
            _ => self.watcher.watch(folder.path(), Folder::Inbox(inbox.clone())),
        };
        let job = |name| Job::Request(inbox.clone(), name, Completeness::Complete);
        self.agenda.extend(request::waiting(&folder)?.into_iter().map(job));
        watched
    }

    /// `dir` is anybody's claim. It counts only if it lies in the tree, with no link on the way.
    pub(super) fn open_drop_folder(&mut self, site: usize, dir: &Path) {
        if !dir.starts_with(self.sites[site].root().tree()) || dir.to_str().is_none() {
            return;
        }
        let drop_dir = Some(dir.into());
        match self.open_inbox(Inbox { site, drop_dir }) {
            Err(error) if error.errno() != Some(Errno::ENOENT) => warn!("{error}"),
            _ => {}
        }
    }

    pub(super) fn take_request(
        &mut self,
        inbox: &Inbox,
        name: &OsStr,
        completeness: Completeness,
    ) -> Result<()> {
        // A folder that comes back is looked through again.
        let Ok(folder) = self.folder_of(inbox) else {
            return Ok(());
        };
        let request: Request = match folder.read_json(name) {
            Ok(Some(request)) if self.is_meant_for_us(inbox, &request) => request,
            Ok(_) => return Ok(()),
            Err(error @ Error::Io { .. }) => return Err(error),
            Err(error) => {
                set_aside(&folder, name, &error, completeness);
                return Ok(());
            }
        };
        let listener = Listener::of(&folder, name);
        let is_arming = matches!(request.action, Action::Arm(_));
        let (why, failure) = match self.serve_request(inbox, request.action, listener.is_some()) {
            Ok(Served(key, awaits_codex)) => {
                // Serving it twice does no harm, so one that cannot be removed is left.
                let _ = folder.remove(name);
                if let Some(listener) = listener {
                    self.listeners.entry(key.clone()).or_default().push(listener);
                }
                if !awaits_codex {
                    self.give_verdicts(&key);
                }
                return Ok(());
            }
            Err(Unserved::Refused(why)) => (note(&why), None),
            Err(Unserved::Failed(error)) => (note(&error.to_string()), Some(error)),
        };
        let was_told = listener.is_some_and(|it| it.tell(&Verdict::Refused(why.clone())));
        match failure {
            // Its author was told that it waits, so it must not be lost.
            Some(error) if !was_told => return Err(error),
            None if !was_told && is_arming => drop(folder.set_aside(name, &why)),
            _ => drop(folder.remove(name)),
        }
        info!(request = shown(&folder.path().join(name)), "refused: {why}");
        Ok(())
    }

    /// Nested repositories can each have a daemon, and both see the inner one's drop folder.
    fn is_meant_for_us(&self, inbox: &Inbox, request: &Request) -> bool {
        let ours = self.sites[inbox.site].root();
        match (&request.wake_root, &inbox.drop_dir) {
            (Some(named), Some(_)) => named == ours.path(),
            (None, Some(dir)) => {
                let is_inside = |nearest: Root| {
                    nearest.tree() != ours.tree() && nearest.tree().starts_with(ours.tree())
                };
                ours.is_in_usual_place()
                    && !Root::nearest_monitored(dir, &self.settings.places).is_some_and(is_inside)
            }
            (_, None) => true,
        }
    }

    fn serve_request(
        &mut self,
        inbox: &Inbox,
        action: Action,
        is_awaited: bool,
    ) -> Result<Served, Unserved> {
        match (action, &inbox.drop_dir) {
            (Action::Arm(arming), _) => self.arm(inbox, *arming, is_awaited),
            (Action::Cancel(id), _) => self.change(inbox, id, Event::Cancel),
            (Action::Archive(id), None) => self.change(inbox, id, Event::Archive),
            (Action::Archive(_), Some(_)) => {
                Err(Unserved::Refused("a sandbox may not archive".to_owned()))
            }
        }
    }

    fn arm(&mut self, inbox: &Inbox, arming: Arming, is_awaited: bool) -> Result<Served, Unserved> {
        let site = &self.sites[inbox.site];
        arming.check().map_err(Unserved::Refused)?;
        let origin = (inbox.drop_dir.as_ref()).map(|dir| Origin::new(dir));
        let record = Record::new(arming, origin);
        let key = Key { site: inbox.site, id: record.id.clone() };
        let existing = match self.remembered(&key) {
            None if site.sandbox_wakes + site.unseen_sandbox_wakes >= limits::SANDBOX_WAKES => {
                return Err(Unserved::Refused(format!(
                    "this root has {} active wakes from sandboxes, which is the limit; end some with `codex-wake cancel`",
                    limits::SANDBOX_WAKES
                )));
            }
            None => site.spool.add(&record)?,
            held => held,
        };
        match existing {
            Some(existing) if existing.is_same_wake(&record) => Ok(Served(key, false)),
            Some(_) => {
                Err(Unserved::Refused(format!("another wake has the id {}; arm it again", key.id)))
            }
            None => {
                // A request that has waited may have its cancellation right behind it.
                let taken_up = is_awaited.then(|| self.take_up(&key, record).ok()).flatten();
                if taken_up.is_none() {
                    self.sites[key.site].unseen_sandbox_wakes += 1;
                    self.agenda.push_back(Job::Admit(key.clone()));
                }
                Ok(Served(key, taken_up == Some(true)))
            }
        }
    }

    /// Within the operator's allowance, in the innermost root that the thread works in.
    pub(super) fn arm_resume(&mut self, limited: &Limited) -> Result<()> {
        let around = self.sites.iter().filter(|it| limited.cwd.starts_with(it.root().tree()));
        let Some(site) = around.max_by_key(|it| it.root().tree().as_os_str().len()) else {
            return Ok(());
        };
        let (home, now) = (&self.settings.places.codex_home, Time::now());
        let numbers = 1..=self.grants.limits.resumes_after_limit;
        for wake in numbers.filter_map(|number| resume(limited, number, home, now)) {
            match site.spool.add(&wake) {
                Ok(Some(earlier)) if earlier.follow_up != wake.follow_up => {}
                Err(error @ Error::Io { .. }) => return Err(error),
                _ => return Ok(()),
            }
        }
        info!(thread = %limited.thread, "at its usage limit again, with no automatic resume left today");
        Ok(())
    }

    fn change(&mut self, inbox: &Inbox, id: WakeId, event: Event) -> Result<Served, Unserved> {
        let key = Key { site: inbox.site, id };
        let record = match self.remembered(&key) {
            None => self.sites[key.site].spool.find(&key.id)?,
            held => held,
        };
        let record =
            record.ok_or_else(|| Unserved::Refused(format!("there is no wake {}", key.id)))?;
        if inbox.drop_dir.is_some() {
            check_cancel(&record).map_err(Unserved::Refused)?;
        }
        let changed = self.transition(&key, record, event, None).inspect_err(|_| {
            self.agenda.push_back(Job::Revisit(key.clone()));
        })?;
        changed.map_err(|refusal| Unserved::Refused(refusal.to_string()))?;
        let awaits_codex = self.dispatchers.is_undecided(&key);
        Ok(Served(key, awaits_codex))
    }

    /// The authors read the record for what became of their wake.
    pub(super) fn give_verdicts(&mut self, key: &Key) {
        for listener in self.listeners.remove(key).into_iter().flatten() {
            listener.tell(&Verdict::Done);
        }
    }
}
