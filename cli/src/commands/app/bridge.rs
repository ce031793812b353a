//! `create`, `send`, `interrupt` and `archive`: what a script needs to run a thread.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use dispatcher::codex::protocol::{Queued, SENT_BY_BRIDGE, Status};
use dispatcher::codex::{Reply, Rpc};
use dispatcher::rollout::Settings;
use serde::Serialize;
use spool::text::shown;
use spool::{ThreadId, random_hex};

use super::{OfThread, Server};
use crate::app_server::AppServer;
use crate::context::Context;
use crate::error::{Result, refuse};
use crate::output::Output;

/// How long a turn may take to begin or to stop. Hooks and MCP servers come first.
const PATIENCE: Duration = Duration::from_secs(60);
const GLANCE: Duration = Duration::from_millis(15);
/// Text is briefly in the queue of an idle thread even when that is not paused.
const HANDOVER: Duration = Duration::from_millis(150);

#[derive(clap::Args)]
pub struct CreateArgs {
    /// The thread's name in Codex
    #[arg(long)]
    name: Option<String>,
    /// Where it works [default: here]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Another folder that its sandbox may write; can be repeated
    #[arg(long, value_name = "DIR", visible_alias = "add-dir")]
    writable: Vec<PathBuf>,
    #[command(flatten)]
    server: Server,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[arg(required = true)]
    prompt: Vec<String>,
}

#[derive(clap::Args)]
pub struct SendArgs {
    #[command(flatten)]
    of: OfThread,
    #[arg(required = true)]
    text: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Wait {
    Busy,
    Paused,
    OtherOwner,
}

#[derive(Serialize)]
struct Sent<'a> {
    thread_id: &'a ThreadId,
    /// The `client_id` of the message in `app read`.
    message_id: String,
    delivery: &'static str,
    queued: bool,
    queued_because: Option<Wait>,
    turn_id: Option<String>,
    status_type: &'static str,
    cwd: PathBuf,
    headless: bool,
}

fn words(words: &[String]) -> Result<String> {
    Some(words.join(" "))
        .filter(|it| !it.trim().is_empty())
        .ok_or("the text is empty; put it after `--`".into())
}

fn folder(path: &Path) -> Result<PathBuf> {
    match spool::resolve(path)? {
        resolved if resolved.is_dir() => Ok(resolved),
        _ => refuse!("{} is not a folder; make it first with `mkdir -p`", shown(path)),
    }
}

pub fn create(context: &Context, args: &CreateArgs) -> Result<Output> {
    let (prompt, cwd) = (words(&args.prompt)?, folder(args.cwd.as_ref().unwrap_or(&context.cwd))?);
    let writable = args.writable.iter().map(|it| folder(it)).collect::<Result<Vec<_>>>()?;
    let mut server = AppServer::reach(
        context,
        &context.places.codex_home,
        args.server.codex_path.as_deref(),
        None,
    )?;
    let thread = server.run(async |rpc| rpc.create(&cwd, &writable).await)?;
    let id = thread.id.ok_or("Codex gave the thread no id")?;
    if let Some(name) = &args.name {
        server.run(async |rpc| rpc.rename(&id, name).await)?;
    }
    // The id is durable once its first turn is in the transcript, which this waits for.
    deliver(&mut server, &id, &prompt, false, args.json)
}

pub fn send(context: &Context, args: &SendArgs) -> Result<Output> {
    let (id, text) = (&args.of.thread, words(&args.text)?);
    let mut server = args.of.reach(context)?;
    let is_elsewhere = server.run(async |rpc| {
        let thread = rpc.read(id).await?;
        let cold = (thread.status == Status::NotLoaded)
            .then(|| thread.path.as_deref().map(Settings::of).unwrap_or_default());
        match rpc.resume(id, cold.as_ref()).await {
            Err(refusal) if refusal.is_other_owner() => Ok(true),
            result => result.map(|_| false),
        }
    })?;
    deliver(&mut server, id, &text, is_elsewhere, args.of.json)
}

enum Whereabouts {
    InTurn(String),
    Waiting(Wait),
    Moving,
}

async fn locate(
    rpc: &Rpc,
    id: &ThreadId,
    message: &str,
    may_be_paused: bool,
) -> Reply<Whereabouts> {
    let (status, queue) = (rpc.read(id).await?.status, rpc.queue(id).await?);
    let is_it = |client_id: &Option<String>| client_id.as_deref() == Some(message);
    if !queue.iter().any(|it| is_it(&it.client_user_message_id)) {
        let entries = rpc.items(id, None, |_| true).await.unwrap_or_default();
        let entry = entries.into_iter().find(|it| is_it(&it.item.client_id));
        return Ok(entry.map_or(Whereabouts::Moving, |it| Whereabouts::InTurn(it.turn_id)));
    }
    Ok(match queue.first() {
        _ if !status.is_idle() => Whereabouts::Waiting(Wait::Busy),
        _ if !may_be_paused => Whereabouts::Moving,
        Some(first) if queue.iter().all(Queued::is_ours) => {
            // This fails if a turn has begun meanwhile, which the next look shows.
            let _ = rpc.start(id, first).await;
            Whereabouts::Moving
        }
        _ => Whereabouts::Waiting(Wait::Paused),
    })
}

fn deliver(
    server: &mut AppServer,
    id: &ThreadId,
    text: &str,
    is_elsewhere: bool,
    as_json: bool,
) -> Result<Output> {
    let message_id = format!("{SENT_BY_BRIDGE}{}", random_hex::<8>()?);
    server.run(async |rpc| rpc.add(id, &message_id, text).await)?;
    let started = Instant::now();
    let (turn_id, wait) = loop {
        if is_elsewhere {
            break (None, Some(Wait::OtherOwner));
        }
        server.pause(GLANCE)?;
        match server
            .run(async |rpc| locate(rpc, id, &message_id, started.elapsed() > HANDOVER).await)?
        {
            Whereabouts::InTurn(turn) => break (Some(turn), None),
            Whereabouts::Waiting(wait) => break (None, Some(wait)),
            Whereabouts::Moving if started.elapsed() < PATIENCE => {}
            Whereabouts::Moving => refuse!(
                "Codex took the message, but no turn shows it; a hook may have blocked it; see `codex-wake app read {id}`"
            ),
        }
    };
    let thread = server.run(async |rpc| rpc.read(id).await)?;
    let sent = Sent {
        thread_id: id,
        message_id,
        delivery: if wait.is_some() { "queued" } else { "started" },
        queued: wait.is_some(),
        queued_because: wait,
        turn_id,
        status_type: thread.status.name(),
        cwd: thread.cwd,
        headless: server.is_headless(),
    };
    Ok(Output::report(&sent, as_json).noting(wait.map(|wait| match wait {
        Wait::Busy => "queued: the thread is busy, and the message gets a turn of its own".to_owned(),
        Wait::Paused => format!("queued: the queue is paused and holds other messages; see `codex resume {id}`"),
        Wait::OtherOwner => "queued: another Codex process has the thread, and takes the message when it is idle".to_owned(),
    })))
}

pub fn interrupt(context: &Context, args: &OfThread) -> Result<Output> {
    #[derive(Serialize)]
    struct Report<'a> {
        thread_id: &'a ThreadId,
        interrupted: bool,
        turn_id: Option<String>,
    }
    let (id, mut server) = (&args.thread, args.reach(context)?);
    let (status, turn) =
        server.run(async |rpc| Ok((rpc.read(id).await?.status, rpc.last_turn(id).await?)))?;
    let running = turn.filter(|it| it.outcome().is_none());
    let is_owned = || dispatcher::owner::Owners::read(&context.places.codex_home).of(id).is_some();
    if running.is_some() && status == Status::NotLoaded && is_owned() {
        refuse!("another Codex process runs that turn; press Esc there");
    }
    let running = running.filter(|_| matches!(status, Status::Active { .. }));
    if let Some(turn) = &running {
        server.run(async |rpc| rpc.interrupt(id, turn).await)?;
    }
    let report =
        Report { thread_id: id, interrupted: running.is_some(), turn_id: running.map(|it| it.id) };
    Ok(Output::report(&report, args.json))
}

pub fn archive(context: &Context, args: &OfThread) -> Result<Output> {
    #[derive(Serialize)]
    struct Report<'a> {
        thread_id: &'a ThreadId,
        archived: bool,
    }
    let id = &args.thread;
    args.reach(context)?.run(async |rpc| {
        let path = rpc.read(id).await?.path.unwrap_or_default();
        if !path.iter().any(|name| name == "archived_sessions") {
            rpc.archive(id).await?;
        }
        Ok(())
    })?;
    Ok(Output::report(&Report { thread_id: id, archived: true }, args.json))
}
