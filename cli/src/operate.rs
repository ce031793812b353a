//! What the operator's commands share: how daemons are started, found and judged.

pub mod credentials;
pub mod diagnosis;
pub mod launch;
pub mod mcp_entry;
pub mod monitor;
pub mod supervisor;
pub mod systemd;
pub mod units;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::error::Result;

/// One of our programs, which are installed together.
pub fn sibling(name: &str) -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(name))
}

/// Where the caller's shell would find a program.
pub fn on_path(name: &str) -> Option<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders).map(|it| it.join(name)).find(|it| it.is_absolute() && it.is_file())
}

pub fn is_same_program(a: &Path, b: &Path) -> bool {
    matches!((a.canonicalize(), b.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

/// The path that a word of a command spells, if it takes no shell to tell.
pub fn plain_path(word: &str) -> Option<&Path> {
    let word = word.trim_matches(['\'', '"']);
    (!word.contains(['\'', '"', '\\', '$'])).then(|| Path::new(word))
}

/// Replaces a file of the user's all at once, through a link if it is one, and with its mode.
pub fn write_file(path: &Path, content: &[u8]) -> Result<()> {
    let path = spool::resolve(path)?;
    let folder = path.parent().unwrap_or(&path);
    let write = || -> io::Result<()> {
        let old = fs::metadata(&path).ok();
        if old.as_ref().is_some_and(|it| !it.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        if let Some(metadata) = old {
            draft.as_file().set_permissions(metadata.permissions())?;
        }
        draft.write_all(content)?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        fs::File::open(folder)?.sync_all()
    };
    Ok(write().map_err(spool::Error::io("write", &path))?)
}

/// Returns whether there was anything to remove.
pub fn remove_file(path: &Path) -> Result<bool> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        result => Ok(result.map(|()| true).map_err(spool::Error::io("remove", path))?),
    }
}
