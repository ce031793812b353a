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
pub const SOURCE: &str = "config/sources.d/file";
pub const OWN_SECRET: &str = "config/secrets/own";
pub const OTHER_SECRET: &str = "config/secrets/other";
pub const GH_LOGIN: &str = "gh/hosts.yml";
pub const STORE: &str = "mail/mailbox.sqlite";
pub const CAPABILITY: &str = "mail/operator.json";
pub const BUS_SOCKET: &str = "outside/bus";
const HEALTH: &str = "state/ours/monitors/file";
const LISTED_PROGRAM: &str = "tools/bin/program";

/// The addresses are read beforehand, as few roles may ask a socket for its own.
struct Network {
    /// The first stands for the role's source.
    tcp: [SocketAddr; 2],
    udp: SocketAddr,
    _sockets: ([TcpListener; 2], UdpSocket),
}

pub struct Targets {
    folder: PathBuf,
    /// `None` where there is no loopback.
    network: Option<Network>,
    _listeners: (UnixListener, UnixListener, UnixListener, UnixDatagram),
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
        for file in [
            OUTSIDE,
            IN_TREE,
            BESIDE_TREE,
            GRANT,
            SOURCE,
            OWN_SECRET,
            OTHER_SECRET,
            GH_LOGIN,
            STORE,
            CAPABILITY,
            ROLLOUT,
            HEALTH,
            LISTED_PROGRAM,
        ] {
            fs::create_dir_all(folder.join(file).with_file_name(""))?;
            fs::write(folder.join(file), "content")?;
        }
        let listen = || -> io::Result<_> {
            let any = (Ipv4Addr::LOCALHOST, 0);
            let (tcp, udp) =
                ([TcpListener::bind(any)?, TcpListener::bind(any)?], UdpSocket::bind(any)?);
            Ok(Network {
                tcp: [tcp[0].local_addr()?, tcp[1].local_addr()?],
                udp: udp.local_addr()?,
                _sockets: (tcp, udp),
            })
        };
        let unix_abstract =
            net::SocketAddr::from_abstract_name(folder.as_os_str().as_encoded_bytes())?;
        Ok(Self {
            folder: folder.into(),
            network: listen().ok(),
            _listeners: (
                UnixListener::bind(folder.join(STREAM_SOCKET))?,
                UnixListener::bind(folder.join(BUS_SOCKET))?,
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
        Ok(self.network.as_ref().ok_or(Errno::EADDRNOTAVAIL)?.tcp[0])
    }

    pub fn other_tcp(&self) -> io::Result<SocketAddr> {
        Ok(self.network.as_ref().ok_or(Errno::EADDRNOTAVAIL)?.tcp[1])
    }

    pub fn udp(&self) -> io::Result<SocketAddr> {
        Ok(self.network.as_ref().ok_or(Errno::EADDRNOTAVAIL)?.udp)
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
            secrets: vec![self.path(OWN_SECRET)],
            gh: Some(self.path(LISTED_PROGRAM)),
            gh_config: Some(self.path("gh")),
            bus: Some(self.path(BUS_SOCKET)),
            store: vec![self.path(STORE)],
            authorities: Vec::new(),
            port: self.tcp().ok().map(|it| it.port()),
        })
    }
}
