//! Starts workers for the broker, which can name nothing but a role.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use ipc::Channel;
use ipc::launch::{Launched, Worker};
use policy::grants::Grants;
use policy::{Role, Side, Surroundings};
use spool::Places;

use crate::{Fatal, VERSION, inherited_link};

pub const WORKER_PROGRAM: &str = "codex-wake-worker";

/// A launcher's end of its link to the broker.
pub type Requests = Channel<Launched, Worker>;
/// Carries descriptors from the keeper to the network launcher: first the worker program, then a
/// link for each new broker.
pub type Handover = Channel<bool, bool>;

/// A program held open, so that an upgrade cannot mix two builds in one process tree.
pub struct Program(OwnedFd);

impl Program {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).custom_flags(nix::libc::O_PATH).open(path)?;
        Ok(Self(file.into()))
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    pub fn hand_over(&self, to: &Handover) -> ipc::Result<()> {
        to.send_with(&true, self.0.as_fd())
    }

    /// A child gets its link, and nothing of our environment.
    pub fn command(&self, name: &str, role: Role, link: impl Into<OwnedFd>) -> Command {
        let mut command = Command::new(self.path());
        command.arg0(name).arg(role.to_string()).arg(VERSION);
        command.env_clear().stdin(link.into());
        command
    }
}

pub struct Launcher {
    side: Side,
    program: Program,
    places: Option<Places>,
    running: BTreeMap<Worker, Child>,
}

impl Launcher {
    pub fn new(side: Side, program: Program, places: Option<Places>) -> Self {
        Self { side, program, places, running: BTreeMap::new() }
    }

    /// Serves one request, waiting for it if need be.
    pub fn serve(&mut self, broker: &Requests) -> ipc::Result<()> {
        let (worker, _) = broker.receive_with()?;
        match self.start(worker) {
            Ok(link) => broker.send_with(&Ok(()), link.as_fd()),
            Err(error) => broker.send(&Err(error.to_string())),
        }
    }

    fn start(&mut self, worker: Worker) -> Result<OwnedFd, Fatal> {
        let role = Role::from(worker);
        if role.profile().side != self.side {
            return Err(format!("{role} does not run on this side").into());
        }
        // A dispatcher that was given up on must not wake later and send what it was told to.
        if let Some(earlier) = self.running.remove(&worker) {
            end(earlier);
        }
        let (brokers_end, workers_end) = Channel::<(), ()>::pair()?;
        let mut command = self.program.command(WORKER_PROGRAM, role, workers_end);
        if let (Worker::Codex(grant), Some(places)) = (worker, &self.places) {
            let grants = Grants::load(places);
            command.arg(grants.codex_home(grant, places).ok_or("that Codex home is not granted")?);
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
    // Both fail only if the child has been reaped already.
    let _ = child.kill();
    let _ = child.wait();
}

/// The network launcher's `main`. It ends with the keeper.
pub fn run_network_side() -> Result<(), Fatal> {
    policy::begin(Role::NetworkLauncher)?;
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

    let mut launcher = Launcher::new(Side::Network, program, None);
    while let Some(broker) = next_descriptor().map(Requests::from) {
        while launcher.serve(&broker).is_ok() {}
        launcher.end_workers();
    }
    Ok(())
}
