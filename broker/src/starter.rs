//! The one process of the daemon that is not confined. A headless Codex is the user's agent, so it
//! must not inherit our sandbox, and something outside that sandbox has to start it.
//!
//! All that can be asked of the starter is an [`Entry`]: two grant numbers at most. The program, the
//! Codex home and the environment are the operator's.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::thread;

use ipc::Channel;
use ipc::launch::{Entry, Launched};
use policy::grants::Grants;
use policy::programs::Writable;
use spool::Places;

use crate::Fatal;

/// The worker program's first argument for the starter.
pub const STARTER: &str = "starter";

/// The starter's `main`. `start` gets a program and a Codex home. It ends with the keeper.
pub fn serve(
    link: OwnedFd,
    trees: Vec<PathBuf>,
    start: impl Fn(&Path, &Path, &Places) -> std::io::Result<Child>,
) -> Result<(), Fatal> {
    let keeper = Channel::<Launched, Entry>::from(link);
    let places = Places::from_env()?;
    let launch = |entry: Entry| -> Result<(), Fatal> {
        let grants = Grants::load(&places);
        let home =
            grants.codex_home(entry.home, &places).ok_or("that Codex home is not granted")?;
        let chosen = entry
            .program
            .map(|id| grants.program(id).ok_or("that program is not granted"))
            .transpose()?;
        let program = Writable::known(&places, trees.clone()).find_codex(chosen)?;
        let mut child = start(&program, home, &places)?;
        thread::spawn(move || child.wait());
        Ok(())
    };
    loop {
        let (entry, _) = keeper.receive_with()?;
        keeper.send(&launch(entry).map_err(|error| error.to_string()))?;
    }
}
