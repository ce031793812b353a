//! The plugin's one tool. The session comes from the gateway and the call from the model, so it acts
//! only for that session, records no grants and runs no jobs.

use std::io::{self, Read};
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;
use spool::limits::FILE_BYTES;
use spool::openclaw::{Dispatch, GatewayChoice, Session, SessionTarget};
use spool::{Root, Target, health, json};

use crate::caller::{Caller, Wanted};
use crate::context::Context;
use crate::error::{Result, refuse};
use crate::openclaw::plugin;
use crate::output::Output;

/// All else would tell an agent in a container of the gateway's own files and processes.
const IN_A_SANDBOX: [&str; 4] = ["after", "at", "every", "cron"];

#[derive(Deserialize)]
struct Request {
    session: Session,
    workspace: Option<PathBuf>,
    sandboxed: bool,
    require_monitor: bool,
    call: Call,
}

#[derive(Deserialize)]
struct Call {
    action: Action,
    id: Option<String>,
    wake_root: Option<PathBuf>,
    #[serde(default)]
    deliver: bool,
    /// Only `schedule` needs it to be whole.
    wanted: Value,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Schedule,
    List,
    Show,
    Cancel,
}

pub fn run(context: &Context) -> Result<Output> {
    let input = io::read_to_string(io::stdin().take(FILE_BYTES as u64))?;
    let Request { session, workspace, sandboxed, require_monitor, call } =
        json::parse(input.as_bytes()).map_err(|why| format!("the call is unusable: {why}"))?;
    let dispatch = Dispatch { deliver: call.deliver, ..Dispatch::default() };
    let target = SessionTarget { gateway: GatewayChoice::default(), openclaw: session, dispatch };
    target.check().map_err(|why| format!("this session cannot be woken: {why}"))?;

    let places = &context.places;
    let root = match (call.action, &call.wake_root) {
        (Action::Show, Some(path)) => {
            Some(Root::at(path)?).filter(|it| health::exists(it, places)).ok_or(
                "no daemon has served that wakeRoot; give the WAKE_TRIGGER_ROOT of the message",
            )?
        }
        _ if context.root_flag => context.root.clone(),
        _ => plugin::usual_root(places)?,
    };
    let cwd = workspace.filter(|it| it.is_absolute()).unwrap_or(root.tree().to_owned());
    let context = Context::in_folder(cwd, Some(root.path()), None, places.clone())?;
    let caller = Caller::session(Target::Session(target.into()), context, require_monitor);
    let id = || call.id.as_deref().ok_or("`id` is missing");
    let output = match call.action {
        Action::List => caller.list(),
        Action::Show => caller.show(id()?),
        Action::Cancel => caller.cancel(id()?),
        Action::Schedule => {
            let wanted = Wanted::deserialize(&call.wanted)?;
            let is_time =
                |it: &String| IN_A_SANDBOX.iter().any(|verb| it.split(' ').next() == Some(verb));
            if sandboxed && !wanted.when.iter().all(is_time) {
                refuse!(
                    "a session in a sandbox can wait only for a time: {}",
                    IN_A_SANDBOX.join(", ")
                );
            }
            caller.schedule(wanted)
        }
    };
    // The person's shell is not in the plugin's root.
    Ok(Output::verbatim(
        output?
            .into_text()
            .replace("codex-wake grants add", &format!("codex-wake {} grants add", root.flag())),
    ))
}
