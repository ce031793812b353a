//! A wake root, and the repository that it belongs to.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use crate::limits::PATH_BYTES;
use crate::text::{is_hostile, quoted, shown};
use crate::{Error, Holder, Places, Result, Status, WakeId, health};

const USUAL_PLACE: &str = ".codex/wake";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Root {
    path: PathBuf,
    tree: PathBuf,
}

impl Root {
    /// The root need not exist yet.
    pub fn at(path: &Path) -> Result<Self> {
        let path = resolve(path)?;
        if !is_plain(&path) {
            return Err(Error::Setting(format!(
                "the wake root {} has a control character, which cannot go into a prompt; \
                 choose another with --wake-root",
                shown(&path)
            )));
        }
        let tree = if path.ends_with(USUAL_PLACE) {
            path.ancestors().nth(2)
        } else {
            path.ancestors().find(|dir| is_repository(dir))
        };
        Ok(Self { tree: tree.unwrap_or(&path).to_owned(), path })
    }

    pub(crate) fn outside_any_tree(path: PathBuf) -> Result<Self> {
        Ok(Self { tree: path.clone(), ..Self::at(&path)? })
    }

    pub fn in_tree(tree: &Path) -> Result<Self> {
        Self::at(&tree.join(USUAL_PLACE))
    }

    /// The nearest root at or above `dir` that a monitor serves now or, failing that, has served.
    pub fn nearest_monitored(dir: &Path, places: &Places) -> Option<Self> {
        let mut roots = dir.ancestors().filter_map(|tree| Self::in_tree(tree).ok());
        let served = (roots.clone()).find(|root| Holder::of(root).is_some_and(Holder::serves));
        served.or_else(|| roots.find(|root| health::exists(root, places)))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The repository. A root outside any repository is its own tree.
    pub fn tree(&self) -> &Path {
        &self.tree
    }

    pub fn is_in_usual_place(&self) -> bool {
        self.path.ends_with(USUAL_PLACE)
    }

    /// Codex's sandbox can write `/tmp` and all of a repository but `.codex`. What is found in
    /// such a root has no more authority than what is found in a drop folder.
    pub fn is_open_to_sandboxes(&self) -> bool {
        self.path.starts_with("/tmp") || !self.is_in_usual_place()
    }

    /// Names this root's files in the user's own folders.
    pub fn key(&self) -> String {
        hex::encode(&Sha1::digest(self.path.as_os_str().as_encoded_bytes())[..6])
    }

    pub fn record_path(&self, status: Status, id: &WakeId) -> PathBuf {
        self.path.join(status.folder()).join(id.file_name())
    }

    /// `--wake-root PATH`, for a command that we suggest.
    pub fn flag(&self) -> String {
        format!("--wake-root {}", quoted(&self.path.to_string_lossy()))
    }
}

/// Codex's sandbox briefly makes empty `.git` folders as mount points, so the name is not enough.
pub fn is_repository(dir: &Path) -> bool {
    dir.join(".git/HEAD").exists() || dir.join(".git").is_file()
}

/// Whether a path can stand in one line of a prompt.
pub(crate) fn is_plain(path: &Path) -> bool {
    path.is_absolute()
        && (path.to_str())
            .is_some_and(|text| text.len() <= PATH_BYTES && !text.contains(is_hostile))
}

/// Makes a path absolute and resolves the links in the part of it that exists.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    fn existing_part(path: &Path) -> io::Result<PathBuf> {
        match (fs::canonicalize(path), path.parent(), path.components().next_back()) {
            (Err(error), Some(parent), Some(Component::Normal(name)))
                if error.kind() == io::ErrorKind::NotFound =>
            {
                Ok(existing_part(parent)?.join(name))
            }
            (result, ..) => result,
        }
    }
    let resolved = (std::path::absolute(path).and_then(|path| existing_part(&path)))
        .map_err(Error::io("resolve", path))?;
    if resolved.to_str().is_none() {
        let message = format!("{} is not UTF-8, so JSON cannot name it", shown(&resolved));
        return Err(Error::Setting(message));
    }
    Ok(resolved)
}
