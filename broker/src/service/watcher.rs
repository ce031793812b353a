//! The broker's inotify watches on its own folders, and the jobs that their events become.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags};
use nix::sys::inotify::{AddWatchFlags as Mask, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use policy::registry::Registry;
use spool::drop_folder::{self, Notes};
use spool::{Error, Places, Status, ack, health, request};

use super::intake::Inbox;
use super::{Broker, Job, Key, Stop};

const ARRIVED: Mask = Mask::IN_CREATE.union(Mask::IN_MOVED_TO).union(Mask::IN_CLOSE_WRITE);
const LEFT: Mask = Mask::IN_DELETE.union(Mask::IN_MOVED_FROM);
const ITSELF_LEFT: Mask = Mask::IN_DELETE_SELF.union(Mask::IN_MOVE_SELF).union(Mask::IN_IGNORED);
/// `git clean` fails if a folder fills up again while it is emptying it.
pub const QUIET_BEFORE_REPAIR: Duration = Duration::from_millis(150);

/// Whether the writer of a file is known to have finished.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Completeness {
    Complete,
    JustCreated,
}

#[derive(Clone, Debug)]
pub enum Folder {
    Grants,
    Sources,
    Registry,
    Monitors,
    Notes,
    Tree(usize),
    /// The root itself, or the folder of its lock.
    Frame(usize),
    Records(usize, Status),
    Acks(usize),
    Inbox(Inbox),
}

pub struct Watcher {
    inotify: Inotify,
    folders: HashMap<WatchDescriptor, Folder>,
}

impl Watcher {
    pub fn new(places: &Places, is_supervisor: bool) -> Result<Self, Error> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).map_err(|errno| {
            Error::Setting(format!("inotify is unavailable: {errno}; raise it with `sysctl fs.inotify.max_user_instances=1024`"))
        })?;
        let folders = HashMap::new();
        let mut watcher = Self { inotify, folders };
        watcher.watch(&places.grants(), Folder::Grants)?;
        watcher.watch(&places.sources(), Folder::Sources)?;
        watcher.watch(&places.monitors(), Folder::Monitors)?;
        if is_supervisor {
            watcher.watch(&places.registry, Folder::Registry)?;
        }
        if Notes::open().is_ok() {
            watcher.watch(&Notes::path(), Folder::Notes)?;
        }
        Ok(watcher)
    }

    pub fn watch(&mut self, path: &Path, folder: Folder) -> Result<(), Error> {
        let events = match folder {
            Folder::Notes => Mask::IN_CREATE | Mask::IN_ATTRIB,
            Folder::Tree(_) => Mask::IN_CREATE | Mask::IN_MOVED_TO | LEFT,
            Folder::Frame(_) => Mask::IN_MOVED_TO | LEFT,
            Folder::Acks(_) | Folder::Inbox(_) => ARRIVED,
            Folder::Monitors => Mask::IN_MOVED_TO | Mask::IN_CLOSE_WRITE,
            Folder::Grants | Folder::Sources | Folder::Registry | Folder::Records(..) => {
                ARRIVED | LEFT
            }
        };
        let mask = events
            | Mask::IN_DELETE_SELF
            | Mask::IN_MOVE_SELF
            | Mask::IN_ONLYDIR
            | Mask::IN_DONT_FOLLOW;
        let watch = self.inotify.add_watch(path, mask).map_err(|errno| match errno {
            Errno::ENOSPC => Error::Setting(
                "no inotify watch is left; raise the limit with `sysctl fs.inotify.max_user_watches=524288`".into(),
            ),
            _ => Error::io("watch", path)(errno),
        })?;
        self.folders.insert(watch, folder);
        Ok(())
    }

    pub fn drop_folders(&self, of: usize) -> usize {
        let is_one = |it: &&Folder| matches!(it, Folder::Inbox(Inbox { site, drop_dir: Some(_) }) if *site == of);
        self.folders.values().filter(is_one).count()
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        PollFd::new(self.inotify.as_fd(), PollFlags::POLLIN)
    }
}

impl Broker {
    pub(super) fn notice_changes(&mut self) -> Result<(), Stop> {
        for event in self.watcher.inotify.read_events()? {
            if event.mask.contains(Mask::IN_Q_OVERFLOW) {
                self.reload_grants();
                self.reload_sources();
                self.agenda.extend((0..self.sites.len()).map(Job::Scan));
                self.sites.iter_mut().for_each(|site| site.repair_in(QUIET_BEFORE_REPAIR));
            } else if let Some(folder) = self.watcher.folders.get(&event.wd).cloned() {
                if event.mask.intersects(ITSELF_LEFT) {
                    self.watcher.folders.remove(&event.wd);
                    let _ = self.watcher.inotify.rm_watch(event.wd);
                    self.folder_left(folder);
                } else {
                    self.notice(folder, &event);
                }
            }
        }
        Ok(())
    }

    /// Returns why a new broker is needed, if one is.
    pub(super) fn heed_note(&mut self, dir: &Path) -> Option<String> {
        (0..self.sites.len()).for_each(|site| self.open_drop_folder(site, dir));
        self.consider(dir)
    }

    fn folder_left(&mut self, folder: Folder) {
        match folder {
            Folder::Grants
            | Folder::Sources
            | Folder::Registry
            | Folder::Monitors
            | Folder::Notes => {
                self.restart = Some("one of our own folders has been removed".to_owned());
            }
            Folder::Inbox(Inbox { site, drop_dir: Some(dir) }) => self.open_drop_folder(site, &dir),
            Folder::Tree(site)
            | Folder::Frame(site)
            | Folder::Records(site, _)
            | Folder::Acks(site)
            | Folder::Inbox(Inbox { site, .. }) => self.sites[site].rebuild_in(QUIET_BEFORE_REPAIR),
        }
    }

    fn notice(&mut self, folder: Folder, event: &InotifyEvent) {
        let name = event.name.as_deref().unwrap_or(OsStr::new(""));
        let is_json = name.as_encoded_bytes().ends_with(b".json");
        let has_left = event.mask.intersects(LEFT);
        let completeness = if event.mask.contains(Mask::IN_CREATE) {
            Completeness::JustCreated
        } else {
            Completeness::Complete
        };
        match folder {
            Folder::Grants if is_json => self.reload_grants(),
            Folder::Sources if is_json => self.reload_sources(),
            Folder::Notes => {
                if let Some(dir) = Notes::open().ok().and_then(|notes| notes.read(name)) {
                    self.restart = self.heed_note(&dir).or(self.restart.take());
                }
            }
            Folder::Registry
                if Registry::is_entry(name) && completeness == Completeness::Complete =>
            {
                self.restart = Some("the enrolled roots have changed".to_owned());
            }
            Folder::Monitors => {
                let mut roots = self.sites.iter().map(|site| site.root());
                let root = roots.find(|root| name == health::file_name(root).as_str());
                if root
                    .and_then(|root| health::python_monitor(root, &self.settings.places))
                    .is_some()
                {
                    self.restart = Some("a monitor of the Python tool has started".to_owned());
                }
            }
            Folder::Tree(site) if name == drop_folder::NAME && !has_left => {
                let tree = self.sites[site].root().tree().to_owned();
                self.open_drop_folder(site, &tree);
            }
            Folder::Tree(site) => {
                let site = &mut self.sites[site];
                let leads_to_root = site.root().path().starts_with(site.root().tree().join(name));
                // While a whole tree is being deleted, we keep out of the way.
                if leads_to_root || has_left && site.repair_at.is_some() {
                    site.repair_in(QUIET_BEFORE_REPAIR);
                }
            }
            Folder::Frame(site) => self.sites[site].repair_in(QUIET_BEFORE_REPAIR),
            Folder::Records(site, status) if has_left => {
                let site = &mut self.sites[site];
                let id = name.to_str().and_then(|name| name.strip_suffix(".json")?.parse().ok());
                if let Some(id) =
                    id.filter(|id| site.wakes.get(id).is_some_and(|it| it.status == status))
                {
                    site.missing.push(id);
                    site.repair_in(QUIET_BEFORE_REPAIR);
                }
            }
            Folder::Records(site, status) => self.found_in(site, status, name, completeness),
            Folder::Acks(site) => {
                self.agenda.extend(ack::wake_of(name).map(|id| Job::Revisit(Key { site, id })))
            }
            Folder::Inbox(inbox) if request::is_request(name) => {
                self.agenda.push_back(Job::Request(inbox, name.to_owned(), completeness));
            }
            Folder::Grants | Folder::Sources | Folder::Registry | Folder::Inbox(_) => {}
        }
    }
}
