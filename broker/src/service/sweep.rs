//! Looks for drop folders and roots whose notes are gone, as after a reboot empties `/tmp`. It runs
//! in small steps, and once for as long as the notes last.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use spool::Dir;
use spool::drop_folder::{self, Notes};

use super::{BATCH, Broker};

/// Of one tree, nearest to the top first, which is where people start Codex.
const MOST_FOLDERS: usize = 20_000;
/// A note for this name in a tree says that the tree has been swept.
const SWEPT: &str = ".codex-wake-swept";

#[derive(Default)]
pub struct Sweep {
    tops: VecDeque<PathBuf>,
    ahead: VecDeque<PathBuf>,
    budget: usize,
}

impl Sweep {
    pub fn is_done(&self) -> bool {
        self.tops.is_empty()
    }

    pub fn add(&mut self, top: &Path) {
        let is_swept = Notes::open().is_ok_and(|notes| notes.has(&top.join(SWEPT)));
        if !is_swept && !self.tops.iter().any(|it| top.starts_with(it)) {
            self.tops.push_back(top.to_owned());
        }
    }
}

impl Broker {
    pub(super) fn begin_area_sweeps(&mut self) {
        let areas = self.roster.registry.iter().flat_map(|it| &it.areas);
        areas.for_each(|area| self.sweep.add(&area.entry.under));
    }

    pub(super) fn sweep_on(&mut self) {
        let announce = |dir: &Path| drop(Notes::open().and_then(|notes| notes.announce(dir)));
        let Some(top) = self.sweep.tops.front().cloned() else { return };
        if self.sweep.ahead.is_empty() {
            self.sweep.ahead.push_back(top.clone());
            self.sweep.budget = MOST_FOLDERS;
        }
        for _ in 0..BATCH {
            let Some(dir) = self.sweep.ahead.pop_front() else { break };
            for name in Dir::open(&dir).and_then(|it| it.subfolders()).unwrap_or_default() {
                if name == drop_folder::NAME || name == ".codex" && dir.join(".codex/wake").exists()
                {
                    announce(&dir);
                    // Only a worktree outside our trees needs a new broker, and this is inside.
                    let _ = self.heed_note(&dir);
                } else if name != ".git" && name != "node_modules" && self.sweep.budget > 0 {
                    self.sweep.budget -= 1;
                    self.sweep.ahead.push_back(dir.join(name));
                }
            }
        }
        if self.sweep.ahead.is_empty() {
            self.sweep.tops.pop_front();
            announce(&top.join(SWEPT));
        }
    }
}
