//! Starts workers for the broker, which can name only a role, ids and an address to use, and never a path.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, io};

use ipc::Channel;
use ipc::launch::{Launched, Settings, ToLauncher, Worker};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use policy::grants::Grants;
use policy::sources::Sources;
use policy::{Role, Side, Surroundings};
use spool::mail::BusKey;
use spool::text::shown;

use crate::session::Session;
use crate::{Fatal, VERSION, inherited_link, starter};

pub const WORKER_PROGRAM: &str = "codex-wake-worker";
/// Has all workers of the network side, and the local ones that need large libraries.
pub const CONNECTOR_PROGRAM: &str = "codex-wake-connector";
/// The last argument of [`Worker::Usage`].
pub const USAGE: &str = "usage";

/// A launcher's end of its link to the broker.
pub type Requests = Channel<Launched, ToLauncher>;
/// Carries descriptors from the keeper to the network launcher: first the connector program, then a
/// link for each new broker.
pub type Handover = Channel<bool, bool>;

/// A program held open, so that an upgrade cannot mix two builds in one process tree.
pub struct Program(OwnedFd);

impl Program {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).custom_flags(nix::libc::O_PATH).open(path)?;
        Ok(Self(file.into()))
    }

    /// Our programs are installed together.
    pub fn beside_ours(name: &str) -> Result<Self, Fatal> {
        let path = env::current_exe()?.with_file_name(name);
        Ok(Self::open(&path).map_err(|error| {
            format!("cannot open {}: {error}; install codex-wake again", shown(&path))
        })?)
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    pub fn hand_over(&self, to: &Handover) -> ipc::Result<()> {
        to.send_with(&true, self.0.as_fd())
    }

    /// A child's link is its standard input.
    pub fn command(&self, name: &str, part: &str, link: impl Into<OwnedFd>) -> Command {
        let mut command = Command::new(self.path());
        command.arg0(name).arg(part).arg(VERSION).stdin(link.into());
        command
    }

    /// A confined child gets nothing of our environment.
    pub fn confined(&self, name: &str, role: Role, link: impl Into<OwnedFd>) -> Command {
        let mut command = self.command(name, role.profile().name, link);
        command.env_clear();
        if role == Role::Gh {
            command.process_group(0);
        }
        command
    }
}

/// What the workers of the local side are told when they start. None of it comes from the broker.
pub struct Local {
    pub worker_program: Program,
    pub settings: Settings,
    pub tmux: Option<PathBuf>,
    pub session: Session,
    pub starter: Option<starter::Line>,
}

impl Local {
    fn arguments(&self, worker: Worker) -> Result<Vec<PathBuf>, Fatal> {
        let places = &self.settings.places;
        let home = |grant| {
            let home = Grants::load(places).codex_home(grant, places).map(Path::to_owned);
            home.ok_or("that Codex home is not granted")
        };
        Ok(match worker {
            Worker::Codex(grant) | Worker::Turns(grant) => vec![home(grant)?],
            Worker::Usage => vec![home(None)?, USAGE.into()],
            Worker::Pane(grant) => [home(grant)?].into_iter().chain(self.tmux.clone()).collect(),
            Worker::Headless(entry) => {
                self.starter.as_ref().ok_or("there is no starter")?.ask(entry)?;
                let home = home(entry.home)?;
                vec![home.clone(), places.headless_stem(&home)]
            }
            Worker::Dbus(_) => vec![self.session.manager_bus.clone()],
            Worker::Secret(id) | Worker::Gh(id) => {
                let source =
                    Sources::load_one(id, places).filter(|it| Worker::helper_of(it) == worker);
                self.session.helper_arguments(&source.ok_or("that source has changed")?, places)?
            }
            // The bus, and then each wake root with its authority file.
            Worker::Mailbox(key) | Worker::Notifier(key) => {
                let grants = Grants::load(places);
                let bus = grants
                    .buses()
                    .find(|it| BusKey::of(it) == key)
                    .ok_or("that bus is not granted")?;
                let own =
                    grants.receipts().filter(|it| it[1] == bus && worker == Worker::Mailbox(key));
                [bus]
                    .into_iter()
                    .chain(own.flat_map(|it| [it[0], it[2]]))
                    .map(Path::to_owned)
                    .collect()
            }
            Worker::GatewaySecret(id) => Session::gateway_arguments(id, places),
            _ => Vec::new(),
        })
    }
}

pub fn program_of(role: Role) -> &'static str {
    match role {
        Role::Files | Role::Poll | Role::Proc | Role::Turns | Role::Codex | Role::Pane => {
            WORKER_PROGRAM
        }
        _ => CONNECTOR_PROGRAM,
    }
}

/// The port or the address that a worker of the network side is held to.
pub fn network_argument(worker: Worker) -> Option<String> {
    match worker {
        Worker::Http(_, port) | Worker::Github(_, port) | Worker::Openclaw(_, port) => {
            Some(port.to_string())
        }
        Worker::Webhook(_, address) => Some(address.to_string()),
        _ => None,
    }
}

pub struct Launcher {
    connector: Program,
    /// `None` on the network side.
    local: Option<Local>,
    running: BTreeMap<Worker, Child>,
}

impl Launcher {
    pub fn new(connector: Program, local: Option<Local>) -> Self {
        Self { connector, local, running: BTreeMap::new() }
    }

    /// Takes one message, waiting for it if need be.
    pub fn serve(&mut self, broker: &Requests) -> ipc::Result<ToLauncher> {
        let (message, _) = broker.receive_with()?;
        match message {
            ToLauncher::Start(worker) => match self.start(worker) {
                Ok(link) => broker.send_with(&Ok(()), link.as_fd())?,
                Err(error) => broker.send(&Err(error.to_string()))?,
            },
            ToLauncher::End(worker) => self.running.remove(&worker).into_iter().for_each(end),
            ToLauncher::Ready => {}
        }
        Ok(message)
    }

    fn start(&mut self, worker: Worker) -> Result<OwnedFd, Fatal> {
        let role = Role::from(worker);
        if (role.profile().side == Side::Local) != self.local.is_some() {
            return Err(format!("{role} does not run on this side").into());
        }
        // A dispatcher that was given up on must not wake later and send what it was told to.
        if let Some(earlier) = self.running.remove(&worker) {
            end(earlier);
        }
        let (brokers_end, workers_end) = Channel::<Settings, ()>::pair()?;
        let name = program_of(role);
        let own =
            self.local.as_ref().filter(|_| name == WORKER_PROGRAM).map(|it| &it.worker_program);
        let mut command = own.unwrap_or(&self.connector).confined(name, role, workers_end);
        command.args(network_argument(worker));
        if let Some(local) = &self.local {
            command.args(local.arguments(worker)?);
            if worker == Worker::Content {
                brokers_end.send(&local.settings)?;
            }
        }
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        self.running.insert(worker, child);
        Ok(brokers_end.into())
    }

    pub fn reap(&mut self) {
        self.running.retain(|_, child| matches!(child.try_wait(), Ok(None)));
    }

    pub fn end_workers(&mut self) {
        std::mem::take(&mut self.running).into_values().for_each(end);
    }
}

pub fn end(mut child: Child) {
    // The helper that runs `gh` leads a group, so that a `gh` that hangs ends with it.
    let _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
    // Both fail only if the child has been reaped already.
    let _ = child.kill();
    let _ = child.wait();
}

/// The network launcher's `main`. It ends with the keeper.
pub fn run_network_side() -> Result<(), Fatal> {
    policy::begin(Role::NetworkLauncher.profile().name)?;
    let keeper = Handover::from(inherited_link()?);
    let next_descriptor = || keeper.receive_with().ok().and_then(|(_, descriptor)| descriptor);
    let program = Program(next_descriptor().ok_or("the keeper sent no program")?);
    let surroundings = Surroundings {
        programs: vec![program.path()],
        libraries: Surroundings::own_libraries()?,
        ..Surroundings::default()
    };
    policy::confine(Role::NetworkLauncher, &surroundings)?;
    keeper.send(&true)?;

    let mut launcher = Launcher::new(program, None);
    while let Some(broker) = next_descriptor().map(Requests::from) {
        while launcher.serve(&broker).is_ok() {}
        launcher.end_workers();
    }
    Ok(())
}
