use std::env;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use dispatcher::owner::Process;
use dispatcher::pane::screen::{Rule, Screen};
use ipc::codex::PaneId;
use serde::Serialize;
use spool::text::shown;

use crate::error::{Result, refuse};
use crate::output::Output;
use crate::sessions::{DEFAULT_TIMEOUT, TmuxChoice};

/// A screen of a thousand columns and rows, with every cell styled, is smaller.
const MOST_BYTES: u64 = 16 << 20;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Exit 0 if a wake could be typed into a pane now, 1 if not
    Check {
        /// A pane id, such as %3 [default: $TMUX_PANE]
        pane: Option<PaneId>,
        /// Judge the output of `tmux capture-pane -p -e` instead
        #[arg(long, value_name = "FILE", conflicts_with = "pane")]
        capture: Option<PathBuf>,
        #[command(flatten)]
        tmux: TmuxChoice,
        /// Print the verdict as JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Serialize)]
struct Report {
    verdict: &'static str,
    safe: bool,
    rule: &'static str,
    reason: String,
}

pub fn run(command: &Command) -> Result<Output> {
    let Command::Check { pane, capture, tmux, json } = command;
    let rule = match (capture, pane.or_else(|| env::var("TMUX_PANE").ok()?.parse().ok())) {
        (Some(file), _) => of_capture(file)?,
        (None, Some(id)) => of_live_pane(tmux, id)?,
        (None, None) => {
            refuse!("name a pane, as in `codex-wake pane check %3`, or a file with --capture")
        }
    };
    let safe = rule.is_safe();
    let report = Report {
        verdict: if safe { "safe" } else { "unsafe" },
        safe,
        rule: rule.id(),
        reason: rule.to_string(),
    };
    Ok(Output::report(&report, *json).answering(safe))
}

fn of_capture(path: &Path) -> Result<Rule> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes))
        .map_err(spool::Error::io("read", path))?;
    if bytes.len() as u64 > MOST_BYTES {
        refuse!("{} is over 16 MiB, so it is not one screen; capture it without -S", shown(path));
    }
    let screen = Screen::parse(&bytes);
    if screen.composer_rows().is_some() && !bytes.contains(&0x1b) {
        refuse!(
            "{} has no styling, which is what tells a draft from a hint; use `tmux capture-pane -p -e`",
            shown(path)
        );
    }
    Ok(screen.verdict())
}

fn of_live_pane(tmux: &TmuxChoice, id: PaneId) -> Result<Rule> {
    let (pane, screen) = tmux.client(DEFAULT_TIMEOUT)?.look(id)?;
    let tuis: Vec<_> = Process::all().filter(Process::is_tui).collect();
    Ok(match dispatcher::pane::verdict(&pane, &screen) {
        rule if rule != Rule::DeadPane && pane.client(&tuis).is_none() => Rule::NoCodex,
        rule => rule,
    })
}
