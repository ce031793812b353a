//! Which mounts cannot be trusted to send file events. The mount table answers that without
//! touching them, which matters when one hangs.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use nix::poll::{PollFd, PollFlags};
use procfs::{FromRead, MountEntry};

/// File systems on which every change goes through this kernel. Anything else is polled.
const LOCAL: &[&str] = &[
    "bcachefs", "btrfs", "devtmpfs", "ecryptfs", "erofs", "exfat", "ext2", "ext3", "ext4", "f2fs",
    "jfs", "ntfs3", "overlay", "ramfs", "rootfs", "squashfs", "tmpfs", "vfat", "xfs", "zfs",
];

#[derive(Debug)]
pub struct Mounts {
    table: File,
    is_local: HashMap<PathBuf, bool>,
}

impl Mounts {
    pub fn open() -> io::Result<Self> {
        let mut mounts = Self { table: File::open("/proc/self/mounts")?, is_local: HashMap::new() };
        mounts.reread()?;
        Ok(mounts)
    }

    pub fn reread(&mut self) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.table.rewind()?;
        self.table.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        // Line by line, so that an odd entry costs only itself. A later mount covers an earlier.
        self.is_local = (text.lines())
            .flat_map(|line| Vec::<MountEntry>::from_read(line.as_bytes()).unwrap_or_default())
            .map(|mount| {
                // procfs undoes every escape but this one.
                let point = mount.fs_file.replace(r"\040", " ");
                (point.into(), LOCAL.contains(&mount.fs_vfstype.as_str()))
            })
            .collect();
        Ok(())
    }

    pub fn is_silent_mount_point(&self, path: &Path) -> bool {
        self.is_local.get(path) == Some(&false)
    }

    pub fn changes(&self) -> PollFd<'_> {
        PollFd::new(self.table.as_fd(), PollFlags::POLLPRI)
    }
}
