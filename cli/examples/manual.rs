//! Writes the man pages into the folder that is given.

use std::{env, io};

use clap::CommandFactory;

fn main() -> io::Result<()> {
    let folder = env::args_os().nth(1).ok_or(io::Error::other("usage: manual FOLDER"))?;
    clap_mangen::generate_to(codex_wake::command(), &folder)?;
    clap_mangen::generate_to(codex_wake::daemon::Args::command(), &folder)
}
