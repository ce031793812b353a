//! What `setup` changed, written down before each change, so that `--undo` can put it back.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use spool::{Dir, json};

use crate::context::Context;
use crate::error::Result;
use crate::operate::units::Unit;
use crate::operate::{remove_file, systemd, write_file};

const FILE: &str = "setup.json";

#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    #[serde(skip)]
    state: PathBuf,
    pub created_files: BTreeSet<PathBuf>,
    /// Folders that did not exist. They are removed again if they are empty.
    pub created_folders: BTreeSet<PathBuf>,
    /// What each held before.
    pub replaced: BTreeMap<PathBuf, String>,
    pub edited: BTreeMap<PathBuf, Edit>,
    pub removed_units: BTreeMap<String, RemovedUnit>,
    /// The wake root of the OpenClaw plugin, if there was no plugin before.
    pub plugin_root: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct Edit {
    /// `None` if there was no such file.
    pub before: Option<String>,
    pub after: String,
}

#[derive(Serialize, Deserialize)]
pub struct RemovedUnit {
    pub text: String,
    pub mode: u32,
    pub was_enabled: bool,
}

impl Journal {
    pub fn read(context: &Context) -> Result<Self> {
        let state = context.places.state.clone();
        let read = Dir::open(&state).ok().map(|it| it.read_json::<Self>(FILE)).transpose()?;
        Ok(Self { state, ..read.flatten().unwrap_or_default() })
    }

    pub fn open(context: &Context, is_dry: bool) -> Result<Self> {
        let (mut journal, places) = (Self::read(context)?, &context.places);
        let units = systemd::unit_folder(places).join("default.target.wants");
        for folder in [
            &units,
            &places.grants(),
            &places.sources(),
            &places.credentials(),
            &places.registry,
            &places.codex_home,
        ] {
            journal
                .created_folders
                .extend(folder.ancestors().take_while(|it| !it.exists()).map(Path::to_owned));
        }
        if !is_dry {
            journal.save()?;
        }
        Ok(journal)
    }

    fn save(&self) -> Result<()> {
        Ok(Dir::create(&self.state)?.replace(FILE, &json::pretty(self))?)
    }

    pub fn discard(&self) -> Result<()> {
        remove_file(&self.state.join(FILE)).map(drop)
    }

    pub fn will_create(&mut self, path: &Path) -> Result<()> {
        let missing = path.ancestors().skip(1).take_while(|it| !it.exists());
        self.created_folders.extend(missing.map(Path::to_owned));
        if !path.exists() {
            self.created_files.insert(path.to_owned());
        }
        self.save()
    }

    /// Not for a secret, as the old content is kept.
    pub fn will_replace(&mut self, path: &Path) -> Result<()> {
        if let (Ok(text), false) = (fs::read_to_string(path), self.created_files.contains(path)) {
            self.replaced.entry(path.to_owned()).or_insert(text);
        }
        self.will_create(path)
    }

    pub fn edit(&mut self, path: &Path, change: impl FnOnce(&str) -> Result<String>) -> Result<()> {
        let before = fs::read_to_string(path).ok();
        let after = change(before.as_deref().unwrap_or_default())?;
        // A change on top of our own last one still goes back to the user's text.
        let before = match self.edited.remove(path) {
            Some(last) if before.as_ref() == Some(&last.after) => last.before,
            _ => before,
        };
        self.edited.insert(path.to_owned(), Edit { before, after: after.clone() });
        self.save()?;
        write_file(path, after.as_bytes())
    }

    pub fn remove_unit(&mut self, unit: &Unit) -> Result<()> {
        let removed = RemovedUnit {
            text: unit.text().unwrap_or_default(),
            mode: fs::metadata(&unit.path)?.mode(),
            was_enabled: unit.status().enabled == "enabled",
        };
        self.removed_units.insert(unit.name.clone(), removed);
        self.save()?;
        if systemd::is_available() {
            unit.stop()?;
        }
        remove_file(&unit.path).map(drop)
    }
}
