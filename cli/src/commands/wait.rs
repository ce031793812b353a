use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use spool::text::printable;
use spool::{Record, Status, Time, WakeId};

use super::list::rows::{state, time_left, waits_for};
use crate::changes::Changes;
use crate::context::{Context, calling_thread};
use crate::error::Result;
use crate::output::{Output, note};
use crate::{duration, listing};

const REDRAW: Duration = Duration::from_secs(1);
/// Back to the margin, with wrapping off, so that a long line is redrawn in place.
const BEGIN_LINE: &str = "\r\x1b[K\x1b[?7l";
const END_LINE: &str = "\x1b[?7h";

#[derive(clap::Args)]
pub struct Args {
    /// A wake's id, or the start of one
    id: WakeId,
    /// Give up after this long, with exit status 124
    #[arg(long, value_name = "DURATION", value_parser = duration::seconds)]
    timeout: Option<Duration>,
    /// Print the record as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    let id = listing::find_by_prefix(context, &args.id)?.record.id;
    let (caller, is_watched) = (calling_thread()?, io::stderr().is_terminal());
    // A thread that waits here is busy, so its own wake can get no further than firing.
    let is_callers = |it: &Record| caller.is_some() && it.thread_id() == caller.as_ref();
    let (mut changes, mut obstacle) = (Changes::new()?, None);
    let until = args.timeout.map(|it| Instant::now() + it);
    let (record, exit_code) = loop {
        changes.follow([&context.root]);
        let record = listing::find(context, &id)?.record;
        let left = until.map(|at| at.saturating_duration_since(Instant::now()));
        draw(is_watched, "");
        match record.previous_status.unwrap_or(record.status) {
            Status::Submitted => break (record, 0),
            Status::Firing if is_callers(&record) => break (record, 0),
            status if !status.is_active() => break (record, 1),
            _ if left == Some(Duration::ZERO) => break (record, 124),
            _ => {}
        }
        let why = record.obstacle().or_else(|| context.why_unmonitored());
        if why != std::mem::replace(&mut obstacle, why.clone()) {
            why.into_iter().for_each(note);
        }
        let left_text = time_left(&record, Time::now());
        draw(is_watched, &format!("{id}  {}  {left_text}  {}", state(&record), waits_for(&record)));
        changes.wait(left.into_iter().chain(is_watched.then_some(REDRAW)).min())?;
    };
    let output = match args.json {
        true => Output::json(&record),
        false => Output::default().line(format_args!("{} {id}", record.status)),
    };
    Ok(output.noting(record.evidence()).noting(record.obstacle()).exiting(exit_code))
}

fn draw(is_watched: bool, line: &str) {
    if is_watched {
        let _ = write!(io::stderr(), "{BEGIN_LINE}{}{END_LINE}", printable(line));
    }
}
