//! Reads a root's wakes as they stand, counting the requests that still wait for a daemon.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::PathBuf;

use broker::machine::{Event, step};
use spool::request::{self, Action, Request};
use spool::text::shown;
use spool::{Dir, Origin, Record, Spool, Status, Time, WakeId, drop_folder};

use crate::context::Context;
use crate::error::{Result, refuse};
use crate::parallel;

/// Fewer files than this are not worth a thread.
const FILES_A_THREAD: usize = 256;

pub struct Found {
    pub record: Record,
    /// The request that the daemon must serve before the spool says the same.
    pub waits_in: Option<PathBuf>,
}

#[derive(Default)]
struct Requests {
    armings: Vec<(Record, PathBuf)>,
    /// With whether a sandbox wrote it.
    cancels: HashMap<WakeId, (PathBuf, bool)>,
    problems: Vec<String>,
}

impl Requests {
    fn read(context: &Context, spool: Option<&Spool>) -> Self {
        let mut requests = Self::default();
        let own = spool.and_then(|spool| spool.requests().ok()).map(|folder| (folder, false));
        let dropped = drop_folder::known(&context.root, &context.cwd)
            .into_iter()
            .map(|folder| (folder, true));
        for (folder, is_drop_folder) in own.into_iter().chain(dropped) {
            for name in folder.names().unwrap_or_default() {
                requests.problems.extend(set_aside_note(&folder, &name));
                let request =
                    request::is_request(&name).then(|| folder.read_json::<Request>(&name));
                let is_ours = |it: &Request| {
                    it.wake_root.as_ref().is_none_or(|root| root == context.root.path())
                };
                let path = folder.path().join(&name);
                match request.and_then(|it| it.ok()?).filter(is_ours).map(|it| it.action) {
                    Some(Action::Arm(arming)) => {
                        let drop_dir = folder.path().parent().filter(|_| is_drop_folder);
                        let origin = drop_dir.map(Origin::new);
                        requests.armings.push((Record::new(*arming, origin), path));
                    }
                    Some(Action::Cancel(id)) => {
                        drop(requests.cancels.insert(id, (path, is_drop_folder)))
                    }
                    _ => {}
                }
            }
        }
        requests
    }

    fn apply(&self, context: &Context, mut record: Record, mut waits_in: Option<PathBuf>) -> Found {
        if let Some(path) = &waits_in {
            let advice =
                context.why_unmonitored().unwrap_or("the daemon has not taken it yet".into());
            record.last_error = Some(format!("its request waits in {}: {advice}", shown(path)));
        }
        if let Some((path, is_from_sandbox)) = self.cancels.get(&record.id)
            && (!is_from_sandbox || record.origin.is_some())
            && step(&mut record, Event::Cancel, Time::now()).is_ok()
        {
            waits_in = Some(path.clone());
        }
        Found { record, waits_in }
    }
}

/// Requests move into the spool, so they are read first.
pub fn try_find(context: &Context, id: &WakeId) -> Result<Option<Found>> {
    let spool = Spool::open(&context.root)?;
    let requests = Requests::read(context, spool.as_ref());
    let stored = spool.map(|spool| spool.find(id)).transpose()?.flatten();
    let waiting = || requests.armings.iter().find(|(record, _)| record.id == *id).cloned();
    let found = stored
        .map(|record| (record, None))
        .or_else(|| waiting().map(|(record, path)| (record, Some(path))));
    Ok(found.map(|(record, waits_in)| requests.apply(context, record, waits_in)))
}

pub fn find(context: &Context, id: &WakeId) -> Result<Found> {
    try_find(context, id)?.ok_or_else(|| context.no_such_wake(id).into())
}

/// A schedule's ticks and a wake's follow-ups begin with its id, and do not make that ambiguous.
pub fn find_by_prefix(context: &Context, typed: &WakeId) -> Result<Found> {
    if let Some(found) = try_find(context, typed)? {
        return Ok(found);
    }
    let spool = Spool::open(&context.root)?;
    let waiting = Requests::read(context, spool.as_ref()).armings.into_iter().map(|it| it.0.id);
    let mut ids = BTreeSet::from_iter(waiting);
    for (_, folder) in spool.iter().flat_map(Spool::folders) {
        ids.extend(folder.names()?.iter().filter_map(|name| Spool::id_of(folder, name)?.ok()));
    }
    let mut ids = ids.iter().filter(|id| id.as_str().starts_with(typed.as_str()));
    let first = ids.next().ok_or_else(|| context.no_such_wake(typed))?;
    let is_offspring = |id: &&WakeId| {
        id.as_str().strip_prefix(first.as_str()).is_some_and(|it| it.starts_with(['-', '.']))
    };
    match ids.find(|id| !is_offspring(id)) {
        Some(other) => refuse!(
            "{typed} could be {first}, {other} or more; type more of it, or see `codex-wake list`"
        ),
        None => find(context, first),
    }
}

pub struct Listing<T> {
    /// By creation time, then id.
    pub items: Vec<T>,
    /// Files that are not among the items, each with the reason.
    pub problems: Vec<String>,
}

struct Row<T> {
    id: WakeId,
    created: i64,
    rank: spool::Rank,
    item: T,
}

/// Keeps only what `digest` makes of each record, which it gets on any of several threads, with
/// the file's content if that is what the record says.
pub fn all<T: Send>(
    context: &Context,
    with_archived: bool,
    digest: impl Fn(Record, Option<&[u8]>) -> T + Sync,
) -> Result<Listing<T>> {
    let spool = Spool::open(&context.root)?;
    let mut requests = Requests::read(context, spool.as_ref());
    let mut problems = std::mem::take(&mut requests.problems);
    let row = |record: Record, content: Option<&[u8]>, waits_in| {
        let Found { record, waits_in } = requests.apply(context, record, waits_in);
        let (id, created, rank) = (record.id.clone(), record.created_at.seconds(), record.rank());
        let item = digest(record, content.filter(|_| waits_in.is_none()));
        Box::new(Row { id, created, rank, item })
    };
    let read = |folder: &Dir, name: &OsString| -> spool::Result<_> {
        let Some(id) = Spool::id_of(folder, name).transpose()? else { return Ok(None) };
        let Some(content) = folder.read(name)? else { return Ok(None) };
        Ok(Some(row(Spool::parse(folder, &id, &content)?, Some(&content), None)))
    };

    // By id, with each wake's latest copy only.
    let mut rows = Vec::<Box<Row<T>>>::new();
    let has = |rows: &[Box<Row<T>>], id: &WakeId| rows.binary_search_by(|it| it.id.cmp(id)).is_ok();
    for (status, folder) in spool.iter().flat_map(Spool::folders) {
        let mut names = folder.names()?;
        if *status == Status::Archived && !with_archived {
            // A crash can leave an older copy of an archived wake behind.
            let is_listed = |id: spool::Result<_>| id.is_ok_and(|id| has(&rows, &id));
            names.retain(|name| Spool::id_of(folder, name).is_some_and(is_listed));
        }
        if names.is_empty() {
            continue;
        }
        // That is nearly the order of creation, in which the kernel keeps the files close together.
        names.sort_unstable();
        for result in parallel::map(&names, FILES_A_THREAD, |name| match read(folder, name) {
            Ok(None) => set_aside_note(folder, name).map(Err),
            result => result.map_err(|it| it.to_string()).transpose(),
        }) {
            match result {
                Some(Ok(row)) => rows.push(row),
                Some(Err(problem)) => problems.push(problem),
                None => {}
            }
        }
        rows.sort_by(|a, b| a.id.cmp(&b.id).then_with(|| b.rank.cmp(&a.rank)));
        rows.dedup_by(|a, b| a.id == b.id);
    }
    let waiting = requests.armings.iter().filter(|(record, _)| !has(&rows, &record.id));
    let waiting = BTreeMap::from_iter(waiting.rev().map(|it| (&it.0.id, it))).into_values();
    rows.extend(waiting.map(|(record, path)| row(record.clone(), None, Some(path.clone()))));

    rows.retain(|row| with_archived || row.rank.2 != Status::Archived);
    rows.sort_by(|a, b| a.created.cmp(&b.created).then_with(|| a.id.cmp(&b.id)));
    problems.sort_unstable();
    let items = rows.into_iter().map(|row| row.item).collect();
    Ok(Listing { items, problems })
}

fn set_aside_note(folder: &Dir, name: &OsString) -> Option<String> {
    let it = folder.as_set_aside(name)?;
    Some(format!(
        "{} was set aside: {}; mend it and rename it, or remove it with `rm`",
        shown(&it.path),
        it.reason
    ))
}
