//! Keeps memory and disk in agreement: at the start, after others' writes, and after `git clean`.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::time::{Duration, Instant};

use policy::grants::Grants;
use spool::drop_folder::Notes;
use spool::text::shown;
use spool::{Dir, Error, Result, Spool, Status, Time, WakeId};
use tracing::{info, warn};

use super::intake::Inbox;
use super::site::{Unavailable, take_lock};
use super::watcher::{Completeness, Folder};
use super::{Broker, Job, Key, Stop};

/// In seconds. The outcome of an older turn is not looked for.
const LONGEST_TURN: i64 = 24 * 3600;

/// How long to keep out of a repository whose `.git` has gone.
const WHILE_DELETING: Duration = Duration::from_secs(30);

impl Broker {
    /// Watches a root's folders, and then lists them, so that nothing arrives unseen in between.
    pub(super) fn scan(&mut self, site: usize) -> Result<()> {
        let spool = &self.sites[site].spool;
        let tree = spool.root().tree().to_owned();
        self.watcher.watch(&tree, Folder::Tree(site))?;
        self.watcher.watch(spool.top().path(), Folder::Frame(site))?;
        self.watcher.watch(spool.locks()?.path(), Folder::Frame(site))?;
        self.watcher.watch(spool.acks()?.path(), Folder::Acks(site))?;
        for status in [Status::Pending, Status::Firing] {
            self.watcher.watch(spool.folder(status)?.path(), Folder::Records(site, status))?;
        }

        // Cancellations come first, whether they still wait or are owed to Codex.
        self.open_inbox(Inbox { site, drop_dir: None })?;
        let noted: Vec<_> = Notes::open().map(|notes| notes.all().collect()).unwrap_or_default();
        for dir in noted.iter().chain([&tree]) {
            self.open_drop_folder(site, dir);
        }
        if self.sites[site].root().is_in_usual_place() {
            self.sweep.add(&tree);
        }
        self.sites[site].not_just_pending = Some(self.ids_outside_pending(site)?);
        for status in [Status::Cancelled, Status::Firing, Status::Pending] {
            let mut names = self.sites[site].spool.folder(status)?.names()?;
            names.sort_unstable();
            for name in names {
                self.sites[site].spool.folder(status)?.sweep(&name);
                self.found_in(site, status, &name, Completeness::Complete);
            }
        }
        let held = self.sites[site].wakes.keys().map(|id| Key { site, id: id.clone() });
        self.agenda.extend(held.map(|key| Job::Reload(key, Completeness::Complete)));
        self.agenda.push_back(Job::Ready(site));

        let owing = self.sites[site].spool.owing_goals()?.into_iter().map(|id| Key { site, id });
        self.agenda.extend(owing.map(|key| Job::Reload(key, Completeness::Complete)));
        // A turn may have been running when the last broker ended.
        let folder = self.sites[site].spool.folder(Status::Submitted)?;
        let is_recent = |name: &_| {
            folder.stat(name).is_some_and(|it| it.st_mtime > Time::now().seconds() - LONGEST_TURN)
        };
        for name in Vec::from_iter(folder.names()?.into_iter().filter(is_recent)) {
            self.found_in(site, Status::Submitted, &name, Completeness::Complete);
        }
        Ok(())
    }

    fn ids_outside_pending(&self, site: usize) -> Result<HashSet<WakeId>> {
        let mut ids = HashSet::new();
        let folders = self.sites[site].spool.folders().iter();
        for (_, folder) in folders.filter(|(status, _)| *status != Status::Pending) {
            ids.extend(folder.names()?.iter().filter_map(|name| Spool::id_of(folder, name)?.ok()));
        }
        Ok(ids)
    }

    pub(super) fn found_in(
        &mut self,
        site: usize,
        status: Status,
        name: &OsStr,
        completeness: Completeness,
    ) {
        let Ok(folder) = self.sites[site].spool.folder(status) else {
            return;
        };
        match Spool::id_of(folder, name) {
            Some(Ok(id)) => {
                self.sites[site].has_file(&id, status);
                self.agenda.push_back(Job::Reload(Key { site, id }, completeness));
            }
            Some(Err(error)) => drop(set_aside(folder, name, &error, completeness)),
            None => {}
        }
    }

    pub(super) fn declare_ready(&mut self, site: usize) -> Result<()> {
        (self.sites[site].is_ready, self.sites[site].not_just_pending) = (true, None);
        let site = &self.sites[site];
        self.declare(site.root(), &site.lock)?;
        info!(root = shown(site.root().path()), wakes = site.wakes.len(), "ready");
        self.start_listeners();
        self.serve_notices();
        Ok(())
    }

    pub(super) fn reload(&mut self, key: &Key, completeness: Completeness) -> Result<()> {
        let site = &mut self.sites[key.site];
        let lookup = site.lookup(&key.id)?;
        let mut is_in_the_way = false;
        for (status, error) in &lookup.unusable {
            let name = key.id.file_name();
            is_in_the_way |=
                !set_aside(site.spool.folder(*status)?, name.as_ref(), error, completeness);
        }
        let held = site.remembered(&key.id);
        let is_known = held.is_some() && held == lookup.record;
        if is_in_the_way || is_known && lookup.copies == 1 {
            return Ok(());
        }
        match (lookup.record, held) {
            (Some(found), held)
                if held.as_ref().is_none_or(|held| found.revision >= held.revision) =>
            {
                if lookup.copies > 1 && !found.is_foreign() {
                    site.store(&found)?;
                }
                if !is_known {
                    self.take_up(key, found)?;
                }
            }
            (_, Some(held)) => {
                site.store(&held)?;
                warn!(wake = %key.id, "its file was removed, and is restored; `codex-wake cancel` ends a wake");
            }
            (_, None) => {}
        }
        Ok(())
    }

    pub(super) fn repair_sites(&mut self) -> Result<(), Stop> {
        for index in 0..self.sites.len() {
            let site = &mut self.sites[index];
            if site.repair_at.take_if(|at| *at <= Instant::now()).is_none() {
                continue;
            }
            if !site.tree.is_in_place() {
                return Err(Stop::Restart(format!(
                    "{} is gone or was replaced",
                    shown(site.tree.path())
                )));
            }
            let missing = site.missing.drain(..).map(|id| Key { site: index, id });
            self.agenda.extend(missing.map(|key| Job::Reload(key, Completeness::Complete)));
            if !site.needs_rebuild && site.spool.is_in_place() && site.lock.is_in_place() {
                continue;
            }
            // `rm -rf` fails if the folder fills up again.
            let is_repository = spool::is_repository(site.root().tree());
            if site.is_repository
                && !is_repository
                && site.losing_since.get_or_insert_with(Instant::now).elapsed() < WHILE_DELETING
            {
                site.rebuild_in(Duration::from_millis(500));
                continue;
            }
            (site.is_repository, site.losing_since) = (is_repository, None);
            let rebuilt = Spool::create(site.root()).map_err(Unavailable::from).and_then(|spool| {
                site.spool = spool;
                if !site.lock.is_in_place() {
                    site.lock = take_lock(site.root())?;
                }
                Ok(())
            });
            if let Err(why) = rebuilt {
                let message = format!("{} cannot be put back: {why}", shown(site.root().path()));
                match why {
                    Unavailable::Served => return Err(Stop::Restart(message)),
                    Unavailable::Locked => site.rebuild_in(Duration::from_millis(100)),
                    _ => {
                        warn!("{message}; it will be tried again");
                        site.rebuild_in(Duration::from_secs(5));
                    }
                }
                continue;
            }
            site.needs_rebuild = false;
            self.agenda.push_front(Job::Scan(index));
        }
        Ok(())
    }

    /// The wakes of each root that is concerned are judged again, and their threads asked about anew.
    pub(super) fn reload_grants(&mut self) {
        let earlier = std::mem::replace(&mut self.grants, Grants::load(&self.settings.places));
        if !earlier.readable().eq(self.grants.readable()) {
            self.observers.renew_content_observer();
        }
        if earlier.limits.network_without_landlock != self.grants.limits.network_without_landlock {
            self.reopen_sources(|_| true);
        }
        if !earlier.receipts().eq(self.grants.receipts()) {
            self.observers.renew_mailboxes();
        }
        self.serve_notices();
        self.reopen_gateways(&earlier);
        for error in &self.grants.unusable {
            warn!("{error}; it grants nothing");
        }
        for (site, it) in self.sites.iter().enumerate() {
            if self.grants.has_changed_since(&earlier, it.root().path()) {
                let keys = it.wakes.keys().map(|id| Key { site, id: id.clone() });
                self.agenda.extend(keys.map(Job::Rejudge));
            }
        }
    }

    pub(super) fn rejudge(&mut self, key: &Key) -> Result<()> {
        self.advance(key, crate::machine::Event::Tick, None)?;
        if let Some(record) = self.remembered(key) {
            self.inspect(key, &record);
        }
        Ok(())
    }
}

/// Moves a bad entry out of the way, unless its writer may still be at work, or it is another
/// version's. Returns whether it is gone.
pub(super) fn set_aside(
    folder: &Dir,
    name: &OsStr,
    error: &Error,
    completeness: Completeness,
) -> bool {
    let Error::Malformed { reason, .. } = error else {
        return false;
    };
    if completeness == Completeness::JustCreated && folder.is_regular_file(name) {
        return false;
    }
    match folder.set_aside(name, reason) {
        Ok(path) => warn!("{error}; set aside as {}", shown(&path)),
        Err(_) if folder.stat(name).is_none() => {}
        Err(failure) => {
            warn!("{error}; {failure}");
            return false;
        }
    }
    true
}
