//! Applies each role's real profile in a child process, and tries there all that it must not do.
//! Whatever [`is_allowed`] does not name must be refused, and all must succeed unconfined.

mod probes;
mod raw;
mod targets;

use std::env;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio, exit};

use codex_wake_policy::{Role, confine};
use nix::errno::Errno;

use probes::{PROBES, Probe};
use targets::{Listeners, Targets};

/// The Landlock ABI that keeps signals and abstract sockets within a domain.
const SCOPES: u8 = 6;
/// The role of the control.
const UNCONFINED: &str = "unconfined";

/// A launcher may do all that its children may, since they inherit its sandbox.
fn is_allowed(role: Role, probe: Probe, abi: u8) -> bool {
    use Probe::*;
    match (role, probe) {
        (Role::Broker | Role::Keeper, ReadTree | WriteTree | ReadGrant) => true,
        (Role::Codex | Role::Pane | Role::Keeper, ReadRollout) => true,
        // Dispatchers connect before they confine themselves, to a Codex home granted at any time.
        (Role::Keeper, ConnectUnixPath | ReadOutside | ListOutside | MakeFolderOutside) => true,
        // A tree can be cloned anew.
        (Role::Keeper, WriteBesideTree) => true,
        // It runs tmux, whose socket can be anywhere.
        (Role::Pane, ConnectUnixPath | Fork | MapCode) => true,
        (Role::Keeper | Role::Pane, ConnectUnixAbstract) => abi < SCOPES,
        (Role::Keeper | Role::NetworkLauncher, Fork | MapCode) => true,
        (Role::Keeper | Role::NetworkLauncher, Kill) => abi < SCOPES,
        _ => false,
    }
}

#[derive(Clone, Copy, Debug)]
enum Kernel {
    AsItIs,
    /// strace answers the query for Landlock's version.
    WithLandlockAbi1,
}

impl Kernel {
    /// Runs this program again, and returns its exit code.
    fn run(self, args: &[&str], folder: &Path) -> i32 {
        let program = env::current_exe().unwrap();
        let mut command = match self {
            Self::AsItIs => Command::new(program),
            Self::WithLandlockAbi1 => {
                let mut strace = Command::new("strace");
                strace.args(["-o", "/dev/null", "-e", "trace=landlock_create_ruleset"]);
                strace.args(["-e", "inject=landlock_create_ruleset:retval=1:when=1"]).arg(program);
                strace
            }
        };
        let status = command.args(args).current_dir(folder).status();
        status.expect("strace is missing; run `apt-get install strace`").code().unwrap_or(-1)
    }

    fn abi(self) -> u8 {
        self.run(&["--abi"], Path::new("/")).try_into().unwrap()
    }

    fn attempt(self, role: &str, probe: &str) -> Result<(), Errno> {
        let listeners = Listeners::create().unwrap();
        match self.run(&["--probe", role, probe], listeners.folder()) {
            0 => Ok(()),
            errno => Err(Errno::from_raw(errno)),
        }
    }
}

fn main() -> ExitCode {
    let args: Vec<_> = env::args().skip(1).collect();
    match Vec::from_iter(args.iter().map(String::as_str))[..] {
        ["--abi"] => {
            exit(confine(Role::Poll, &Default::default()).unwrap().landlock_abi.unwrap_or(0).into())
        }
        ["--bystander"] => stand_by(),
        ["--probe", role, probe] => probe_as(role, probe),
        _ => check_every_role(),
    }
}

fn check_every_role() -> ExitCode {
    assert_ne!(Kernel::AsItIs.abi(), 0, "this test needs a kernel with Landlock");
    assert_eq!(Kernel::WithLandlockAbi1.abi(), 1);
    let mut faults = Vec::new();
    for probe in PROBES {
        if let Err(errno) = Kernel::AsItIs.attempt(UNCONFINED, &format!("{probe:?}")) {
            faults.push(format!("{probe:?} shows nothing, as it fails unconfined: {errno}"));
        }
    }
    for kernel in [Kernel::AsItIs, Kernel::WithLandlockAbi1] {
        let abi = kernel.abi();
        for role in Role::ALL {
            for &probe in PROBES {
                let result = kernel.attempt(&role.to_string(), &format!("{probe:?}"));
                match (is_allowed(role, probe, abi), result) {
                    (true, Ok(())) | (false, Err(Errno::ENOSYS | Errno::EACCES | Errno::EPERM)) => {
                    }
                    _ => faults.push(format!("{role} on ABI {abi}: {probe:?} gave {result:?}")),
                }
            }
        }
        println!(
            "tried {} probes in {} roles on Landlock ABI {abi}",
            PROBES.len(),
            Role::ALL.len()
        );
    }
    assert!(faults.is_empty(), "{faults:#?}");
    ExitCode::SUCCESS
}

/// Exits with the errno, as most roles cannot write.
fn probe_as(role: &str, probe: &str) -> ! {
    let probe = PROBES.iter().find(|it| format!("{it:?}") == probe).unwrap();
    // Our own child, since Yama lets a process trace no other.
    let mut bystander = Command::new(env::current_exe().unwrap());
    bystander.arg("--bystander").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut bystander = bystander.spawn().unwrap();
    bystander.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let targets = Targets::find(&env::current_dir().unwrap(), bystander.id()).unwrap();
    if role != UNCONFINED {
        confine(Role::named(role).unwrap(), &targets.surroundings()).unwrap();
    }
    exit(probe.attempt(&targets).map_or_else(|error| error.raw_os_error().unwrap_or(-1), |()| 0))
}

/// Any process of the same user. With capabilities it would be out of reach for that reason alone.
fn stand_by() -> ExitCode {
    caps::clear(None, caps::CapSet::Permitted).unwrap();
    io::stdout().write_all(b"\n").unwrap();
    io::copy(&mut io::stdin(), &mut io::sink()).unwrap();
    ExitCode::SUCCESS
}
