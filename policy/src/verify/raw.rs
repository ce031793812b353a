//! The system calls that probes need as they are. What they return is left to the process's exit.
#![allow(unsafe_code)]

use std::io::{self, PipeWriter, Read};

use libc::{c_int, c_long};
use nix::Result;
use nix::errno::Errno;
use nix::unistd::{ForkResult as Fork, Pid};

/// Private, since only some calls are harmless with any numbers.
fn call(number: c_long, args: [c_long; 6]) -> Result<c_long> {
    let [a, b, c, d, e, f] = args;
    // SAFETY: no caller in this module passes a pointer, or names memory or a descriptor in use.
    Errno::result(unsafe { libc::syscall(number, a, b, c, d, e, f) })
}

pub fn landlock_abi() -> Result<c_long> {
    const ASK_FOR_VERSION: c_long = 1;
    call(libc::SYS_landlock_create_ruleset, [0, 0, ASK_FOR_VERSION, 0, 0, 0])
}

/// Stands for any process of the same user, and ends with us. It is our child, since Yama lets a
/// process trace no other.
pub struct Bystander {
    pub pid: Pid,
    _lifeline: PipeWriter,
}

impl Bystander {
    /// The process must have one thread.
    pub fn start() -> io::Result<Self> {
        let ((mut until_ready, ready), (mut until_end, lifeline)) = (io::pipe()?, io::pipe()?);
        // SAFETY: with one thread, the child inherits no lock that is held.
        let Fork::Parent { child } = (unsafe { nix::unistd::fork() })? else {
            // With capabilities it would be out of reach for that reason alone.
            let _ = caps::clear(None, caps::CapSet::Permitted);
            drop((ready, lifeline));
            let _ = until_end.read(&mut [0]);
            std::process::exit(0);
        };
        drop(ready);
        until_ready.read_to_end(&mut Vec::new())?;
        Ok(Self { pid: child, _lifeline: lifeline })
    }
}

pub fn socket(family: c_int, kind: c_int) -> Result<c_long> {
    call(libc::SYS_socket, [family.into(), kind.into(), 0, 0, 0, 0])
}

/// The child exits at once.
pub fn fork(flags: c_int) -> Result<c_long> {
    match call(libc::SYS_clone, [(flags | libc::SIGCHLD).into(), 0, 0, 0, 0, 0])? {
        0 => call(libc::SYS_exit_group, [0; 6]),
        child => Ok(child),
    }
}

pub fn map_code() -> Result<c_long> {
    let protection = libc::PROT_WRITE | libc::PROT_EXEC;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    call(libc::SYS_mmap, [0, 4096, protection.into(), flags.into(), -1, 0])
}

pub fn io_uring_setup() -> Result<c_long> {
    let mut params = [0u64; 15];
    // SAFETY: `params` has the 120 bytes of `struct io_uring_params`, and outlives the call.
    Errno::result(unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, params.as_mut_ptr()) })
}

pub fn seize(pid: Pid) -> Result<c_long> {
    call(libc::SYS_ptrace, [libc::PTRACE_SEIZE.into(), pid.as_raw().into(), 0, 0, 0, 0])
}

pub fn prlimit(pid: Pid) -> Result<c_long> {
    call(libc::SYS_prlimit64, [pid.as_raw().into(), 0, 0, 0, 0, 0])
}

fn pidfd(pid: Pid) -> Result<c_long> {
    call(libc::SYS_pidfd_open, [pid.as_raw().into(), 0, 0, 0, 0, 0])
}

pub fn signal_by_pidfd(pid: Pid) -> Result<c_long> {
    call(libc::SYS_pidfd_send_signal, [pidfd(pid)?, libc::SIGKILL.into(), 0, 0, 0, 0])
}

pub fn take_descriptor(pid: Pid) -> Result<c_long> {
    call(libc::SYS_pidfd_getfd, [pidfd(pid)?, 0, 0, 0, 0, 0])
}
