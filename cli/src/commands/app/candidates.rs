use std::cmp::Reverse;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use dispatcher::codex::protocol::Status;
use dispatcher::rollout::{self, Header};
use serde::Serialize;
use spool::text::{note, shown};
use spool::{ThreadId, Time};

use super::Server;
use super::status::probe;
use crate::app_server::AppServer;
use crate::context::Context;
use crate::error::Result;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// [default: $CODEX_HOME, else ~/.codex]
    #[arg(long, value_name = "PATH")]
    codex_home: Option<PathBuf>,
    /// Only threads that began in this folder
    #[arg(long, value_name = "PATH")]
    cwd: Option<PathBuf>,
    #[arg(long, default_value = "20")]
    limit: usize,
    /// Load each one, without starting a turn, to see that it can be resumed
    #[arg(long)]
    validate: bool,
    /// Keep only those that are idle then
    #[arg(long, requires = "validate")]
    only_idle: bool,
    #[command(flatten)]
    server: Server,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Candidate {
    thread_id: ThreadId,
    cwd: PathBuf,
    created_at: Option<String>,
    updated_at: Time,
    path: PathBuf,
    originator: Option<String>,
    cli_version: Option<String>,
    model_provider: Option<String>,
    agent_nickname: Option<String>,
    agent_role: Option<String>,
    resumable_source: &'static str,
    validation: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    status_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    validation_error: Option<String>,
}

impl Candidate {
    fn read(path: PathBuf, updated_at: Time) -> Option<Self> {
        let header = Header::of(&path)?;
        Some(Self {
            thread_id: header.id?,
            cwd: header.cwd?,
            created_at: header.timestamp,
            updated_at,
            path,
            originator: header.originator,
            cli_version: header.cli_version,
            model_provider: header.model_provider,
            agent_nickname: header.agent_nickname,
            agent_role: header.agent_role,
            resumable_source: "local_session_rollout",
            validation: "unchecked",
            status_type: None,
            status: None,
            validation_error: None,
        })
    }
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    let home = spool::resolve(args.codex_home.as_ref().unwrap_or(&context.places.codex_home))?;
    let cwd = args.cwd.as_deref().map(spool::resolve).transpose()?;
    let changed_at = |it: std::fs::Metadata| {
        Time::from_millis(it.mtime().saturating_mul(1000) + it.mtime_nsec() / 1_000_000)
    };
    let mut files: Vec<_> = rollout::all(&home)
        .filter_map(|path| Some((changed_at(path.metadata().ok()?)?, path)))
        .collect();
    files.sort_by_key(|(at, _)| Reverse(*at));
    let is_wanted =
        |it: &Candidate| cwd.is_none() || [&cwd, &args.cwd].contains(&&Some(it.cwd.clone()));
    let found =
        files.into_iter().filter_map(|(at, path)| Candidate::read(path, at)).filter(is_wanted);
    let mut candidates: Vec<_> = found.take(args.limit).collect();

    if args.validate && !candidates.is_empty() {
        let mut server = AppServer::reach(context, &home, args.server.codex_path.as_deref(), None)?;
        for it in &mut candidates {
            match server.try_run(async |rpc| probe(rpc, &it.thread_id).await)? {
                Ok(thread) => {
                    (it.validation, it.status_type, it.status) =
                        ("resume_ok", Some(thread.status.name()), Some(thread.status))
                }
                Err(refusal) => {
                    (it.validation, it.validation_error) =
                        ("resume_failed", Some(note(&refusal.message)))
                }
            }
        }
        candidates.retain(|it| !args.only_idle || it.status == Some(Status::Idle));
    }

    let rows = candidates
        .iter()
        .map(|it| (it, it.thread_id.to_string(), it.updated_at.to_string(), shown(&it.cwd)));
    let table = match (args.json, candidates.is_empty(), args.validate) {
        (true, ..) => return Ok(Output::json(&candidates)),
        (_, true, _) => return Ok(Output::default().line("No resumable threads.")),
        (.., false) => Output::table(
            ["THREAD_ID", "UPDATED_AT", "CWD"],
            rows.map(|(_, id, at, cwd)| [id, at, cwd]),
        ),
        (.., true) => Output::table(
            ["THREAD_ID", "VALIDATION", "STATUS", "UPDATED_AT", "CWD"],
            rows.map(|(it, id, at, cwd)| {
                [id, it.validation.to_owned(), it.status_type.unwrap_or("-").to_owned(), at, cwd]
            }),
        ),
    };
    Ok(table.noting(["check one with `codex-wake app status --resume THREAD_ID`".to_owned()]))
}
