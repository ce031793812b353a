use std::path::PathBuf;

use dispatcher::codex::protocol::{GoalStatus, Status, Thread};
use dispatcher::codex::{Reply, Rpc};
use dispatcher::rollout::Settings;
use serde::Serialize;
use spool::ThreadId;

use super::OfThread;
use crate::context::Context;
use crate::error::Result;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: OfThread,
    /// Load the thread first, as a delivery would
    #[arg(long)]
    resume: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    thread_id: &'a ThreadId,
    status: &'a Status,
    status_type: &'static str,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    active_flags: &'a [String],
    cwd: &'a PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a String>,
    #[serde(rename = "sessionId", skip_serializing_if = "Option::is_none")]
    session_id: Option<&'a String>,
    #[serde(rename = "updatedAt", skip_serializing_if = "Option::is_none")]
    updated_at: Option<i64>,
}

/// Loads a thread, unless that would start a turn: of a queued message, or of an active goal.
pub async fn probe(rpc: &Rpc, id: &ThreadId) -> Reply<Thread> {
    let thread = rpc.read(id).await?;
    if thread.status != Status::NotLoaded {
        return Ok(thread);
    }
    let goal = rpc.goal(id).await.ok().flatten();
    if !rpc.queue(id).await?.is_empty() || goal.is_some_and(|it| it.status == GoalStatus::Active) {
        return Err("loading the thread would start its queued messages or its goal"
            .to_owned()
            .into());
    }
    rpc.resume(id, Some(&thread.path.as_deref().map(Settings::of).unwrap_or_default())).await?;
    let loaded = rpc.read(id).await;
    rpc.unsubscribe(id).await?;
    loaded
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    let id = &args.of.thread;
    let thread = args
        .of
        .reach(context)?
        .run(async |rpc| if args.resume { probe(rpc, id).await } else { rpc.read(id).await })?;
    let status = &thread.status;
    if args.of.json {
        return Ok(Output::json(&Report {
            thread_id: id,
            status,
            status_type: status.name(),
            active_flags: status.flags(),
            cwd: &thread.cwd,
            name: thread.name.as_ref(),
            session_id: thread.session_id.as_ref(),
            updated_at: thread.updated_at,
        }));
    }
    let known = [
        ("thread_id", id.to_string()),
        ("status_type", status.name().to_owned()),
        ("source", if args.resume { "thread/resume" } else { "thread/read" }.to_owned()),
        ("active_flags", status.flags().join(",")),
        ("cwd", thread.cwd.display().to_string()),
        ("session_id", thread.session_id.clone().unwrap_or_default()),
    ];
    let known = known.into_iter().filter(|(_, value)| !value.is_empty());
    Ok(known.fold(Output::default(), |output, (key, value)| output.field(key, value)))
}
