pub mod rows;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::thread::sleep;
use std::time::Duration;

use spool::text::shown;
use spool::{Record, Root, Time, health, json};

use crate::changes::Changes;
use crate::context::Context;
use crate::error::Result;
use crate::listing;
use crate::output::Output;

/// More notes than this would bury the list.
const MOST_NOTES: usize = 50;
/// For the time left. A daemon's death makes no event either.
const REDRAW: Duration = Duration::from_secs(1);
/// Lets a burst of changes make one redraw.
const AFTER_CHANGE: Duration = Duration::from_millis(50);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
pub struct Args {
    /// Include archived wakes
    #[arg(long)]
    archived: bool,
    /// Include every root that a daemon has served
    #[arg(long)]
    all_roots: bool,
    /// Print the list again whenever it changes
    #[arg(long)]
    watch: bool,
    /// Print the whole records as a JSON array
    #[arg(long)]
    json: bool,
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    if !args.watch {
        return once(context, &other_roots(context, args), args);
    }
    let (mut changes, mut last) = (Changes::new()?, None);
    let is_redrawn = io::stdout().is_terminal() && !args.json;
    loop {
        let others = other_roots(context, args);
        changes.follow(others.iter().chain([context]).map(|it| &it.root));
        let output = once(context, &others, args)?;
        if last.as_ref() != Some(&output) {
            let screen = Output::verbatim(if is_redrawn { CLEAR_SCREEN } else { "" }.to_owned());
            if screen.try_print().and_then(|()| output.try_print()).is_err() {
                return Ok(Output::default());
            }
            last = Some(output);
        }
        changes.wait(is_redrawn.then_some(REDRAW))?;
        sleep(AFTER_CHANGE);
    }
}

fn other_roots(context: &Context, args: &Args) -> Vec<Context> {
    let served = args.all_roots.then(|| health::all(&context.places)).into_iter().flatten();
    let roots = served.filter_map(|it| Some((it.wake_root.clone(), Root::at(&it.wake_root).ok()?)));
    let roots = BTreeMap::from_iter(roots).into_values().filter(|it| *it != context.root);
    roots.map(|root| context.at(root)).collect()
}

fn once(context: &Context, others: &[Context], args: &Args) -> Result<Output> {
    if args.json {
        let render = |mut record: Record, content: Option<&[u8]>, root: &Root| {
            if args.all_roots {
                record.other.insert("wake_root".to_owned(), root.path().to_string_lossy().into());
            }
            let as_written = content.filter(|_| !args.all_roots).and_then(Record::as_written);
            json::array_item(&as_written.map_or_else(|| json::pretty(&record).into(), Cow::from))
        };
        return list(context, others, args, render, |items| Output::in_pieces(json::array(items)));
    }
    let (now, is_for_person) = (Time::now(), io::stdout().is_terminal());
    let row = |it: Record, _: Option<&[u8]>, root: &Root| {
        let [a, b, c] = match is_for_person {
            true => [rows::state(&it), rows::time_left(&it, now), rows::waits_for(&it)],
            false => {
                [it.status.word(), it.predicate.label("type"), &it.next_attempt_at.to_string()]
                    .map(str::to_owned)
            }
        };
        [
            it.id.to_string(),
            a,
            b,
            c,
            if args.all_roots { shown(root.path()) } else { String::new() },
        ]
    };
    let [a, b, c] = if is_for_person {
        ["STATUS", "LEFT", "FIRES WHEN"]
    } else {
        ["STATUS", "PREDICATE", "NEXT"]
    };
    list(context, others, args, row, |rows| match (rows.is_empty(), args.all_roots) {
        (true, _) => Output::default().line("No wakes."),
        (false, true) => Output::table(["ID", a, b, c, "WAKE_ROOT"], rows),
        (false, false) => {
            Output::table(["ID", a, b, c], rows.into_iter().map(|[id, a, b, c, _]| [id, a, b, c]))
        }
    })
}

fn list<T: Send>(
    context: &Context,
    others: &[Context],
    args: &Args,
    render: impl Fn(Record, Option<&[u8]>, &Root) -> T + Sync,
    print: impl FnOnce(Vec<T>) -> Output,
) -> Result<Output> {
    let (mut items, mut notes, mut unmonitored) = (Vec::new(), Vec::new(), Vec::new());
    for (index, context) in [context].into_iter().chain(others).enumerate() {
        let listing = listing::all(context, args.archived, |record, content| {
            let note = record.obstacle().map(|why| format!("{}: {why}", record.id));
            (note, record.status.is_active(), render(record, content, &context.root))
        });
        let listing = match listing {
            Err(error) if index > 0 => {
                notes.push(error.to_string());
                continue;
            }
            listing => listing?,
        };
        let has_active = listing.items.iter().any(|(_, is_active, _)| *is_active);
        unmonitored.extend(has_active.then(|| context.why_unmonitored()).flatten());
        for (note, _, item) in listing.items {
            notes.extend(note);
            items.push(item);
        }
        notes.extend(listing.problems);
    }
    if let Some(more @ 1..) = notes.len().checked_sub(MOST_NOTES) {
        notes.splice(
            ..more,
            [format!("{more} earlier notes are left out; `codex-wake show ID` has each wake's")],
        );
    }
    Ok(print(items).noting(notes).noting(unmonitored))
}
