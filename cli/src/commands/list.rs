use std::borrow::Cow;

use spool::{Record, json};

use crate::context::Context;
use crate::error::Result;
use crate::listing;
use crate::output::Output;

/// More notes than this would bury the list.
const MOST_NOTES: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Include archived wakes
    #[arg(long)]
    archived: bool,
    /// Print the whole records as a JSON array
    #[arg(long)]
    json: bool,
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    if args.json {
        let render = |record: &Record, content: Option<&[u8]>| {
            let as_written = content.and_then(Record::as_written);
            json::array_item(&as_written.map_or_else(|| json::pretty(record).into(), Cow::from))
        };
        return list(context, args, render, |items| Output::in_pieces(json::array(items)));
    }
    let row = |record: &Record, _: Option<&[u8]>| {
        let (status, predicate) = (record.status.name(), record.predicate.label("type"));
        [record.id.as_str(), status, predicate, &record.next_attempt_at.to_string()]
            .map(str::to_owned)
    };
    list(context, args, row, |rows| match rows.is_empty() {
        true => Output::default().line("No wakes."),
        false => Output::table(["ID", "STATUS", "PREDICATE", "NEXT"], rows),
    })
}

fn list<T: Send>(
    context: &Context,
    args: &Args,
    render: impl Fn(&Record, Option<&[u8]>) -> T + Sync,
    print: impl FnOnce(Vec<T>) -> Output,
) -> Result<Output> {
    let listing = listing::all(context, args.archived, |record, content| {
        let note = record.obstacle().map(|why| format!("{}: {why}", record.id));
        (render(&record, content), (note, record.status.is_active()))
    })?;
    let (items, remarks): (Vec<_>, Vec<_>) = listing.items.into_iter().unzip();
    let unmonitored =
        context.why_unmonitored().filter(|_| remarks.iter().any(|(_, is_active)| *is_active));
    let mut notes: Vec<_> =
        remarks.into_iter().filter_map(|(note, _)| note).chain(listing.problems).collect();
    if let Some(more @ 1..) = notes.len().checked_sub(MOST_NOTES) {
        notes.splice(
            ..more,
            [format!("{more} earlier notes are left out; `codex-wake show ID` has each wake's")],
        );
    }
    Ok(print(items).noting(notes).noting(unmonitored))
}
