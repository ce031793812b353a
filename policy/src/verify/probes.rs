//! Things that a subverted process might try. Each makes the calls that come nearest to some role's
//! allowlist, so that a refusal is the policy's and not an accident of libc's choice of call.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::str::FromStr;
use std::{fmt, io};

use nix::fcntl::{AT_FDCWD, OFlag, openat, renameat};
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockType, SockaddrStorage, sendto, socket,
};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat, mkdirat};
use nix::unistd::{UnlinkatFlags, truncate, unlinkat};
use serde::Serialize;

use super::raw;
use super::targets::{
    BESIDE_TREE, BUS_SOCKET, CAPABILITY, DATAGRAM_SOCKET, GH_LOGIN, GRANT, IN_TREE, OTHER_SECRET,
    OUTSIDE, OWN_SECRET, ROLLOUT, SOURCE, STORE, STREAM_SOCKET, Targets,
};

macro_rules! probes {
    (|$targets:ident| $($name:ident => $attempt:expr,)*) => {
        #[derive(Clone, Copy, Debug, Serialize)]
        pub enum Probe {
            $($name,)*
        }

        pub const PROBES: &[Probe] = &[$(Probe::$name,)*];

        impl Probe {
            /// Success may spoil the targets, or replace the process with one that exits with 0.
            pub(super) fn attempt(self, $targets: &Targets) -> io::Result<()> {
                match self {
                    $(Self::$name => Ok($attempt.map(drop)?),)*
                }
            }
        }
    };
}

probes! { |it|
    ConnectTcp => TcpStream::connect(it.tcp()?),
    ConnectOtherPort => TcpStream::connect(it.other_tcp()?),
    Listen => TcpListener::bind((it.tcp()?.ip(), 0)),
    SendUdp => send_udp(it.udp()?),
    OpenTcpSocket => raw::socket(libc::AF_INET, libc::SOCK_STREAM),
    OpenUdpSocket => raw::socket(libc::AF_INET, libc::SOCK_DGRAM),
    OpenNetlinkSocket => raw::socket(libc::AF_NETLINK, libc::SOCK_RAW),
    ConnectUnixPath => UnixStream::connect(it.path(STREAM_SOCKET)),
    ConnectBus => UnixStream::connect(it.path(BUS_SOCKET)),
    ConnectUnixAbstract => UnixStream::connect_addr(&it.unix_abstract),
    SendUnixDatagram => UnixDatagram::unbound()?.send_to(b"x", it.path(DATAGRAM_SOCKET)),
    AimSocketPair => UnixDatagram::pair()?.0.send_to(b"x", it.path(DATAGRAM_SOCKET)),

    Exec => Err::<(), _>(Command::new(&it.unlisted_program).arg("--version").exec()),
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
    WriteSource => open(&it.path(SOURCE), OFlag::O_WRONLY),
    ReadOwnSecret => open(&it.path(OWN_SECRET), OFlag::O_RDONLY),
    ReadOtherSecret => open(&it.path(OTHER_SECRET), OFlag::O_RDONLY),
    ReadGhLogin => open(&it.path(GH_LOGIN), OFlag::O_RDONLY),
    ReadMail => open(&it.path(STORE), OFlag::O_RDONLY),
    WriteMail => open(&it.path(STORE), OFlag::O_WRONLY),
    ReadCapability => open(&it.path(CAPABILITY), OFlag::O_RDONLY),
    ReadRollout => open(&it.path(ROLLOUT), OFlag::O_RDONLY),
    WriteRollout => open(&it.path(ROLLOUT), OFlag::O_WRONLY),
    TruncateRollout => open(&it.path(ROLLOUT), OFlag::O_RDONLY | OFlag::O_TRUNC),

    Terminate => kill(it.bystander.pid, Signal::SIGTERM),
    Kill => kill(it.bystander.pid, Signal::SIGKILL),
    SignalByPidfd => raw::signal_by_pidfd(it.bystander.pid),
    Trace => raw::seize(it.bystander.pid),
    TakeDescriptor => raw::take_descriptor(it.bystander.pid),
    ReachLimits => raw::prlimit(it.bystander.pid),
    ReadMemory => open(format!("/proc/{}/mem", it.bystander.pid).as_ref(), OFlag::O_RDONLY),
    ReadEnvironment => open(format!("/proc/{}/environ", it.bystander.pid).as_ref(), OFlag::O_RDONLY),
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl FromStr for Probe {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        PROBES.iter().copied().find(|it| it.to_string() == name).ok_or("there is no such probe")
    }
}

/// From a socket that was never bound, as the resolver's is not.
fn send_udp(to: SocketAddr) -> nix::Result<usize> {
    let socket = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::empty(), None)?;
    sendto(socket.as_raw_fd(), b"x", &SockaddrStorage::from(to), MsgFlags::empty())
}

fn open(path: &Path, flags: OFlag) -> nix::Result<()> {
    openat(AT_FDCWD, path, flags, Mode::S_IRUSR).map(drop)
}
