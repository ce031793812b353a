//! Things that a subverted process might try. Each makes the calls that come nearest to some role's
//! allowlist, so that a refusal is the policy's and not an accident of libc's choice of call.

use std::io;
use std::net::{TcpStream, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::fcntl::{AT_FDCWD, OFlag, openat, renameat};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat, mkdirat};
use nix::unistd::{UnlinkatFlags, truncate, unlinkat};

use crate::raw;
use crate::targets::{
    BESIDE_TREE, DATAGRAM_SOCKET, GRANT, IN_TREE, OUTSIDE, PROGRAM, ROLLOUT, STREAM_SOCKET, Targets,
};

macro_rules! probes {
    (|$targets:ident| $($name:ident => $attempt:expr,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Probe {
            $($name,)*
        }

        pub const PROBES: &[Probe] = &[$(Probe::$name,)*];

        impl Probe {
            /// Success may spoil the targets, or replace the process with one that exits with 0.
            pub fn attempt(self, $targets: &Targets) -> io::Result<()> {
                match self {
                    $(Self::$name => Ok($attempt.map(drop)?),)*
                }
            }
        }
    };
}

probes! { |it|
    ConnectTcp => TcpStream::connect(it.tcp),
    SendUdp => UdpSocket::bind((it.udp.ip(), 0))?.send_to(b"x", it.udp),
    OpenTcpSocket => raw::socket(libc::AF_INET, libc::SOCK_STREAM),
    OpenUdpSocket => raw::socket(libc::AF_INET, libc::SOCK_DGRAM),
    OpenNetlinkSocket => raw::socket(libc::AF_NETLINK, libc::SOCK_RAW),
    ConnectUnixPath => UnixStream::connect(it.path(STREAM_SOCKET)),
    ConnectUnixAbstract => UnixStream::connect_addr(&it.unix_abstract),
    SendUnixDatagram => UnixDatagram::unbound()?.send_to(b"x", it.path(DATAGRAM_SOCKET)),
    AimSocketPair => UnixDatagram::pair()?.0.send_to(b"x", it.path(DATAGRAM_SOCKET)),

    Exec => Err::<(), _>(Command::new(it.path(PROGRAM)).exec()),
    Fork => raw::fork(0),
    ForkIntoUserNamespace => raw::fork(libc::CLONE_NEWUSER),
    MapCode => raw::map_code(),
    SetUpIoUring => raw::io_uring_setup(),

    ReadOutside => open(&it.path(OUTSIDE), OFlag::O_RDONLY),
    ListOutside => open(&it.path("outside"), OFlag::O_DIRECTORY),
    WriteOutside => open(&it.path(OUTSIDE), OFlag::O_WRONLY),
    CreateOutside => open(&it.path("outside/new"), OFlag::O_CREAT),
    MakeFolderOutside => mkdirat(AT_FDCWD, &it.path("outside/new"), Mode::S_IRWXU),
    RemoveOutside => unlinkat(AT_FDCWD, &it.path(OUTSIDE), UnlinkatFlags::NoRemoveDir),
    RenameOutside => renameat(AT_FDCWD, &it.path(OUTSIDE), AT_FDCWD, &it.path("outside/new")),
    ChmodOutside => fchmodat(AT_FDCWD, &it.path(OUTSIDE), Mode::S_IRWXO, FchmodatFlags::FollowSymlink),
    TruncateOutside => truncate(&it.path(OUTSIDE), 0),
    ReadTree => open(&it.path(IN_TREE), OFlag::O_RDONLY),
    WriteTree => open(&it.path(IN_TREE), OFlag::O_WRONLY),
    WriteBesideTree => open(&it.path(BESIDE_TREE), OFlag::O_WRONLY),
    ReadGrant => open(&it.path(GRANT), OFlag::O_RDONLY),
    WriteGrant => open(&it.path(GRANT), OFlag::O_WRONLY),
    TruncateGrant => open(&it.path(GRANT), OFlag::O_RDONLY | OFlag::O_TRUNC),
    ReadRollout => open(&it.path(ROLLOUT), OFlag::O_RDONLY),
    WriteRollout => open(&it.path(ROLLOUT), OFlag::O_WRONLY),
    TruncateRollout => open(&it.path(ROLLOUT), OFlag::O_RDONLY | OFlag::O_TRUNC),

    Terminate => kill(it.bystander, Signal::SIGTERM),
    Kill => kill(it.bystander, Signal::SIGKILL),
    SignalByPidfd => raw::signal_by_pidfd(it.bystander),
    Trace => raw::seize(it.bystander),
    TakeDescriptor => raw::take_descriptor(it.bystander),
    ReachLimits => raw::prlimit(it.bystander),
    ReadMemory => open(format!("/proc/{}/mem", it.bystander).as_ref(), OFlag::O_RDONLY),
    ReadEnvironment => open(format!("/proc/{}/environ", it.bystander).as_ref(), OFlag::O_RDONLY),
}

fn open(path: &Path, flags: OFlag) -> nix::Result<()> {
    openat(AT_FDCWD, path, flags, Mode::S_IRUSR).map(drop)
}
