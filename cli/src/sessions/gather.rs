//! Asks each source: the app-servers, the writer locks and rollouts, and tmux.

use std::collections::HashMap;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, thread};

use dispatcher::codex::protocol::{Status, Thread};
use dispatcher::codex::{self, Client};
use dispatcher::headless::Server;
use dispatcher::owner::{Owners, Process, lock_file};
use dispatcher::pane::tmux::{Pane, Tmux};
use dispatcher::rollout::{self, Header, Settings};
use futures::future::join_all;
use spool::text::{note, shown};
use spool::{Places, ThreadId, Time};

use super::{
    Agent, Availability, DEFAULT_TIMEOUT, Owner, Session, Snapshot, SourceState, SourceStates, bind,
};
use crate::context::Context;
use crate::duration;
use crate::error::Result;
use crate::operate::on_path;

const LOCATE: &str = "unix://";

#[derive(Default, clap::Args)]
pub struct Sources {
    /// unix://PATH of an app-server's socket [default: Codex's shared daemon]
    #[arg(long, value_name = "ENDPOINT", value_parser = endpoint)]
    app_server: Option<PathBuf>,
    #[command(flatten)]
    pub tmux: TmuxChoice,
    /// The tmux session, by id or name, that window selectors mean
    #[arg(long, value_name = "SESSION")]
    pub tmux_session: Option<String>,
    /// How long to wait for a source, at most 60 [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = duration::seconds_within::<0, 60>)]
    timeout: Option<Duration>,
}

#[derive(Default, clap::Args)]
pub struct TmuxChoice {
    /// [default: the one in $TMUX, else tmux's own]
    #[arg(long, value_name = "PATH")]
    tmux_socket: Option<PathBuf>,
}

impl TmuxChoice {
    pub fn socket(&self) -> PathBuf {
        let variable = |name| env::var(name).ok().filter(|it: &String| !it.is_empty());
        let inherited = variable("TMUX").and_then(|it| Some(it.split(',').next()?.into()));
        let folder = match variable("TMUX_TMPDIR") {
            Some(folder) => {
                Path::new(&folder).join(Tmux::usual_folder().file_name().unwrap_or_default())
            }
            None => Tmux::usual_folder(),
        };
        self.tmux_socket.clone().or(inherited).unwrap_or(folder.join("default"))
    }

    pub fn client(&self, patience: Duration) -> Result<Tmux> {
        // The caller runs what is on their own PATH, with no more authority than they have.
        let program = on_path("tmux");
        Ok(Tmux {
            program: program.ok_or("tmux is not on the PATH")?,
            socket: self.socket(),
            patience,
        })
    }
}

/// An empty path means the shared daemon.
fn endpoint(text: &str) -> std::result::Result<PathBuf, &'static str> {
    match text.strip_prefix(LOCATE).unwrap_or(text) {
        path if path.is_empty() || path.starts_with('/') => Ok(path.into()),
        _ => Err("an endpoint is unix:// and an absolute path"),
    }
}

pub fn observe(context: &Context, sources: &Sources) -> Snapshot {
    let (home, patience) = (&context.places.codex_home, sources.timeout.unwrap_or(DEFAULT_TIMEOUT));
    let chosen = sources.app_server.as_deref().filter(|path| !path.as_os_str().is_empty());
    let socket = chosen.map_or_else(|| Places::control_socket(home), Path::to_owned);
    let (panes, (owners, tuis), served) = thread::scope(|scope| {
        let panes = scope.spawn(|| sources.tmux.client(patience)?.panes());
        let local = scope
            .spawn(|| (Owners::read(home), Vec::from_iter(Process::all().filter(Process::is_tui))));
        let served = connect(&socket, chosen.is_some())
            .and_then(|it| served_threads(it, Owner::SharedDaemon, patience));
        (
            panes.join().unwrap_or_else(|_| Err("tmux could not be read".into())),
            local.join().unwrap_or_default(),
            served,
        )
    });

    let mut app_server = state(format!("{LOCATE}{}", shown(&socket)), &served);
    let tmux = state(shown(&sources.tmux.socket()), &panes);
    let mut sessions = served.unwrap_or_default();
    if chosen.is_none() {
        let own = codex::connect(&Server::of(home, &context.places).socket()).ok();
        sessions.extend(
            own.and_then(|it| served_threads(it, Owner::Headless, patience).ok())
                .unwrap_or_default(),
        );
        let is_listed =
            |thread: &ThreadId| sessions.iter().any(|it| it.thread_id.as_ref() == Some(thread));
        let others: Vec<_> = owners.iter().filter(|(thread, _)| !is_listed(thread)).collect();
        sessions.extend(unserved_threads(home, &others));
        let is_absent = codex::connect(&socket)
            .is_err_and(|error| error.kind() != std::io::ErrorKind::PermissionDenied);
        if app_server.is_down() && !sessions.is_empty() && is_absent {
            app_server.availability = Availability::NotNeeded;
        }
    }
    sessions.sort_by(|a, b| a.thread_id.cmp(&b.thread_id));
    let panes: Vec<Pane> = panes.unwrap_or_default();
    bind::attach(&mut sessions, &panes, &tuis, &sources.tmux.socket());
    Snapshot {
        schema_version: 1,
        observed_at: Time::now(),
        complete: !app_server.is_down() && !tmux.is_down(),
        sources: SourceStates { app_server, tmux },
        sessions,
        panes,
        scope: sources.tmux_session.clone(),
    }
}

fn state<T>(endpoint: String, result: &Result<T>) -> SourceState {
    SourceState {
        endpoint,
        observed_at: Time::now(),
        availability: if result.is_ok() {
            Availability::Available
        } else {
            Availability::Unavailable
        },
        error_code: result.as_ref().err().map(|error| note(&error.to_string())),
    }
}

fn connect(socket: &Path, is_chosen: bool) -> Result<UnixStream> {
    // Codex itself makes its endpoints links, so one is followed; the listener must be this user.
    if is_chosen && !fs::metadata(socket)?.file_type().is_socket() {
        return Err("it is not a socket".into());
    }
    Ok(codex::connect(socket)?)
}

fn served_threads(stream: UnixStream, owner: Owner, patience: Duration) -> Result<Vec<Session>> {
    let threads = Client::open(stream, patience)?.run(async |rpc| {
        let loaded = rpc.loaded().await?;
        let threads = join_all(loaded.iter().map(|id| rpc.read(id))).await;
        // A thread can be unloaded between the two calls.
        let is_there =
            |(_, it): &(_, codex::Reply<Thread>)| !it.as_ref().is_err_and(|it| it.is_for_good());
        loaded
            .into_iter()
            .zip(threads)
            .filter(is_there)
            .map(|(id, it)| Ok((id, it?)))
            .collect::<codex::Reply<Vec<_>>>()
    })??;
    // Codex keeps a hidden thread beside each one, to make up its title.
    let shown = threads
        .into_iter()
        .filter(|(_, it)| !it.ephemeral || it.thread_source.as_deref() == Some("user"));
    Ok(shown.map(|(id, thread)| from_server(id, thread, owner)).collect())
}

fn from_server(id: ThreadId, thread: Thread, owner: Owner) -> Session {
    let Thread { can_accept_direct_input, model_provider, agent_nickname, agent_role, .. } = thread;
    let mut session = Session {
        thread_id: Some(id),
        name: thread.name,
        cwd: Some(thread.cwd),
        source: thread.source,
        is_of_tui: thread.originator.as_deref() == Some("codex-tui")
            && thread.parent_thread_id.is_none(),
        parent_thread_id: thread.parent_thread_id,
        agent_path: thread.agent_path,
        agent: Some(Agent { can_accept_direct_input, model_provider, agent_nickname, agent_role }),
        owner: Some(owner),
        ..Session::unknown()
    };
    session.set_status(thread.status);
    session
}

/// Threads that no app-server of ours can see, from what their process has written down.
fn unserved_threads(home: &Path, locked: &[(&ThreadId, i32)]) -> Vec<Session> {
    if locked.is_empty() {
        return Vec::new();
    }
    let mut names = rollout::names(home);
    let of_locked =
        |path: PathBuf| Some((locked.iter().find(|(id, _)| rollout::is_of(&path, id))?.0, path));
    let rollouts: HashMap<_, _> =
        rollout::all(home).filter_map(of_locked).take(locked.len()).collect();
    let session = |(thread, pid): &(&ThreadId, i32)| {
        let path = rollouts.get(thread);
        let header = path.and_then(|path| Header::of(path)).unwrap_or_default();
        let Header { model_provider, agent_nickname, agent_role, .. } = header;
        let mut session = Session {
            thread_id: Some((*thread).clone()),
            name: names.remove(*thread),
            cwd: path
                .and_then(|it| Settings::of(it).cwd)
                .or_else(|| fs::read_link(format!("/proc/{pid}/cwd")).ok()),
            source: header.source,
            parent_thread_id: header.parent_thread_id,
            agent: Some(Agent {
                can_accept_direct_input: None,
                model_provider,
                agent_nickname,
                agent_role,
            }),
            owner: Some(Owner::Process { pid: *pid }),
            ..Session::unknown()
        };
        session.set_status(
            match path.map(|path| rollout::is_mid_turn(path, &lock_file(home, thread))) {
                Some(Some(true)) => Status::Active { active_flags: Vec::new() },
                Some(None) => Status::Unknown,
                // It has had no turn yet.
                Some(Some(false)) | None => Status::Idle,
            },
        );
        session
    };
    locked.iter().map(session).collect()
}
