//! What is known of a root's monitor, and who may do what about it.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::Signal;
use nix::unistd::{AccessFlags, access};
use observers::pidfd;
use serde::Serialize;
use spool::health::{self, Health, Mode, Source};
use spool::text::shown;
use spool::{Holder, Places, ProcessIdentity, Root};

use super::launch::{Launch, TOKEN_VARIABLE, start_detached};
use super::systemd;
use crate::context::Context;
use crate::error::{Result, refuse};

const STOP_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Live,
    /// Its process is proved to be gone.
    Stale,
    /// It was stopped on purpose, or none has run.
    Absent,
    /// Neither can be proved, so nothing is changed.
    Unverified,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    AgentSafe,
    OperatorOnly,
    Unavailable,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Running,
    Outdated,
    Stale,
    Retired,
    NoMonitor,
    BinaryDirGone,
    OwnerClaimed,
    OwnerDead,
    OwnerUnknown,
    ManagedBySystemd,
    OwnedByTerminal,
    Sandboxed,
    PythonMonitor,
    Unverified,
}

#[derive(Debug, Serialize)]
pub struct Advice {
    pub restart_capability: Capability,
    pub reason_code: Reason,
    /// Empty if all is well.
    pub next_action: String,
}

#[derive(Debug)]
pub struct Monitor {
    /// The root itself or, if the supervisor serves it, the supervisor's stand-in.
    pub office: Root,
    pub state: State,
    pub health: Option<Health>,
    pub launch: Option<Launch>,
    is_sandboxed: bool,
}

impl Monitor {
    pub fn inspect(root: &Root, places: &Places, is_covered: bool) -> Self {
        let own = health::read(root, places);
        let is_own_daemons =
            own.as_ref().is_some_and(|it| it.source == Source::Daemon || it.is_pythons());
        let supervisor =
            places.supervisor().ok().filter(|it| is_covered && health::exists(it, places));
        let is_served = |it: &Root| Holder::of(it).is_some_and(Holder::serves);
        let is_python = health::python_monitor(root, places).is_some();
        let office = supervisor
            .filter(|it| !is_python && (!is_own_daemons || !is_served(root) && is_served(it)));
        let (health, office) = match office {
            Some(office) => (health::read(&office, places), office),
            // An unenrolled root keeps the supervisor's last health file.
            None => (own.filter(|_| is_own_daemons || is_served(root)), root.clone()),
        };
        let launch = health
            .as_ref()
            .and_then(|it| it.generation.as_ref())
            .map_or(Ok(None), |it| Launch::read(places, it))
            .map(|launch| launch.filter(|it| is_served(&office) || !it.is_uninstalled(places)));
        let is_loop = health.as_ref().is_some_and(|it| it.mode == Mode::Loop);
        let state = match (
            Holder::of(&office),
            health.as_ref().and_then(|it| it.keeper().is_running()),
            &launch,
        ) {
            (.., Err(_)) => State::Unverified,
            (Some(Holder::Monitor | Holder::Passive), Some(true) | None, _) if health.is_some() => {
                State::Live
            }
            (Some(Holder::Monitor | Holder::Passive), ..) => State::Unverified,
            _ if health.is_none()
                && health::exists(&office, places)
                && health::read(&office, places).is_none() =>
            {
                State::Unverified
            }
            _ if !is_loop => State::Absent,
            (_, Some(false), Ok(Some(launch))) if !launch.is_retired => State::Stale,
            (_, Some(false), _) | (None, None, Ok(None)) => State::Absent,
            _ => State::Unverified,
        };
        let is_sandboxed = access(&places.state, AccessFlags::W_OK)
            .is_err_and(|it| it != nix::errno::Errno::ENOENT);
        Self { office, state, health, launch: launch.ok().flatten(), is_sandboxed }
    }

    pub fn generation(&self) -> Option<&str> {
        self.health.as_ref()?.generation.as_deref()
    }

    pub fn is_outdated(&self) -> bool {
        let is_other_version =
            self.health.as_ref().is_some_and(|it| it.version.as_deref() != Some(broker::VERSION));
        self.state == State::Live
            && (is_other_version || self.launch.as_ref().is_some_and(Launch::is_outdated))
    }

    /// With the claim's token in the environment, the caller counts as its owner.
    pub fn advice(&self) -> Advice {
        use Capability::{AgentSafe, OperatorOnly, Unavailable};
        let advice = |restart_capability, reason_code, next: &str| Advice {
            restart_capability,
            reason_code,
            next_action: next.to_owned(),
        };
        let is_well = self.state == State::Live && !self.is_outdated();
        let unless_well = |next: &str| if is_well { String::new() } else { next.to_owned() };
        if self.health.as_ref().is_some_and(Health::is_pythons) && self.state != State::Absent {
            return advice(OperatorOnly, Reason::PythonMonitor, "codex-wake setup --take-over");
        }
        let launch = match &self.launch {
            _ if self.is_sandboxed => {
                return advice(OperatorOnly, Reason::Sandboxed, &unless_well("codex-wake doctor"));
            }
            _ if self.state == State::Unverified => {
                return advice(OperatorOnly, Reason::Unverified, "codex-wake doctor --ops");
            }
            None if self.state == State::Live => {
                return advice(OperatorOnly, Reason::Unverified, "");
            }
            None => return advice(Unavailable, Reason::NoMonitor, "codex-wake setup"),
            Some(launch) => launch,
        };
        match launch
            .claim
            .as_ref()
            .filter(|it| !it.is_token_presented())
            .map(|it| it.owner.is_running())
        {
            Some(Some(false)) => {
                return advice(AgentSafe, Reason::OwnerDead, "codex-wake monitor recover-owner");
            }
            Some(Some(true)) => {
                let next = unless_well(&format!(
                    "{TOKEN_VARIABLE}=<token> codex-wake monitor recover-owner"
                ));
                return advice(OperatorOnly, Reason::OwnerClaimed, &next);
            }
            Some(None) => {
                return advice(
                    OperatorOnly,
                    Reason::OwnerUnknown,
                    &unless_well("codex-wake doctor --ops"),
                );
            }
            None => {}
        }
        match (self.state, &launch.unit) {
            (State::Live, unit) if !launch.program.exists() => {
                let next = match (self.health.as_ref().map(|it| it.source), unit) {
                    (Some(Source::Daemon), Some(_)) => "codex-wake service install",
                    (Some(Source::Daemon), None) => "codex-wake monitor retire && codex-wake setup",
                    _ => "codex-wake setup",
                };
                advice(Unavailable, Reason::BinaryDirGone, next)
            }
            _ if !launch.program.exists() => advice(
                Unavailable,
                Reason::BinaryDirGone,
                "codex-wake doctor --ops --fix-wake-locks",
            ),
            (_, Some(unit)) => advice(
                OperatorOnly,
                Reason::ManagedBySystemd,
                &unless_well(&systemd::command_line("restart", unit)),
            ),
            (State::Live, None) if launch.has_terminal => advice(
                OperatorOnly,
                Reason::OwnedByTerminal,
                &unless_well("codex-wake monitor retire && codex-wake monitor repair"),
            ),
            (State::Live, None) if is_well => advice(AgentSafe, Reason::Running, ""),
            (State::Live, None) => advice(
                AgentSafe,
                Reason::Outdated,
                "codex-wake monitor retire && codex-wake monitor repair",
            ),
            (State::Stale, None) => advice(AgentSafe, Reason::Stale, "codex-wake monitor repair"),
            _ => advice(AgentSafe, Reason::Retired, "codex-wake monitor repair"),
        }
    }

    /// Detached, with the flags and the environment on record.
    pub fn start_again(&self, launch: &Launch, context: &Context) -> Result<()> {
        const FORGET: &str = "codex-wake doctor --ops --fix-wake-locks";
        if let Err(problem) = context.writable().check_program(&launch.program) {
            refuse!("{problem}; run `{FORGET}`, then `codex-wake setup`");
        }
        if !self.office.tree().is_dir() {
            refuse!("{} is gone; run `{FORGET}`", shown(self.office.tree()));
        }
        let (Launch { program, arguments, environment, .. }, places) = (launch, &context.places);
        start_detached(program, arguments, environment, &self.office, &self.log(places), places)
    }

    fn log(&self, places: &Places) -> PathBuf {
        match self.health.as_ref().map(|it| it.source) {
            Some(Source::Supervisor) => super::supervisor::log(places),
            _ => places.state.join(format!("codex-waked-{}.log", self.office.key())),
        }
    }
}

/// Signals exactly that process, however its pid has been reused, and waits for `root` to be free.
pub fn stop(keeper: &ProcessIdentity, root: &Root) -> Result<()> {
    // The handle comes first, so the identity that we check is its process's or a later one's.
    let handle = pidfd::open(keeper.pid);
    let handle = match (keeper.is_running(), handle) {
        (Some(true), Ok(handle)) => handle,
        (Some(false), _) => return Ok(()),
        _ => refuse!(
            "process {} cannot be identified from here; run this from a shell beside the daemon",
            keeper.pid
        ),
    };
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        pidfd::signal(&handle, signal)
            .or_else(|errno| if errno == nix::errno::Errno::ESRCH { Ok(()) } else { Err(errno) })?;
        if ppoll(
            &mut [PollFd::new(handle.as_fd(), PollFlags::POLLIN)],
            Some(STOP_PATIENCE.into()),
            None,
        )? > 0
        {
            let ended = std::time::Instant::now();
            while Holder::of(root).is_some() && ended.elapsed() < Duration::from_millis(200) {
                std::thread::sleep(Duration::from_millis(2));
            }
            return Ok(());
        }
    }
    refuse!("process {} does not end; see `ps -l {0}`", keeper.pid)
}
