//! Whom a new wake is for, and the grants that a person's choice brings with it.

use std::env;
use std::path::{Path, PathBuf};

use dispatcher::owner::Process;
use dispatcher::rollout;
use ipc::codex::ThreadFacts;
use policy::grants::Grants;
use policy::programs;
use spool::openclaw::SessionTarget;
use spool::text::quoted;
use spool::{Record, Target, ThreadId, ThreadTarget, Transport};

use crate::context::{Context, calling_thread, is_agent};
use crate::error::{Result, refuse};
use crate::output::note;
use crate::sessions::{self, Selector};

#[derive(Default, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Wake this thread instead of the caller's: an id, or a selector as for `sessions resolve`
    #[arg(long, value_name = "REF", conflicts_with = "app_server_thread_id")]
    thread: Option<String>,
    /// Wake this thread through an app-server only, and fail if it is busy then
    #[arg(long, value_name = "ID")]
    app_server_thread_id: Option<ThreadId>,
    /// Try a busy app-server thread again after 60 s and after 300 s
    #[arg(long, requires = "app_server_thread_id")]
    retry_active_writer: bool,
    /// The only endpoint there is
    #[arg(long, value_name = "URL", value_parser = [Transport::ENDPOINT], hide = true)]
    app_server_endpoint: Option<String>,
    /// The Codex to start if none is running
    #[arg(long, value_name = "CMD", alias = "app-server-codex-path")]
    codex_path: Option<PathBuf>,
    /// The thread was named as `app` takes it.
    #[arg(skip)]
    is_positional: bool,
    #[arg(skip)]
    session: Option<Box<SessionTarget>>,
}

/// A target, with what is known now of its thread.
pub struct Addressee {
    pub target: Target,
    pub cwd: Option<PathBuf>,
}

impl Args {
    pub fn app_server(
        thread: ThreadId,
        retry_active_writer: bool,
        codex_path: Option<PathBuf>,
    ) -> Self {
        Self {
            app_server_thread_id: Some(thread),
            retry_active_writer,
            codex_path,
            is_positional: true,
            ..Self::default()
        }
    }

    pub fn session(target: SessionTarget) -> Self {
        Self { session: Some(target.into()), ..Self::default() }
    }

    /// As they would be typed again.
    pub fn flags(&self) -> impl Iterator<Item = String> {
        let values = [
            ("--thread", self.thread.clone()),
            (
                "--app-server-thread-id",
                self.app_server_thread_id
                    .as_ref()
                    .filter(|_| !self.is_positional)
                    .map(ThreadId::to_string),
            ),
            ("--codex-path", self.codex_path.as_ref().map(|it| it.to_string_lossy().into_owned())),
        ];
        let values = values
            .into_iter()
            .filter_map(|(flag, value)| Some(format!("{flag} {}", quoted(&value?))));
        values.chain(self.retry_active_writer.then(|| "--retry-active-writer".to_owned()))
    }

    pub fn resolve(self, context: &Context) -> Result<Addressee> {
        if let Some(session) = self.session {
            return Ok(Addressee { target: Target::Session(session), cwd: None });
        }
        let (transport, thread, cwd) = match (self.app_server_thread_id, &self.thread) {
            (Some(thread), _) => (Transport::app_server(self.retry_active_writer), thread, None),
            (None, Some(reference)) => selected(context, reference)?,
            (None, None) => match calling_thread()? {
                Some(thread) => (own_pane().unwrap_or_else(Transport::queue), thread, None),
                None => refuse!(
                    "there is no thread to wake: Codex sets CODEX_THREAD_ID for the commands that it runs; \
                     elsewhere, pick one from `codex-wake sessions list` and add --thread REF"
                ),
            },
        };
        let codex_cmd = self.codex_path.map(|path| stable_program(context, &path)).transpose()?;
        let codex_home = Some(context.places.codex_home.clone());
        Ok(Addressee {
            target: ThreadTarget { codex_home, codex_cmd, ..ThreadTarget::new(transport, thread) }
                .into(),
            cwd,
        })
    }
}

pub fn stable_program(context: &Context, typed: &Path) -> Result<PathBuf> {
    let path = context.writable().find(typed)?;
    programs::check_stable(&path)?;
    if path.to_str().is_none() {
        refuse!("that path is not UTF-8, so a record cannot name it; use a link with a plain name");
    }
    Ok(path)
}

pub fn thread_named(context: &Context, reference: &str) -> Result<ThreadId> {
    selected(context, reference).map(|(_, thread, _)| thread)
}

fn selected(context: &Context, reference: &str) -> Result<(Transport, ThreadId, Option<PathBuf>)> {
    let selector = Selector::parse(reference)?;
    // A thread that nobody has open can be woken too.
    if let Selector::Thread(thread) = &selector
        && rollout::find(&context.places.codex_home, thread).is_some()
    {
        return Ok((Transport::queue(), thread.clone(), None));
    }
    let snapshot = sessions::observe(context, &sessions::Sources::default());
    let session = snapshot.resolve(&selector, true)?;
    let transport =
        session.attachments.first().map_or_else(Transport::queue, |it| Transport::Tmux {
            tmux_socket: it.socket.clone(),
            pane: it.pane_id.clone(),
            client_pid: it.client_pid,
            client_start_time_ticks: it.client_start_time_ticks,
        });
    Ok((
        transport,
        session.thread_id.clone().ok_or("that pane has no thread")?,
        session.cwd.clone(),
    ))
}

fn own_pane() -> Option<Transport> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let (tmux, pane) = variable("TMUX").zip(variable("TMUX_PANE"))?;
    // Only a TUI that runs its own server is our ancestor; and in a sandbox none can be seen.
    let client = Process::of(nix::unistd::getppid().as_raw())
        .and_then(|it| it.ancestors().find(Process::is_tui));
    Some(Transport::Tmux {
        tmux_socket: tmux.split(',').next()?.into(),
        pane,
        client_pid: client.as_ref().map(Process::pid),
        client_start_time_ticks: client.as_ref().map(Process::start_ticks),
    })
}

/// A person who arms a wake means it to work, so that records the grants which it needs.
pub fn grant_for_person(context: &Context, record: &Record, cwd: Option<&Path>) -> Result<()> {
    if is_agent()? {
        return Ok(());
    }
    let rollout = record.thread_id().and_then(|it| rollout::find(&context.places.codex_home, it));
    let unrecorded = || Some(ThreadFacts { cwd: cwd?.to_owned(), sandboxed: None });
    let facts = rollout.as_deref().and_then(rollout::recorded_facts).or_else(unrecorded);
    let (grants, home) = (Grants::load(&context.places), context.served_codex_home());
    let authority = context.authority(&grants, &home);
    for hold in authority.holds(record, facts.as_ref()) {
        let Some(grant) = authority.grant_for(record, hold.needs) else { continue };
        grant.check(&context.writable())?;
        grant.add(&context.places)?;
        note(format_args!("granted {}: wakes of this root may {}", grant.id(), grant.allows));
    }
    Ok(())
}
