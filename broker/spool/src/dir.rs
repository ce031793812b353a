//! A directory held by descriptor. Nothing here follows a link or blocks on a FIFO.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use nix::dir::Type;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, RenameFlags, openat, renameat, renameat2};
use nix::libc;
use nix::sys::stat::{FileStat, Mode, fstat, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, fsync, unlinkat};
use serde::de::DeserializeOwned;

use crate::error::optional;
use crate::ids::random_hex;
use crate::limits::FILE_BYTES;
use crate::text::note;
use crate::{Error, Result, Time, json};

pub(crate) const PRIVATE_FILE: Mode = Mode::S_IRUSR.union(Mode::S_IWUSR);
pub(crate) const NO_SURPRISES: OFlag =
    OFlag::O_NOFOLLOW.union(OFlag::O_NONBLOCK).union(OFlag::O_NOCTTY).union(OFlag::O_CLOEXEC);
const SET_ASIDE: &str = ".bad";
const WHY: &str = ".why";
const UNFINISHED: &str = ".tmp";

#[derive(Debug)]
pub struct Dir {
    fd: OwnedFd,
    path: PathBuf,
}

/// An entry that was renamed out of the way, with its content intact.
#[derive(Debug, PartialEq)]
pub struct SetAside {
    pub path: PathBuf,
    pub reason: String,
}

impl Dir {
    /// Opens an absolute path one name at a time. (`openat2` would be one call, but seccomp cannot
    /// see its flags, so systemd's sandbox forbids it.)
    pub fn open(path: &Path) -> Result<Self> {
        let walk = || {
            let flags = OFlag::O_DIRECTORY | NO_SURPRISES;
            let mut fd = openat(AT_FDCWD, "/", flags | OFlag::O_PATH, Mode::empty())?;
            for component in path.components() {
                match component {
                    Component::RootDir => {}
                    Component::Normal(name) => {
                        fd = openat(&fd, name, flags | OFlag::O_PATH, Mode::empty())?;
                    }
                    _ => return Err(Errno::EINVAL),
                }
            }
            openat(&fd, ".", flags, Mode::empty())
        };
        Ok(Self { fd: walk().map_err(Error::io("open", path))?, path: path.to_owned() })
    }

    /// In one call, for the user's own folders, where nobody else can put a link.
    pub(crate) fn open_own(path: &Path) -> Result<Self> {
        let fd = openat(AT_FDCWD, path, OFlag::O_DIRECTORY | NO_SURPRISES, Mode::empty());
        Ok(Self { fd: fd.map_err(Error::io("open", path))?, path: path.to_owned() })
    }

    /// Opens `path`, first making whatever is missing of it.
    pub fn create(path: &Path) -> Result<Self> {
        match (optional(Self::open(path))?, path.parent(), path.file_name()) {
            (Some(dir), ..) => Ok(dir),
            (None, Some(parent), Some(name)) => Self::create(parent)?.create_child(name),
            _ => Self::open(path),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn child(&self, name: impl AsRef<OsStr>) -> Result<Self> {
        let name = name.as_ref();
        Ok(Self {
            fd: self.open_entry(name, OFlag::O_DIRECTORY)?.into(),
            path: self.path.join(name),
        })
    }

    pub fn create_child(&self, name: impl AsRef<OsStr>) -> Result<Self> {
        let name = name.as_ref();
        match mkdirat(&self.fd, name, Mode::S_IRWXU) {
            Ok(()) => self.sync()?,
            Err(Errno::EEXIST) => {}
            Err(errno) => return Err(self.failed("create", name, errno)),
        }
        self.child(name)
    }

    pub(crate) fn open_entry(&self, name: impl AsRef<OsStr>, flags: OFlag) -> Result<File> {
        let name = name.as_ref();
        let creates = flags.contains(OFlag::O_CREAT);
        openat(&self.fd, name, flags | NO_SURPRISES, PRIVATE_FILE)
            .map(File::from)
            .map_err(|errno| self.failed(if creates { "create" } else { "open" }, name, errno))
    }

    pub fn stat(&self, name: impl AsRef<OsStr>) -> Option<FileStat> {
        fstatat(&self.fd, name.as_ref(), AtFlags::AT_SYMLINK_NOFOLLOW).ok()
    }

    /// Whether our path still leads to the directory that we hold.
    pub fn is_in_place(&self) -> bool {
        Self::open(&self.path).is_ok_and(|current| is_same_file(&current, self))
    }

    pub fn names(&self) -> Result<Vec<OsString>> {
        self.list(|_| true)
    }

    /// The entries that may be directories. Some file systems do not say.
    pub fn subfolders(&self) -> Result<Vec<OsString>> {
        self.list(|kind| kind.is_none_or(|kind| kind == Type::Directory))
    }

    fn list(&self, wanted: fn(Option<Type>) -> bool) -> Result<Vec<OsString>> {
        let list = || {
            let flags = OFlag::O_DIRECTORY | NO_SURPRISES;
            let mut names = Vec::new();
            for entry in nix::dir::Dir::openat(&self.fd, ".", flags, Mode::empty())? {
                let entry = entry?;
                let name = OsStr::from_bytes(entry.file_name().to_bytes());
                if name != "." && name != ".." && wanted(entry.file_type()) {
                    names.push(name.to_owned());
                }
            }
            Ok::<_, Errno>(names)
        };
        Ok(optional(list().map_err(Error::io("list", &self.path)))?.unwrap_or_default())
    }

    pub fn is_regular_file(&self, name: impl AsRef<OsStr>) -> bool {
        (self.stat(name)).is_some_and(|stat| stat.st_mode & libc::S_IFMT == libc::S_IFREG)
    }

    /// A regular file, for reading, or `None` if there is no such entry.
    pub fn open_file(&self, name: impl AsRef<OsStr>) -> Result<Option<File>> {
        Ok(self.open_with_size(name.as_ref())?.map(|(file, _)| file))
    }

    fn open_with_size(&self, name: &OsStr) -> Result<Option<(File, u64)>> {
        let file = match self.open_entry(name, OFlag::O_RDONLY) {
            Ok(file) => file,
            Err(error) => {
                return match error.errno() {
                    Some(Errno::ENOENT) => Ok(None),
                    Some(Errno::ELOOP) => Err(self.malformed(name, "it is a symbolic link")),
                    Some(Errno::ENXIO) => Err(self.malformed(name, "it is not a regular file")),
                    Some(Errno::EACCES) => Err(self.malformed(name, "we may not read it")),
                    _ => Err(error),
                };
            }
        };
        let metadata = file.metadata().map_err(|error| self.failed("read", name, error))?;
        if !metadata.is_file() {
            return Err(self.malformed(name, "it is not a regular file"));
        }
        Ok(Some((file, metadata.len())))
    }

    /// An empty file, for reading and writing. The name must be free.
    pub fn new_file(&self, name: &str) -> Result<File> {
        self.open_entry(name, OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL)
    }

    /// The content of a regular file within the size limit, or `None` if there is no such entry.
    pub fn read(&self, name: impl AsRef<OsStr>) -> Result<Option<Vec<u8>>> {
        let name = name.as_ref();
        let Some((file, length)) = self.open_with_size(name)? else { return Ok(None) };
        let size = usize::try_from(length).unwrap_or(usize::MAX);
        self.check_size(name, size)?;
        let mut bytes = Vec::with_capacity(size);
        (file.take(length).read_to_end(&mut bytes))
            .map_err(|error| self.failed("read", name, error))?;
        Ok(Some(bytes))
    }

    pub fn read_json<T: DeserializeOwned>(&self, name: impl AsRef<OsStr>) -> Result<Option<T>> {
        let parse = |bytes: Vec<u8>| json::parse(&bytes).map_err(|why| self.malformed(&name, why));
        self.read(&name)?.map(parse).transpose()
    }

    /// Durably creates or replaces a file. Readers see the old content or the new, never a mix.
    pub fn replace(&self, name: &str, content: &str) -> Result<()> {
        self.publish(name, content, |from| renameat(self, from, self, name))
    }

    /// Durably creates a file, unless the name is taken.
    pub fn create_file(&self, name: &str, content: &str) -> Result<bool> {
        let commit = |from: &str| {
            match renameat2(self, from, self, name, RenameFlags::RENAME_NOREPLACE) {
                // NFS and many FUSE file systems lack the flag.
                Err(Errno::EINVAL) if self.stat(name).is_some() => Err(Errno::EEXIST),
                Err(Errno::EINVAL) => renameat(self, from, self, name),
                result => result,
            }
        };
        match self.publish(name, content, commit) {
            Err(error) if error.errno() == Some(Errno::EEXIST) => Ok(false),
            result => result.map(|()| true),
        }
    }

    fn publish(
        &self,
        name: &str,
        content: &str,
        commit: impl FnOnce(&str) -> nix::Result<()>,
    ) -> Result<()> {
        self.check_size(name.as_ref(), content.len())?;
        let draft = format!(".{}{UNFINISHED}", random_hex::<8>()?);
        let write = || {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | NO_SURPRISES;
            let mut file = File::from(openat(self, &*draft, flags, PRIVATE_FILE)?);
            file.write_all(content.as_bytes())?;
            file.sync_all()?;
            Ok::<_, std::io::Error>(commit(&draft)?)
        };
        if let Err(error) = write() {
            let _ = self.remove(&draft);
            return Err(self.failed("write", name, error));
        }
        self.sync()
    }

    pub fn sync(&self) -> Result<()> {
        fsync(&self.fd).map_err(Error::io("sync", &self.path))
    }

    /// Returns whether there was anything to remove.
    pub fn remove(&self, name: impl AsRef<OsStr>) -> Result<bool> {
        match unlinkat(&self.fd, name.as_ref(), UnlinkatFlags::NoRemoveDir) {
            Ok(()) => Ok(true),
            Err(Errno::ENOENT) => Ok(false),
            Err(errno) => Err(self.failed("remove", name, errno)),
        }
    }

    /// Removes `name` if it is a draft that a killed writer left behind.
    pub fn sweep(&self, name: &OsStr) {
        let is_old = |stat: FileStat| stat.st_mtime < Time::now().seconds() - 3600;
        let bytes = name.as_bytes();
        if bytes.starts_with(b".")
            && bytes.ends_with(UNFINISHED.as_bytes())
            && self.stat(name).is_some_and(is_old)
        {
            let _ = self.remove(name);
        }
    }

    /// Renames an entry within this directory, which every Landlock version allows.
    pub fn set_aside(&self, name: impl AsRef<OsStr>, reason: &str) -> Result<PathBuf> {
        let name = name.as_ref();
        let stem: String = (name.to_string_lossy().chars().take(50)).collect();
        let new_name = format!("{stem}.{}{SET_ASIDE}", random_hex::<4>()?);
        renameat(self, name, self, &*new_name)
            .map_err(|errno| self.failed("set aside", name, errno))?;
        // On a full disk the log still has the reason.
        let _ = self.replace(&format!("{new_name}{WHY}"), reason);
        Ok(self.path.join(new_name))
    }

    pub fn as_set_aside(&self, name: &OsStr) -> Option<SetAside> {
        let name = name.to_str().filter(|name| name.ends_with(SET_ASIDE))?;
        let reason = self.read(format!("{name}{WHY}")).ok().flatten();
        Some(SetAside {
            path: self.path.join(name),
            reason: note(&String::from_utf8_lossy(
                reason.as_deref().unwrap_or(b"see the daemon's log"),
            )),
        })
    }

    /// Makes git ignore this directory and all in it, with no change to the repository's files.
    pub fn hide_from_git(&self) -> Result<()> {
        if self.stat(".gitignore").is_none() {
            self.create_file(".gitignore", "*\n")?;
        }
        Ok(())
    }

    fn check_size(&self, name: &OsStr, size: usize) -> Result<()> {
        if size > FILE_BYTES {
            let reason = format!("its {size} bytes exceed the limit of {FILE_BYTES}");
            return Err(self.malformed(name, reason));
        }
        Ok(())
    }

    pub(crate) fn malformed(&self, name: impl AsRef<OsStr>, reason: impl Into<String>) -> Error {
        Error::Malformed { path: self.path.join(name.as_ref()), reason: reason.into() }
    }

    pub(crate) fn failed(
        &self,
        action: &'static str,
        name: impl AsRef<OsStr>,
        error: impl Into<std::io::Error>,
    ) -> Error {
        Error::io(action, self.path.join(name.as_ref()))(error)
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

pub(crate) fn is_same_file(a: impl AsFd, b: impl AsFd) -> bool {
    let identity = |stat: FileStat| (stat.st_dev, stat.st_ino);
    matches!((fstat(a), fstat(b)), (Ok(a), Ok(b)) if identity(a) == identity(b))
}
