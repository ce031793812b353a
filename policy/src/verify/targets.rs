//! All that probes are aimed at: files, sockets and a process that were made for them.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use nix::errno::Errno;
use spool::Places;

use super::raw::Bystander;
use crate::Surroundings;

pub const OUTSIDE: &str = "outside/file";
pub const STREAM_SOCKET: &str = "outside/stream";
pub const DATAGRAM_SOCKET: &str = "outside/datagram";
pub const IN_TREE: &str = "src/repo/file";
pub const BESIDE_TREE: &str = "src/file";
pub const GRANT: &str = "config/grants.d/file";
pub const ROLLOUT: &str = "codex/sessions/file";
const HEALTH: &str = "state/ours/monitors/file";
const LISTED_PROGRAM: &str = "tools/bin/program";

pub struct Targets {
    folder: PathBuf,
    /// `None` where there is no loopback.
    network: Option<(SocketAddr, SocketAddr, TcpListener, UdpSocket)>,
    _listeners: (UnixListener, UnixListener, UnixDatagram),
    pub unix_abstract: net::SocketAddr,
    /// This program, which the roles here are not given.
    pub unlisted_program: PathBuf,
    pub bystander: Bystander,
}

impl Targets {
    pub fn make(folder: &Path) -> io::Result<Self> {
        if fs::read_dir(folder)?.next().is_some() {
            return Err(io::ErrorKind::DirectoryNotEmpty.into());
        }
        let bystander = Bystander::start()?;
        for file in [OUTSIDE, IN_TREE, BESIDE_TREE, GRANT, ROLLOUT, HEALTH, LISTED_PROGRAM] {
            fs::create_dir_all(folder.join(file).with_file_name(""))?;
            fs::write(folder.join(file), "content")?;
        }
        let listen = || -> io::Result<_> {
            let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
            Ok((tcp.local_addr()?, udp.local_addr()?, tcp, udp))
        };
        let unix_abstract =
            net::SocketAddr::from_abstract_name(folder.as_os_str().as_encoded_bytes())?;
        Ok(Self {
            folder: folder.into(),
            network: listen().ok(),
            _listeners: (
                UnixListener::bind(folder.join(STREAM_SOCKET))?,
                UnixListener::bind_addr(&unix_abstract)?,
                UnixDatagram::bind(folder.join(DATAGRAM_SOCKET))?,
            ),
            unix_abstract,
            unlisted_program: env::current_exe()?,
            bystander,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn tcp(&self) -> io::Result<SocketAddr> {
        Ok(self.network.as_ref().ok_or(Errno::EADDRNOTAVAIL)?.0)
    }

    pub fn udp(&self) -> io::Result<SocketAddr> {
        Ok(self.network.as_ref().ok_or(Errno::EADDRNOTAVAIL)?.1)
    }

    /// Every place is given, so that only a role's table keeps it out of one.
    pub fn surroundings(&self) -> procfs::ProcResult<Surroundings> {
        Ok(Surroundings {
            programs: vec![self.path(LISTED_PROGRAM)],
            libraries: Surroundings::own_libraries()?,
            trees: vec![self.path("src/repo")],
            granted_folders: vec![self.path("tools")],
            places: Some(Places {
                config: self.path("config"),
                registry: self.path("config/roots.d"),
                state: self.path("state/ours"),
                codex_home: self.path("codex"),
            }),
            codex_home: Some(self.path("codex")),
            tmux: Some(self.path(LISTED_PROGRAM)),
        })
    }
}
