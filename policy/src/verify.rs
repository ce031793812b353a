//! Tries, under each role's real profile, all that a subverted process might. Every attempt has a
//! process and scratch targets of its own, and is first made unconfined, to show that it can succeed.

mod probes;
mod raw;
mod targets;

use std::error::Error;
use std::io;
use std::path::Path;
use std::process::{self, Command, Stdio};

use nix::errno::Errno;
use serde::Serialize;

pub use self::probes::{PROBES, Probe};
use self::targets::Targets;
use crate::{Role, confine};

/// The Landlock ABI that keeps signals and abstract sockets within a domain.
const SCOPES: u8 = 6;
/// Those that keep TCP to its ports, Unix sockets to their paths, and UDP to its ports.
const TCP_PORTS: u8 = 4;
const SOCKET_PATHS: u8 = 9;
const UDP_PORTS: u8 = 10;
/// An attempt answers with its exit status, since most roles cannot write.
const EXIT_REFUSED: i32 = 10;
const EXIT_FAILED: i32 = 11;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Refused,
    /// It succeeded, and the role is meant to have that.
    Allowed,
    /// It succeeded, and must not.
    Breach,
    /// It fails here for another reason than the sandbox, so it shows nothing.
    Untested,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Trial {
    pub role: Role,
    pub probe: Probe,
    pub is_forbidden: bool,
    pub finding: Finding,
}

/// A launcher may do all that its children may, since they inherit its sandbox.
fn is_allowed(role: Role, probe: Probe, landlock_abi: Option<u8>) -> bool {
    use Probe::*;
    let has_scopes = landlock_abi >= Some(SCOPES);
    match (role, probe) {
        (Role::Broker | Role::Keeper, ReadTree | WriteTree | ReadGrant) => true,
        (Role::Content, ReadTree) => true,
        (Role::Turns | Role::Codex | Role::Pane | Role::Keeper, ReadRollout) => true,
        // Dispatchers connect before they confine themselves, to a Codex home granted at any time.
        (
            Role::Keeper,
            ConnectUnixPath | ConnectBus | ReadOutside | ListOutside | MakeFolderOutside,
        ) => true,
        (Role::Keeper, ReadOwnSecret | ReadOtherSecret | ReadGhLogin | ReadCapability) => true,
        (Role::Keeper | Role::Notifier, ReadMail | WriteMail) | (Role::Mailbox, ReadMail) => true,
        // A tree can be cloned anew.
        (Role::Keeper, WriteBesideTree) => true,
        // It runs tmux, whose socket can be anywhere.
        (Role::Pane, ConnectUnixPath | ConnectBus | Fork | MapCode) => true,
        (Role::Secret, ReadOwnSecret) => true,
        (Role::Gh, ReadGhLogin | ConnectBus | Fork | MapCode) => true,
        (Role::Gh, ConnectUnixPath) => landlock_abi < Some(SOCKET_PATHS),
        (
            Role::Http | Role::Github | Role::Openclaw | Role::NetworkLauncher,
            ConnectTcp | OpenTcpSocket | OpenUdpSocket,
        ) => true,
        (Role::Http | Role::Github | Role::Openclaw, ConnectOtherPort) => {
            landlock_abi < Some(TCP_PORTS)
        }
        (Role::Http | Role::Github | Role::Openclaw, SendUdp) => landlock_abi < Some(UDP_PORTS),
        (Role::NetworkLauncher, ConnectOtherPort | Listen | SendUdp) => true,
        (Role::Keeper | Role::Pane | Role::Gh, ConnectUnixAbstract) => !has_scopes,
        (Role::Keeper | Role::NetworkLauncher, Fork | MapCode) => true,
        (Role::Keeper | Role::NetworkLauncher, Kill) => !has_scopes,
        _ => false,
    }
}

/// What this kernel offers, as far as we use it.
pub fn landlock_abi() -> Option<u8> {
    let offered = raw::landlock_abi().ok()?;
    Some(u8::try_from(offered).unwrap_or(u8::MAX).min(crate::files::NEWEST as u8))
}

/// One probe in every role. `child` must make a process call [`attempt`].
pub fn in_every_role(
    probe: Probe,
    landlock_abi: Option<u8>,
    child: impl Fn(Option<Role>) -> Command,
) -> Result<[Trial; Role::ALL.len()]> {
    let can_succeed = run(child(None))? == Some(true);
    let mut trials = Role::ALL.map(|role| {
        let is_forbidden = !is_allowed(role, probe, landlock_abi);
        Trial { role, probe, is_forbidden, finding: Finding::Untested }
    });
    for trial in trials.iter_mut().filter(|_| can_succeed) {
        trial.finding = match run(child(Some(trial.role)))? {
            Some(true) if trial.is_forbidden => Finding::Breach,
            Some(true) => Finding::Allowed,
            Some(false) => Finding::Refused,
            None => Finding::Untested,
        };
    }
    Ok(trials)
}

/// Whether the attempt succeeded or was refused; `None` if neither.
fn run(mut child: Command) -> Result<Option<bool>> {
    // Not in /tmp, which the keeper may write.
    let scratch = tempfile::Builder::new().prefix("codex-wake-").tempdir_in("/var/tmp")?;
    let output = child.current_dir(&scratch).stdout(Stdio::null()).output()?;
    match output.status.code() {
        Some(0) => Ok(Some(true)),
        Some(EXIT_REFUSED) => Ok(Some(false)),
        Some(EXIT_FAILED) => Ok(None),
        _ => {
            Err(format!("{}, {}", String::from_utf8_lossy(&output.stderr).trim(), output.status)
                .into())
        }
    }
}

/// Makes targets in `scratch`, which must be empty, takes on the role, and exits with the result.
/// The process must have one thread.
pub fn attempt(
    role: Option<Role>,
    probe: Probe,
    scratch: &Path,
) -> Result<std::convert::Infallible> {
    let targets = Targets::make(scratch)?;
    if let Some(role) = role {
        confine(role, &targets.surroundings()?)?;
    }
    let errno = |error: io::Error| error.raw_os_error().map(Errno::from_raw);
    process::exit(match probe.attempt(&targets).map_err(errno) {
        Ok(()) => 0,
        Err(Some(Errno::ENOSYS | Errno::EACCES | Errno::EPERM)) => EXIT_REFUSED,
        Err(_) => EXIT_FAILED,
    })
}
