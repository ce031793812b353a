//! The spool: one JSON file per wake, in a folder named for its status.
//!
//! A transition has one commit point: the rename that publishes the new file. Older copies are
//! unlinked afterwards, and until then lose to the later revision.

use std::ffi::OsStr;

use nix::errno::Errno;

use crate::error::optional;
use crate::{Dir, Error, Record, Result, Root, Status, WakeId, ack, json, lock, request};

/// Ends the name of an empty file beside the lock, which is there before its wake pauses a goal.
const OWES_GOAL: &str = ".goal";

#[derive(Debug)]
pub struct Spool {
    root: Root,
    top: Dir,
    folders: Vec<(Status, Dir)>,
}

/// All that the spool holds under one id.
#[derive(Debug, Default)]
pub struct Lookup {
    pub record: Option<Record>,
    pub copies: usize,
    pub unusable: Vec<(Status, Error)>,
}

impl Spool {
    /// Opens what exists and creates nothing. `None` if the root does not exist.
    pub fn open(root: &Root) -> Result<Option<Self>> {
        let Some(top) = optional(Dir::open(root.path()))? else {
            return Ok(None);
        };
        let mut folders = Vec::new();
        for status in Status::ALL {
            match top.child(status.folder()) {
                Ok(folder) => folders.push((status, folder)),
                Err(error) if is_no_folder(&error) => {}
                Err(error) => return Err(error),
            }
        }
        let root = root.clone();
        Ok(Some(Self { root, top, folders }))
    }

    /// Opens the spool, making whatever is missing of it.
    pub fn create(root: &Root) -> Result<Self> {
        let is_new = !root.path().exists();
        let top = Dir::create(root.path())?;
        // A folder that the user made may hold files that git should see.
        if is_new || root.is_in_usual_place() {
            top.hide_from_git()?;
        }
        let ensure = |name: &str| match top.child(name) {
            Err(error) if is_no_folder(&error) => {
                if error.errno() != Some(Errno::ENOENT) {
                    top.set_aside(name, "it is not a folder")?;
                }
                top.create_child(name)
            }
            result => result,
        };
        for name in [ack::FOLDER, lock::FOLDER, request::FOLDER] {
            ensure(name)?;
        }
        let folders = (Status::ALL.into_iter())
            .map(|status| Ok((status, ensure(status.folder())?)))
            .collect::<Result<_>>()?;
        let root = root.clone();
        Ok(Self { root, top, folders })
    }

    pub fn root(&self) -> &Root {
        &self.root
    }

    pub fn top(&self) -> &Dir {
        &self.top
    }

    /// In the order of a wake's life, so a reader that goes through them misses no moving wake.
    pub fn folders(&self) -> &[(Status, Dir)] {
        &self.folders
    }

    pub fn folder(&self, status: Status) -> Result<&Dir> {
        (self.folders.iter().find(|(its, _)| *its == status))
            .map(|(_, folder)| folder)
            .ok_or_else(|| self.top.failed("open", status.folder(), Errno::ENOENT))
    }

    pub fn acks(&self) -> Result<Dir> {
        self.top.child(ack::FOLDER)
    }

    pub fn locks(&self) -> Result<Dir> {
        self.top.child(lock::FOLDER)
    }

    pub fn requests(&self) -> Result<Dir> {
        self.top.child(request::FOLDER)
    }

    pub fn is_in_place(&self) -> bool {
        self.folders.iter().all(|(_, folder)| folder.is_in_place())
            && self.acks().and(self.requests()).is_ok()
    }

    /// `None` for a name that is not meant as a record; an error for one that is, but has no valid id.
    pub fn id_of(folder: &Dir, name: &OsStr) -> Option<Result<WakeId>> {
        let text = name.to_string_lossy();
        // Editors keep their lock and swap files under hidden names.
        let stem = text.strip_suffix(".json").filter(|_| !text.starts_with('.'))?;
        Some(stem.parse().map_err(|error| folder.malformed(name, format!("{error}"))))
    }

    pub fn read(folder: &Dir, id: &WakeId) -> Result<Option<Record>> {
        let name = id.file_name();
        let parse = |bytes: Vec<u8>| Self::parse(folder, id, &bytes);
        folder.read(name)?.map(parse).transpose()
    }

    pub fn parse(folder: &Dir, id: &WakeId, bytes: &[u8]) -> Result<Record> {
        #[derive(serde::Deserialize)]
        struct Version {
            schema_version: u64,
        }
        match json::parse::<Record>(bytes) {
            Ok(record) if record.id == *id => Ok(record),
            Ok(record) => {
                let reason = format!("its name does not match its id, {}", record.id);
                Err(folder.malformed(id.file_name(), reason))
            }
            Err(reason) => Err(match json::parse(bytes) {
                Ok(Version { schema_version })
                    if !crate::SCHEMA_VERSIONS.contains(&schema_version) =>
                {
                    Error::OtherVersion { path: folder.path().join(id.file_name()), schema_version }
                }
                _ => folder.malformed(id.file_name(), reason),
            }),
        }
    }

    pub fn lookup(&self, id: &WakeId) -> Result<Lookup> {
        self.lookup_in(id, |_| true)
    }

    /// For a caller who knows that the other folders do not have it.
    pub fn lookup_in(&self, id: &WakeId, may_have_it: impl Fn(Status) -> bool) -> Result<Lookup> {
        let mut lookup = Lookup::default();
        for (status, folder) in self.folders.iter().filter(|(status, _)| may_have_it(*status)) {
            match Self::read(folder, id) {
                Ok(None) => {}
                Ok(Some(record)) => {
                    lookup.copies += 1;
                    if (lookup.record.as_ref()).is_none_or(|other| record.rank() >= other.rank()) {
                        lookup.record = Some(record);
                    }
                }
                Err(error @ Error::Io { .. }) => return Err(error),
                Err(error) => lookup.unusable.push((*status, error)),
            }
        }
        Ok(lookup)
    }

    pub fn find(&self, id: &WakeId) -> Result<Option<Record>> {
        let mut lookup = self.lookup(id)?;
        match lookup.unusable.pop() {
            Some((_, error)) if lookup.record.is_none() => Err(error),
            _ => Ok(lookup.record),
        }
    }

    /// Adds a new wake, which needs no lock. If the id is taken, returns the wake that has it.
    pub fn add(&self, record: &Record) -> Result<Option<Record>> {
        if let Some(existing) = self.find(&record.id)? {
            return Ok(Some(existing));
        }
        let pending = self.folder(Status::Pending)?;
        if pending.create_file(&record.id.file_name(), &json::pretty(record))? {
            return Ok(None);
        }
        let taken = || pending.failed("create", record.id.file_name(), Errno::EEXIST);
        self.find(&record.id)?.ok_or_else(taken).map(Some)
    }

    /// Commits a transition. Only the holder of the root's lock may.
    pub fn store(&self, record: &Record) -> Result<()> {
        let name = record.id.file_name();
        let reminder = format!("{}{OWES_GOAL}", record.id);
        if record.owes_goal() && self.locks()?.stat(&reminder).is_none() {
            self.locks()?.replace(&reminder, "")?;
        }
        self.folder(record.status)?.replace(&name, &json::pretty(record))?;
        if record.goal.is_some() && !record.owes_goal() {
            // One that stays only costs a look.
            let _ = self.locks().and_then(|locks| locks.remove(reminder));
        }
        for (_, folder) in self.folders.iter().filter(|(its, _)| *its != record.status) {
            // The transition stands either way: a copy that stays behind is an older revision.
            let _ = folder.remove(&name);
        }
        Ok(())
    }

    /// The wakes that may have left a goal paused, however long ago they ended.
    pub fn owing_goals(&self) -> Result<Vec<WakeId>> {
        let id = |name: &std::ffi::OsString| name.to_str()?.strip_suffix(OWES_GOAL)?.parse().ok();
        Ok(self.locks()?.names()?.iter().filter_map(id).collect())
    }

    /// Needs no lock, as nothing changes an archived wake.
    pub fn delete_archived<'a>(&self, ids: impl IntoIterator<Item = &'a WakeId>) -> Result<()> {
        // An older copy whose unlinking a power cut undid would otherwise become the wake.
        self.folders.iter().try_for_each(|(_, folder)| folder.sync())?;
        let acks = optional(self.acks())?;
        for id in ids {
            acks.iter().try_for_each(|acks| acks.remove(ack::file_name(id)).map(drop))?;
            self.folders
                .iter()
                .try_for_each(|(_, folder)| folder.remove(id.file_name()).map(drop))?;
        }
        Ok(())
    }
}

fn is_no_folder(error: &Error) -> bool {
    matches!(error.errno(), Some(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP))
}
