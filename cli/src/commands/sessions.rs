mod watch;

use std::env;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;
use spool::json;

use crate::context::{Context, calling_thread};
use crate::error::Result;
use crate::output::Output;
use crate::sessions::{
    Binding, Evidence, Failure, RuntimeState, Selector, Session, Snapshot, Sources, observe,
};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List open threads and Codex panes, and say what each is doing
    List {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        filters: Filters,
    },
    /// Find the thread that a selector means
    Resolve {
        #[command(flatten)]
        named: Named,
        /// Exit 5 unless a lock or the thread's id proves its pane
        #[arg(long)]
        require_attested: bool,
    },
    /// The same, but a pane without a thread is an answer too
    Show(Named),
    /// Check the calling thread against the pane that it inherited
    Current(Common),
    /// Print changes as JSON lines
    Watch(watch::Args),
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    sources: Sources,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Named {
    /// thread:ID, pane:%N, window:@N, tab:NAME, N, N:NAME, N.P, or a window's name
    #[arg(value_name = "REF")]
    selector: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct Filters {
    /// Leave out sub-agents
    #[arg(long)]
    roots_only: bool,
    #[arg(long)]
    state: Option<RuntimeState>,
    #[arg(long, value_name = "PATH")]
    cwd: Option<PathBuf>,
    /// Include panes that run no Codex
    #[arg(long)]
    all_panes: bool,
    #[arg(long, default_value = "1000", value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

#[derive(Serialize)]
struct Listing<'a> {
    #[serde(flatten)]
    snapshot: &'a Snapshot,
    sessions: Vec<&'a Session>,
    truncated: bool,
}

impl Filters {
    fn apply<'a>(&self, snapshot: &'a Snapshot, wanted: impl Fn(&Session) -> bool) -> Listing<'a> {
        let is_sub_agent = |it: &Session| it.parent_thread_id.is_some() || it.source.is_object();
        let passes = |it: &&Session| {
            let scope = snapshot.scope.as_ref();
            let is_in_scope = |name| {
                it.attachments.iter().any(|it| [&it.session_id, &it.session_name].contains(&name))
            };
            (self.all_panes || it.binding_status != Binding::NotCodex)
                && !(self.roots_only && is_sub_agent(it))
                && self.state.is_none_or(|state| it.runtime_state == state)
                && self.cwd.as_ref().is_none_or(|cwd| it.cwd.as_ref() == Some(cwd))
                && (it.attachments.is_empty() || scope.is_none_or(is_in_scope))
                && wanted(it)
        };
        let mut sessions: Vec<_> = snapshot.sessions.iter().filter(passes).collect();
        let truncated = sessions.len() > self.limit as usize;
        sessions.truncate(self.limit as usize);
        Listing { snapshot, sessions, truncated }
    }
}

pub fn run(context: &Context, command: &Command) -> Result<Output> {
    Ok(match command {
        Command::List { common, filters } => {
            list(&observe(context, &common.sources), filters, common.json)
        }
        Command::Show(named) => {
            one(context, &named.common, &named.selector, |it, selector| it.resolve(selector, false))
        }
        Command::Resolve { named, require_attested } => {
            one(context, &named.common, &named.selector, |it, selector| {
                let session = it.resolve(selector, true)?;
                let is_proof =
                    |evidence| matches!(evidence, Evidence::WriterLock | Evidence::TitleThreadId);
                if *require_attested && !session.attachments.iter().any(|it| is_proof(it.evidence))
                {
                    let why = "nothing proves which pane shows that thread; add thread-id to `terminal_title` in Codex's config";
                    return Err(Failure::new(Failure::SOURCE_DOWN, why));
                }
                Ok(session)
            })
        }
        Command::Current(common) => match calling_thread()? {
            Some(thread) => one(context, common, &format!("thread:{thread}"), current),
            None => {
                let why = "CODEX_THREAD_ID is not set; this is for commands that Codex runs";
                failed(&Failure::new(Failure::NO_IDENTITY, why), "", None, common.json)
            }
        },
        Command::Watch(args) => watch::run(context, args)?,
    })
}

fn list(snapshot: &Snapshot, filters: &Filters, as_json: bool) -> Output {
    let listing = filters.apply(snapshot, |_| true);
    let word = |value: serde_json::Value| {
        value.as_str().filter(|it| !it.is_empty()).unwrap_or("-").to_owned()
    };
    let row = |it: &&Session| {
        let tab = it
            .attachments
            .first()
            .map(|it| format!("{}:{}.{}", it.window_index, it.window_name, it.pane_index));
        let cwd = it.cwd.as_ref().map(|it| it.to_string_lossy());
        [
            json!(tab),
            json!(it.thread_id),
            json!(it.runtime_state),
            json!(it.binding_status),
            json!(it.name),
            json!(cwd),
            json!(it.activity),
        ]
        .map(word)
    };
    let output = match as_json {
        true => Output::json(&listing),
        false => Output::table(
            ["TAB", "THREAD", "STATE", "BINDING", "NAME", "CWD", "ACTIVITY"],
            listing.sessions.iter().map(row),
        ),
    };
    let failure = snapshot.missing_source(true);
    let cut = listing.truncated.then(|| "the list is cut short; raise --limit".to_owned());
    output
        .exiting(failure.as_ref().map_or(0, |it| it.code))
        .noting(failure.map(|it| it.message))
        .noting(cut)
}

fn current<'a>(
    snapshot: &'a Snapshot,
    selector: &Selector,
) -> std::result::Result<&'a Session, Failure> {
    let session = snapshot.resolve(selector, true)?;
    let Some(pane) = env::var("TMUX_PANE").ok().filter(|it| !it.is_empty()) else {
        return Ok(session);
    };
    if let Some(failure) = snapshot.missing_source(true) {
        return Err(failure);
    }
    match snapshot.session_in(&pane) {
        Some(other) if other.thread_id != session.thread_id => Err(Failure::new(
            Failure::NO_IDENTITY,
            format!(
                "the inherited pane {pane} is not known to show this thread; under Codex's shared daemon it \
                 names the first TUI's; use `codex-wake sessions show thread:{}`",
                session.identity()
            ),
        )),
        _ => Ok(session),
    }
}

fn one(
    context: &Context,
    common: &Common,
    text: &str,
    pick: impl for<'a> Fn(&'a Snapshot, &Selector) -> std::result::Result<&'a Session, Failure>,
) -> Output {
    #[derive(Serialize)]
    struct Answer<'a> {
        #[serde(flatten)]
        snapshot: &'a Snapshot,
        session: &'a Session,
    }
    let selector = match Selector::parse(text) {
        Ok(selector) => selector,
        Err(failure) => return failed(&failure, text, None, common.json),
    };
    let snapshot = &observe(context, &common.sources);
    match pick(snapshot, &selector) {
        Ok(session) => Output::json(&Answer { snapshot, session }),
        Err(failure) => failed(&failure, text, Some(snapshot), common.json),
    }
}

fn failed(failure: &Failure, selector: &str, snapshot: Option<&Snapshot>, as_json: bool) -> Output {
    let Failure { code, message, candidates } = failure;
    let sources = snapshot.map_or(json!({}), |it| json!(it.sources));
    let error = json!({"code": code, "message": message, "selector": selector, "candidates": candidates, "sources": sources});
    let output = match as_json {
        true => Output::verbatim(json::pretty(&json!({"schema_version": 1, "error": error}))),
        false => Output::default(),
    };
    output.noting([message.clone()]).exiting(*code)
}
