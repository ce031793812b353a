//! The roots that the supervisor serves. They are the operator's choice, one file each in
//! `roots.d`; the supervisor never looks for repositories anywhere else.

use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use spool::json::Unknown;
use spool::{Dir, Places, Result, Root, Time, json};

const ROOT_SUFFIX: &str = ".json";
/// Not `.json`, which the Python tool would take for a root.
const AREA_SUFFIX: &str = ".under";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enrolment {
    pub schema_version: u64,
    pub root_id: String,
    pub wake_root: PathBuf,
    pub repo_root: PathBuf,
    pub enabled: bool,
    pub created_at: Time,
    pub updated_at: Time,
    #[serde(default)]
    pub owner: Owner,
    #[serde(default)]
    pub dispatch: Dispatch,
    #[serde(flatten)]
    pub other: Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dispatch {
    /// The Codex for this root's headless turns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub codex_cmd: Option<PathBuf>,
    #[serde(flatten)]
    pub other: Unknown,
}

/// A folder whose repositories are all served, from when a wake is first armed in each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Area {
    pub root_id: String,
    pub under: PathBuf,
}

#[derive(Debug, PartialEq)]
pub struct Filed<T> {
    pub file: PathBuf,
    pub entry: T,
}

#[derive(Debug, Default)]
pub struct Registry {
    pub enrolments: Vec<Filed<Enrolment>>,
    pub areas: Vec<Filed<Area>>,
    pub unusable: Vec<spool::Error>,
}

impl Enrolment {
    pub fn save(&self, places: &Places) -> Result<PathBuf> {
        save(self, format!("{}{ROOT_SUFFIX}", self.root_id), places)
    }

    pub fn root(&self) -> Option<Root> {
        Root::at(Some(&self.wake_root).filter(|it| it.is_absolute())?).ok()
    }
}

impl Area {
    pub fn save(&self, places: &Places) -> Result<PathBuf> {
        save(self, format!("{}{AREA_SUFFIX}", self.root_id), places)
    }
}

fn save(entry: &impl Serialize, name: String, places: &Places) -> Result<PathBuf> {
    Dir::create(&places.registry)?.replace(&name, &json::pretty(entry))?;
    Ok(places.registry.join(name))
}

impl Registry {
    pub fn is_entry(name: &std::ffi::OsStr) -> bool {
        let name = name.to_string_lossy();
        !name.starts_with('.') && (name.ends_with(ROOT_SUFFIX) || name.ends_with(AREA_SUFFIX))
    }

    pub fn load(places: &Places) -> Self {
        let mut registry = Self::default();
        let Ok(folder) = Dir::open(&places.registry) else { return registry };
        let mut names = folder.names().unwrap_or_default();
        names.sort_unstable();
        for name in names.into_iter().filter(|name| Self::is_entry(name)) {
            let read = match name.as_encoded_bytes().ends_with(AREA_SUFFIX.as_bytes()) {
                true => read(&folder, &name).map(|it| registry.areas.extend(it)),
                false => read(&folder, &name).map(|it| registry.enrolments.extend(it)),
            };
            registry.unusable.extend(read.err());
        }
        registry
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.enrolments == other.enrolments && self.areas == other.areas
    }

    pub fn enabled_roots(&self) -> impl Iterator<Item = Root> {
        self.enrolments.iter().filter(|it| it.entry.enabled).filter_map(|it| it.entry.root())
    }

    /// The root that serves a command in `dir`, whether or not it exists yet.
    pub fn covering(&self, dir: &Path) -> Option<Root> {
        self.covering_directly(dir).or_else(|| {
            let (worktree, main) = dir.ancestors().find_map(|it| Some((it, main_tree_of(it)?)))?;
            self.covering_directly(&main).filter(|it| it.tree() == main)?;
            Root::in_tree(worktree).ok().filter(|root| !self.is_disabled(root))
        })
    }

    fn covering_directly(&self, dir: &Path) -> Option<Root> {
        let is_around = |it: &&Filed<Enrolment>| {
            let tree = it.entry.wake_root.ancestors().nth(2);
            it.entry.enabled && tree.is_some_and(|tree| dir.starts_with(tree))
        };
        let around = self.enrolments.iter().filter(is_around).filter_map(|it| it.entry.root());
        let enrolled =
            around.filter(Root::is_in_usual_place).max_by_key(|it| it.tree().as_os_str().len());
        // The outermost repository, because a sandbox can make an inner one and write its spool.
        enrolled.or_else(|| {
            let is_in_area =
                |path: &&Path| self.areas.iter().any(|it| path.starts_with(&it.entry.under));
            let tree = dir
                .ancestors()
                .take_while(is_in_area)
                .filter(|it| spool::is_repository(it))
                .last()?;
            Root::in_tree(tree).ok().filter(|root| root.tree() == tree && !self.is_disabled(root))
        })
    }

    pub fn covers(&self, root: &Root) -> bool {
        self.enabled_roots().any(|it| it == *root)
            || self.covering(root.tree()).as_ref() == Some(root)
    }

    fn is_disabled(&self, root: &Root) -> bool {
        self.enrolments.iter().any(|it| !it.entry.enabled && it.entry.wake_root == root.path())
    }
}

fn read<T: DeserializeOwned>(folder: &Dir, name: &std::ffi::OsStr) -> Result<Option<Filed<T>>> {
    Ok(folder.read_json(name)?.map(|entry| Filed { file: folder.path().join(name), entry }))
}

/// The path in one of git's pointer files, which is relative to its folder if it is not absolute.
fn pointer(folder: &Path, name: &str, prefix: &str) -> Option<PathBuf> {
    let text = String::from_utf8(Dir::open(folder).ok()?.read(name).ok()??).ok()?;
    fs::canonicalize(folder.join(text.strip_prefix(prefix)?.trim_end_matches(['\r', '\n']))).ok()
}

/// The repository of which `dir` is a linked worktree. Each must point at the other, so that
/// neither can claim the other alone.
pub fn main_tree_of(dir: &Path) -> Option<PathBuf> {
    let admin = pointer(dir, Some(".git").filter(|name| dir.join(name).is_file())?, "gitdir: ")?;
    let is_mutual = pointer(&admin, "gitdir", "")? == dir.join(".git");
    let is_worktree = admin.parent()?.ends_with(".git/worktrees");
    Some(admin.ancestors().nth(3)?.to_owned()).filter(|_| is_mutual && is_worktree)
}

/// The folders that a repository claims as its worktrees.
pub fn claimed_worktrees(tree: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let admins = tree.join(".git/worktrees");
    let names = Dir::open(&admins).and_then(|it| it.names()).unwrap_or_default();
    names.into_iter().filter_map(move |name| {
        Some(pointer(&admins.join(name), "gitdir", "")?.parent()?.to_owned())
    })
}
