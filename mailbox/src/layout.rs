//! The files of a bus, and what they must be like. Nothing here repairs one.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::statfs::{self, FsType};
use serde::de::DeserializeOwned;
use spool::text::{quoted, shown};
use spool::{Dir, Error, json};

use crate::fault::require;
use crate::{Code, Result};

pub const DATABASE: &str = "mailbox.sqlite";
/// The database, its log and its shared memory. Every writer leaves all three, since a reader that
/// may not write cannot make them.
pub const STORE_FILES: [&str; 3] = [DATABASE, "mailbox.sqlite-wal", "mailbox.sqlite-shm"];
pub const LIFECYCLE_LOCK: &str = ".lifecycle.lock";
/// Empty. A bus that the Python tool wrote has none.
pub const BELL: &str = ".bell";
pub const OPERATOR: &str = "operator.json";
pub const CAPABILITIES: &str = "capabilities";
pub const RECOVERY_MARKER: &str = ".recovery-in-progress.json";
pub const RECOVERY_AUTHORITY: &str = ".recovery-authority.json";

const LOCK_PATIENCE: Duration = Duration::from_secs(5);
const ZFS: FsType = FsType(0x2fc1_2fc1);
const RAMFS: FsType = FsType(0x8584_58f6);
/// SQLite's log needs shared memory and working locks.
const LOCAL: [FsType; 8] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::XFS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    ZFS,
    RAMFS,
];

/// All that a worker may open. No secret is in them.
pub fn worker_files(root: &Path) -> Vec<PathBuf> {
    STORE_FILES.into_iter().chain([LIFECYCLE_LOCK, BELL]).map(|it| root.join(it)).collect()
}

/// `None` if there is nothing there.
pub(crate) fn checked(path: &Path, is_folder: bool) -> Result<Option<Metadata>> {
    let metadata = match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        metadata => metadata.map_err(Error::io("read", path))?,
    };
    let (mode, kind) = if is_folder { (0o700, "folder") } else { (0o600, "file") };
    let is_of_kind = if is_folder { metadata.is_dir() } else { metadata.is_file() };
    require!(
        is_of_kind && metadata.uid() == nix::unistd::geteuid().as_raw(),
        OwnershipMismatch,
        "{} must be a {kind} of your own, and no link",
        shown(path)
    );
    require!(
        metadata.mode() & 0o7777 == mode,
        OwnershipMismatch,
        "{} must be private; run `chmod {mode:o} {}`",
        shown(path),
        quoted(&path.to_string_lossy())
    );
    Ok(Some(metadata))
}

/// Returns whether it exists.
pub fn check_file(path: &Path) -> Result<bool> {
    Ok(checked(path, false)?.is_some())
}

/// For a path that need not exist yet.
pub fn check_no_links(path: &Path) -> Result<()> {
    let real = spool::resolve(path)?;
    require!(
        real == path && path.to_str().is_some(),
        OwnershipMismatch,
        "{} must be UTF-8, and lead through no link; use {}",
        shown(path),
        shown(&real)
    );
    Ok(())
}

/// Returns whether it exists.
pub fn check_folder(path: &Path) -> Result<bool> {
    check_no_links(path)?;
    if checked(path, true)?.is_none() {
        return Ok(false);
    }
    let kind = statfs::statfs(path).map_err(Error::io("read", path))?.filesystem_type();
    require!(
        LOCAL.contains(&kind),
        FilesystemUnsupported,
        "{} is not on a local file system that SQLite is safe on; choose another",
        shown(path)
    );
    Ok(true)
}

fn no_bus(root: &Path) -> String {
    format!(
        "there is no bus at {}; name it with --bus-root, or run `codex-wake a2a configure`",
        shown(root)
    )
}

pub(crate) fn require_bus(root: &Path) -> Result<()> {
    require!(check_folder(root)?, StoreUnavailable, "{}", no_bus(root));
    Ok(())
}

pub(crate) fn require_store(root: &Path) -> Result<()> {
    require!(check_file(&root.join(DATABASE))?, StoreUnavailable, "{}", no_bus(root));
    Ok(())
}

/// `None` if there is no such file. An error quotes nothing of it.
pub fn read_private<T: DeserializeOwned>(
    path: &Path,
    most_bytes: u64,
    code: Code,
) -> Result<Option<T>> {
    let Some(metadata) = checked(path, false)? else { return Ok(None) };
    let unusable = |why: &str| code.with(format_args!("{} is unusable: {why}", shown(path)));
    if metadata.len() > most_bytes {
        return Err(unusable(&format!("it has over {most_bytes} bytes")));
    }
    json::parse(&fs::read(path).map_err(Error::io("read", path))?).map_err(|why| unusable(&why))
}

/// Durably, into a folder that is made if need be.
pub fn write_private(path: &Path, content: &impl serde::Serialize) -> Result<()> {
    let (folder, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default());
    check_no_links(path)?;
    Ok(Dir::create(folder)?.replace(&name.to_string_lossy(), &json::pretty(content))?)
}

pub(crate) fn open_or_create(path: &Path) -> Result<File> {
    let file = File::options().append(true).create(true).mode(0o600).open(path);
    Ok(file.map_err(Error::io("open", path))?)
}

/// Shared by every connection, and exclusive for what replaces the store.
pub(crate) fn lock(root: &Path, is_exclusive: bool) -> Result<File> {
    let path = root.join(LIFECYCLE_LOCK);
    let file = match check_file(&path)? {
        true => File::open(&path).map_err(Error::io("open", &path))?,
        false => open_or_create(&path)?,
    };
    let started = Instant::now();
    loop {
        match if is_exclusive { file.try_lock() } else { file.try_lock_shared() } {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(Error::io("lock", &path)(error).into()),
            Err(TryLockError::WouldBlock) => {
                require!(
                    started.elapsed() < LOCK_PATIENCE,
                    BusBusy,
                    "another process has the bus; try again, or find it with `fuser {}`",
                    quoted(&path.to_string_lossy())
                );
                std::thread::sleep(Duration::from_millis(2));
            }
        }
    }
}
