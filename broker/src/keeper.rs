//! The first process of the daemon. It starts the network launcher, gives up the network, and from
//! then on only starts local workers and keeps a broker running. It never reads a wake.

use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::process::{Child, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use ipc::Channel;
use ipc::launch::{Settings, StarterLink, ToLauncher};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use policy::grants::Grants;
use policy::programs::Writable;
use policy::{Role, Surroundings};
use spool::{Dir, Error};
use tracing::{info, warn};

use crate::Fatal;
use crate::backoff::Backoff;
use crate::launcher::{
    self, CONNECTOR_PROGRAM, Handover, Launcher, Local, Program, Requests, WORKER_PROGRAM,
};
use crate::session::Session;
use crate::starter::{Line, STARTER};

pub const DAEMON_PROGRAM: &str = "codex-waked";
/// A broker that exits with this has said why another would fare no better.
pub const EXIT_REFUSED: u8 = 2;
/// A broker that exits with this needs other Landlock rules: for another root, or a folder made anew.
pub const EXIT_RESTART: u8 = 75;

struct Keeper {
    settings: Settings,
    own_program: Program,
    workers: Launcher,
    network: Handover,
    signals: SignalFd,
    /// systemd starts us again if we fail.
    is_in_unit: bool,
    /// systemd's socket, until we have told it that we are ready.
    manager: Option<UnixDatagram>,
}

/// With `starter_socket`, a unit starts headless Codexes, as none could run in ours.
pub fn run(settings: Settings, starter_socket: Option<PathBuf>) -> Result<ExitCode, Fatal> {
    let own_program = Program::open(Path::new("/proc/self/exe"))?;
    let worker_program = Program::beside_ours(WORKER_PROGRAM)?;
    let connector = Program::beside_ours(CONNECTOR_PROGRAM)?;
    let own_tree = settings.root.as_ref().map(|root| root.tree().to_owned());
    if let Some(tree) = &own_tree {
        fs::create_dir_all(tree).map_err(Error::io("create", tree))?;
    }
    let manager = connect_to_manager()?;
    Dir::create(&settings.places.monitors())?;

    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT]);
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;

    // A filter is inherited, so the network side must split off before ours is in place.
    let (network, its_end) = Handover::pair()?;
    let network_launcher = (own_program.confined(DAEMON_PROGRAM, Role::NetworkLauncher, its_end))
        .stdout(Stdio::null())
        .spawn()?;
    connector.hand_over(&network)?;
    (network.receive_with()).map_err(|_| "the network launcher could not confine itself")?;

    let (mut helpers, mut starter) = (vec![network_launcher], starter_socket.map(Line::Unit));
    if settings.dispatch && starter.is_none() {
        let (link, its_end) = StarterLink::pair()?;
        let mut command = worker_program.command(WORKER_PROGRAM, STARTER, its_end);
        command.arg(&settings.places.registry).args(&own_tree);
        helpers.push(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        starter = Some(Line::Child(link));
    }

    // Every watched process takes a descriptor.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let writable = Writable::known(&settings.places, own_tree.clone());
    let tmux = writable.find(Path::new("tmux")).ok().and_then(|path| path.canonicalize().ok());
    let session = Session::find(&writable, &settings.places);
    // Only the supervisor can be given a bus anywhere, at any time.
    let usual_buses = if own_tree.is_some() { settings.places.state.clone() } else { "/".into() };
    let store =
        Grants::load(&settings.places).buses().map(Path::to_owned).chain([usual_buses]).collect();
    let surroundings = Surroundings {
        store,
        programs: vec![own_program.path(), worker_program.path(), connector.path()],
        libraries: Surroundings::own_libraries()?,
        // The supervisor can be given a root anywhere.
        trees: vec![own_tree.unwrap_or("/".into())],
        places: Some(settings.places.clone()),
        tmux: tmux.clone(),
        gh: session.gh.clone(),
        ..Surroundings::default()
    };
    match policy::confine(Role::Keeper, &surroundings)? {
        Some(landlock_abi) => info!(landlock_abi, "confined"),
        None => {
            warn!("this kernel has no Landlock, so files are not confined; seccomp is in force")
        }
    }

    let workers = Launcher::new(
        connector,
        Some(Local { worker_program, settings: settings.clone(), tmux, session, starter }),
    );
    let is_in_unit = manager.is_some();
    let keeper = Keeper { is_in_unit, settings, own_program, workers, network, signals, manager };
    let outcome = keeper.keep(&mut helpers);
    // They end when their links close, which `keep` has seen to.
    helpers.iter_mut().try_for_each(|helper| helper.wait().map(drop))?;
    outcome
}

fn connect_to_manager() -> io::Result<Option<UnixDatagram>> {
    let Some(name) = env::var_os("NOTIFY_SOCKET") else { return Ok(None) };
    let address = match name.as_encoded_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name)?,
        _ => SocketAddr::from_pathname(&name)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.connect_addr(&address)?;
    Ok(Some(socket))
}

impl Keeper {
    /// Restarting the broker is always safe: the spool is its only memory.
    fn keep(mut self, helpers: &mut [Child]) -> Result<ExitCode, Fatal> {
        let mut backoff = Backoff::up_to(Duration::from_secs(30));
        loop {
            let (mut broker, requests) = self.start_broker()?;
            let status = self.attend(&mut broker, requests, helpers);
            launcher::end(broker);
            self.workers.end_workers();
            let Some(status) = status? else {
                return Ok(ExitCode::SUCCESS);
            };
            match status.code() {
                Some(0) => return Ok(ExitCode::SUCCESS),
                Some(code) if code == i32::from(EXIT_REFUSED) => return Ok(EXIT_REFUSED.into()),
                // The operator's changes are taken up at once, however many come in a row.
                Some(code) if code == i32::from(EXIT_RESTART) && !self.settings.once => continue,
                _ if self.settings.once => {
                    return Err(format!("the broker ended with {status}").into());
                }
                _ => warn!("the broker ended with {status}; starting another"),
            }
            let restart_at = backoff.fail();
            while Instant::now() < restart_at {
                self.wait(None, Some(restart_at))?;
                if self.is_told_to_stop()? {
                    return Ok(ExitCode::SUCCESS);
                }
            }
        }
    }

    fn start_broker(&self) -> Result<(Child, Requests), Fatal> {
        let (for_launcher, for_broker) = Requests::pair()?;
        // If the launcher has been killed, the broker finds that out when it needs a worker there.
        let _ = self.network.send_with(&true, for_launcher.as_fd());
        let (ours, its_end) = Channel::<Settings, ()>::pair()?;
        ours.send_with(&self.settings, for_broker.as_fd())?;
        let broker = self.own_program.confined(DAEMON_PROGRAM, Role::Broker, its_end).spawn()?;
        Ok((broker, OwnedFd::from(ours).into()))
    }

    /// Serves a broker until it ends, or until we are told to stop, which gives `None`.
    fn attend(
        &mut self,
        broker: &mut Child,
        requests: Requests,
        helpers: &mut [Child],
    ) -> Result<Option<ExitStatus>, Fatal> {
        let mut requests = Some(requests);
        loop {
            if self.wait(requests.as_ref(), None)? {
                match requests.as_ref().map(|requests| self.workers.serve(requests)) {
                    Some(Ok(ToLauncher::Ready)) => {
                        drop(self.manager.take().map(|it| it.send(b"READY=1")))
                    }
                    Some(Err(_)) => requests = None,
                    _ => {}
                }
            }
            if self.is_told_to_stop()? {
                return Ok(None);
            }
            self.workers.reap();
            let endings =
                helpers.iter_mut().map(Child::try_wait).collect::<io::Result<Vec<_>>>()?;
            // Only a new keeper can start another.
            if let (true, [Some(status), ..]) = (self.is_in_unit, &endings[..]) {
                warn!("the network launcher ended with {status}; systemd starts the daemon again");
                return Ok(None);
            }
            if let Some(status) = broker.try_wait()? {
                return Ok(Some(status));
            }
        }
    }

    /// Returns whether a request is waiting.
    fn wait(&self, requests: Option<&Requests>, until: Option<Instant>) -> nix::Result<bool> {
        let sources = [Some(self.signals.as_fd()), requests.map(AsFd::as_fd)];
        let mut fds: Vec<_> =
            (sources.into_iter().flatten()).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let wait = until.map(|at| at.saturating_duration_since(Instant::now()).into());
        ppoll(&mut fds, wait, None)?;
        Ok(fds.get(1).and_then(PollFd::any) == Some(true))
    }

    fn is_told_to_stop(&self) -> nix::Result<bool> {
        while let Some(signal) = self.signals.read_signal()? {
            if signal.ssi_signo != Signal::SIGCHLD as u32 {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
