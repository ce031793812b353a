//! A job's output, of which the end is kept. A log that cannot be written never stops its job.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use spool::Dir;
use spool::job::{TAIL_CHARS, tail_of};

use crate::output::note;

const MOST_BYTES: u64 = 16 << 20;
/// Cutting by half keeps the cost per byte constant.
const KEPT_BYTES: u64 = MOST_BYTES / 2;
const CUT: &[u8] = b"[codex-wake: earlier output was cut]\n";
/// Room for the tail's characters among colour codes and progress bars.
const TAIL_BYTES: usize = 16 * TAIL_CHARS;

pub struct Log {
    file: Option<File>,
    length: u64,
    tail: Vec<u8>,
}

impl Log {
    pub fn create(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let file = Dir::open(path.parent().unwrap_or(path)).and_then(|it| it.new_file(&name));
        Self { file: file.map_err(note).ok(), length: 0, tail: Vec::new() }
    }

    pub fn append(&mut self, bytes: &[u8]) {
        self.tail.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        // On a full disk, what follows may fit again.
        let _ = self.write(bytes);
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        if self.length + bytes.len() as u64 > MOST_BYTES {
            let mut kept = vec![0; KEPT_BYTES as usize];
            file.read_exact_at(&mut kept, self.length - KEPT_BYTES)?;
            kept[..CUT.len()].copy_from_slice(CUT);
            file.write_all_at(&kept, 0)?;
            file.set_len(KEPT_BYTES)?;
            self.length = KEPT_BYTES;
        }
        file.write_all_at(bytes, self.length)?;
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Returns the tail, with each line as a terminal would have left it after its carriage returns.
    pub fn finish(self) -> String {
        let text = String::from_utf8_lossy(&self.tail);
        let lines = text.lines().filter_map(|it| it.trim_end_matches('\r').rsplit('\r').next());
        tail_of(&Vec::from_iter(lines).join("\n")).to_owned()
    }
}
