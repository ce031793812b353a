//! A place in a log, which can be found again unless the log has been rotated or rewritten.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use serde::{Deserialize, Serialize};

use crate::digest;
use crate::limits::LINE_BYTES;

/// Enough to tell a log that has grown from one that was begun anew.
const MARKED_BYTES: u64 = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogPlace {
    pub inode: u64,
    /// Where a line begins.
    pub offset: u64,
    /// A digest of the bytes before it.
    pub mark: String,
}

impl LogPlace {
    pub fn at(file: &File, offset: u64) -> io::Result<Self> {
        let mut before = vec![0; offset.min(MARKED_BYTES) as usize];
        let start = offset - before.len() as u64;
        let length = file.read_at(&mut before, start)?;
        let mark = digest(&before[..length])[..16].to_owned();
        Ok(Self { inode: file.metadata()?.ino(), offset, mark })
    }

    /// A line that is not finished yet will count as new.
    pub fn at_end(file: &File) -> io::Result<Self> {
        let size = file.metadata()?.len();
        let start = size.saturating_sub(LINE_BYTES as u64);
        let mut last = vec![0; (size - start) as usize];
        file.read_exact_at(&mut last, start)?;
        let line_start = memchr::memrchr(b'\n', &last).map(|end| start + end as u64 + 1);
        Self::at(file, line_start.unwrap_or(if start == 0 { 0 } else { size }))
    }

    /// Where to go on reading: here if this is still that log, and else at its start.
    pub fn offset_in(&self, file: &File) -> io::Result<u64> {
        let is_same =
            self.offset <= file.metadata()?.len() && Self::at(file, self.offset)? == *self;
        Ok(if is_same { self.offset } else { 0 })
    }
}
