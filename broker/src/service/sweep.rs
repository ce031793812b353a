//! Looks through a tree for drop folders whose notes are gone, as after a reboot empties `/tmp`.
//! It runs in small steps, and once for as long as the notes last.

use std::collections::VecDeque;
use std::path::PathBuf;

use spool::Dir;
use spool::drop_folder::{self, Notes};

use super::{BATCH, Broker};

/// Nearest to the top first, which is where people start Codex.
const MOST_FOLDERS: usize = 20_000;

#[derive(Default)]
pub struct Sweep {
    ahead: VecDeque<(usize, PathBuf)>,
    budget: usize,
    sites: Vec<usize>,
}

impl Sweep {
    pub fn is_done(&self) -> bool {
        self.sites.is_empty()
    }
}

impl Broker {
    /// A note for the root itself says that the tree has been swept.
    pub(super) fn begin_sweep(&mut self, site: usize, noted: &[PathBuf]) {
        let root = self.sites[site].root();
        if root.is_in_usual_place() && !noted.iter().any(|dir| dir == root.path()) {
            self.sweep.ahead.push_back((site, root.tree().to_owned()));
            self.sweep.budget += MOST_FOLDERS;
            self.sweep.sites.push(site);
        }
    }

    pub(super) fn sweep_on(&mut self) {
        let announce = |dir: &_| drop(Notes::open().and_then(|notes| notes.announce(dir)));
        for _ in 0..BATCH {
            let Some((site, dir)) = self.sweep.ahead.pop_front() else {
                let swept = std::mem::take(&mut self.sweep).sites;
                return swept.into_iter().for_each(|site| announce(self.sites[site].root().path()));
            };
            for name in Dir::open(&dir).and_then(|it| it.subfolders()).unwrap_or_default() {
                if name == drop_folder::NAME {
                    announce(&dir);
                    self.open_drop_folder(site, &dir);
                } else if name != ".git" && name != "node_modules" && self.sweep.budget > 0 {
                    self.sweep.budget -= 1;
                    self.sweep.ahead.push_back((site, dir.join(name)));
                }
            }
        }
    }
}
