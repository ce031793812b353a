//! Drop folders: where a sandboxed command, which cannot write `.codex`, leaves its requests.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::readlinkat;
use nix::sys::stat::{UtimensatFlags, fstat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{geteuid, symlinkat};

use crate::{Dir, Error, Result, Root, digest};

pub const NAME: &str = ".codex-wake";

/// The directories whose drop folders a command in `cwd` may use, highest first.
fn candidates<'a>(root: &'a Root, cwd: &'a Path) -> Vec<&'a Path> {
    let mut dirs: Vec<_> =
        (cwd.ancestors()).take_while(|dir| dir.starts_with(root.tree())).collect();
    dirs.reverse();
    if dirs.is_empty() {
        dirs.push(root.tree());
    }
    dirs
}

/// The highest drop folder that the caller can write, made if need be.
pub fn highest_writable(root: &Root, cwd: &Path) -> Result<Option<Dir>> {
    use nix::unistd::{AccessFlags, access};
    for dir in candidates(root, cwd) {
        if access(dir, AccessFlags::W_OK).is_err() {
            continue;
        }
        let folder = Dir::open(dir)?.create_child(NAME)?;
        folder.hide_from_git()?;
        return Ok(Some(folder));
    }
    Ok(None)
}

/// Every drop folder of the root that a command in `cwd` can know of.
pub fn known(root: &Root, cwd: &Path) -> Vec<Dir> {
    let mut dirs: Vec<_> = (candidates(root, cwd).into_iter().map(Path::to_owned)).collect();
    if let Ok(notes) = Notes::open() {
        dirs.extend(notes.all().filter(|dir| dir.starts_with(root.tree())));
    }
    dirs.sort_unstable();
    dirs.dedup();
    (dirs.iter().filter_map(|dir| Dir::open(&dir.join(NAME)).ok())).collect()
}

/// The per-user folder in which drop folders are announced. A note is a symbolic link to the
/// directory that holds one. It is only a hint where to look, and carries no authority.
#[derive(Debug)]
pub struct Notes(Dir);

impl Notes {
    /// Not `$TMPDIR`, which the daemon and a sandbox need not agree on.
    pub fn path() -> PathBuf {
        PathBuf::from(format!("/tmp/codex-wake-{}", geteuid()))
    }

    pub fn open() -> Result<Self> {
        Self::ours(Dir::open(&Self::path())?)
    }

    pub fn create() -> Result<Self> {
        Self::ours(Dir::create(&Self::path())?)
    }

    fn ours(dir: Dir) -> Result<Self> {
        let stat = fstat(dir.as_fd()).map_err(Error::io("inspect", dir.path()))?;
        if stat.st_uid != geteuid().as_raw() {
            return Err(Error::Malformed {
                path: dir.path().to_owned(),
                reason: "it belongs to another user".to_owned(),
            });
        }
        Ok(Self(dir))
    }

    /// Makes or touches the note for `dir`; a running broker sees either.
    pub fn announce(&self, dir: &Path) -> Result<()> {
        let name = &*Self::name(dir);
        let now = TimeSpec::UTIME_NOW;
        match symlinkat(dir, &self.0, name) {
            Err(Errno::EEXIST) => {
                utimensat(&self.0, name, &now, &now, UtimensatFlags::NoFollowSymlink)
            }
            result => result,
        }
        .map_err(|errno| self.0.failed("write", name, errno))
    }

    pub fn has(&self, dir: &Path) -> bool {
        self.0.stat(Self::name(dir)).is_some()
    }

    fn name(dir: &Path) -> String {
        digest(dir.as_os_str().as_encoded_bytes())[..32].to_owned()
    }

    pub fn read(&self, name: &OsStr) -> Option<PathBuf> {
        readlinkat(&self.0, name).ok().map(PathBuf::from)
    }

    pub fn all(&self) -> impl Iterator<Item = PathBuf> {
        let names = self.0.names().unwrap_or_default();
        names.into_iter().filter_map(|name| self.read(&name))
    }
}
