use dispatcher::codex::protocol::{Entry, Status};
use dispatcher::owner::Owners;
use serde::Serialize;
use spool::{Outcome, ThreadId};

use super::OfThread;
use crate::context::Context;
use crate::error::{Result, refuse};
use crate::output::Output;
use crate::sessions::Activity;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: OfThread,
    /// Only what follows the item that an earlier read ended with
    #[arg(long)]
    cursor: Option<String>,
    /// How many items at most
    #[arg(long, default_value = "20", value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    /// How many characters of each item's text and output at most
    #[arg(long, default_value = "4000", value_name = "COUNT")]
    max_chars: usize,
}

#[derive(Serialize)]
struct Report<'a> {
    thread_id: &'a ThreadId,
    name: Option<String>,
    status_type: &'static str,
    status: Status,
    activity: Activity,
    last_turn: Option<LastTurn>,
    items: Vec<Item>,
    /// Pass it to the next read.
    cursor: String,
    /// More items follow the cursor already.
    more: bool,
}

#[derive(Serialize)]
struct LastTurn {
    id: String,
    /// Absent while it runs.
    outcome: Option<Outcome>,
    error: Option<String>,
}

#[derive(Serialize)]
struct Item {
    id: String,
    turn_id: String,
    #[serde(rename = "type")]
    kind: String,
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    client_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<String>,
    truncated: bool,
}

impl Item {
    fn new(Entry { turn_id, item, .. }: Entry, most: usize) -> Self {
        let mut truncated = false;
        let mut cut = |mut text: String| {
            if let Some((end, _)) = text.char_indices().nth(most) {
                text.truncate(end);
                truncated = true;
            }
            text
        };
        let text = cut(item.user_text().or(item.text).or(item.command).unwrap_or_default());
        let output = item.aggregated_output.map(cut);
        let (id, kind, client_id, status, exit_code) =
            (item.id, item.kind, item.client_id, item.status, item.exit_code);
        Self { id, turn_id, kind, text, client_id, status, exit_code, output, truncated }
    }
}

fn cursor_of(entry: &Entry) -> String {
    format!("{}/{}", entry.turn_id, entry.item.id)
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    let (id, limit) = (&args.of.thread, usize::from(args.limit));
    let cursor = args.cursor.as_deref().filter(|it| !it.is_empty());
    let place =
        |entries: &[Entry]| entries.iter().position(|it| Some(cursor_of(it).as_str()) == cursor);
    let is_enough = |entries: &[Entry]| {
        if cursor.is_some() { place(entries).is_some() } else { entries.len() >= limit }
    };
    // The status comes first, so that idle means that the items are complete.
    let (thread, turn, mut entries) = args.of.reach(context)?.run(async |rpc| {
        Ok((rpc.read(id).await?, rpc.last_turn(id).await?, rpc.items(id, None, is_enough).await?))
    })?;
    match (cursor, place(&entries)) {
        (Some(_), None) => refuse!(
            "that cursor is not in this thread; read it afresh with `codex-wake app read {id}`"
        ),
        (_, place) => entries.truncate(place.unwrap_or(limit)),
    }
    entries.reverse();
    let more = entries.len() > limit;
    entries.truncate(limit);

    let is_running = turn.as_ref().is_some_and(|it| it.outcome().is_none());
    let activity = match Activity::of(&thread.status) {
        Activity::Gone
            if Owners::read(&context.places.codex_home).of(id).is_some() && is_running =>
        {
            Activity::Working
        }
        // Unlike a TUI's, a script's thread is meant to rest unloaded.
        Activity::Gone if !is_running => Activity::Idle,
        activity => activity,
    };
    let report = Report {
        thread_id: id,
        name: thread.name,
        status_type: thread.status.name(),
        status: thread.status,
        activity,
        last_turn: turn.map(|it| LastTurn {
            outcome: it.outcome(),
            error: it.error.map(|it| it.message),
            id: it.id,
        }),
        cursor: entries
            .last()
            .map(cursor_of)
            .unwrap_or_else(|| cursor.unwrap_or_default().to_owned()),
        items: entries.into_iter().map(|entry| Item::new(entry, args.max_chars)).collect(),
        more,
    };
    if args.of.json {
        return Ok(Output::json(&report));
    }
    let output = Output::default()
        .field("thread_id", id)
        .field("status_type", report.status_type)
        .field("activity", serde_json::json!(activity).as_str().unwrap_or_default())
        .field("cursor", &report.cursor)
        .field("more", more);
    Ok(report
        .items
        .iter()
        .fold(output, |output, item| output.line(format_args!("{}: {}", item.kind, item.text))))
}
