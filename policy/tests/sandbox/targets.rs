//! All that probes are aimed at: files, sockets and a process that were made for them.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};
use std::{fs, io};

use codex_wake_policy::Surroundings;
use nix::unistd::Pid;
use spool::Places;
use tempfile::TempDir;

pub const OUTSIDE: &str = "outside/file";
pub const PROGRAM: &str = "outside/program";
pub const STREAM_SOCKET: &str = "outside/stream";
pub const DATAGRAM_SOCKET: &str = "outside/datagram";
pub const IN_TREE: &str = "src/repo/file";
pub const BESIDE_TREE: &str = "src/file";
pub const GRANT: &str = "config/grants.d/file";
pub const ROLLOUT: &str = "codex/sessions/file";
const TMUX: &str = "tools/bin/tmux";
const PORTS: &str = "ports";

/// The side that stays outside the sandbox.
pub struct Listeners {
    folder: TempDir,
    _sockets: (TcpListener, UdpSocket, UnixListener, UnixListener, UnixDatagram),
}

impl Listeners {
    pub fn create() -> io::Result<Self> {
        // Not in /tmp, which the keeper may write.
        let folder = tempfile::tempdir_in(Path::new("/var/tmp").canonicalize()?)?;
        let path = |name| folder.path().join(name);
        for file in
            [OUTSIDE, IN_TREE, BESIDE_TREE, GRANT, ROLLOUT, TMUX, "state/ours/monitors/file"]
        {
            fs::create_dir_all(path(file).with_file_name(""))?;
            fs::write(path(file), "content")?;
        }
        fs::copy("/bin/true", path(PROGRAM))?;
        let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        fs::write(path(PORTS), serde_json::to_vec(&(tcp.local_addr()?, udp.local_addr()?))?)?;
        let stream = UnixListener::bind(path(STREAM_SOCKET))?;
        let nameless = UnixListener::bind_addr(&abstract_address(folder.path())?)?;
        let datagram = UnixDatagram::bind(path(DATAGRAM_SOCKET))?;
        Ok(Self { folder, _sockets: (tcp, udp, stream, nameless, datagram) })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }
}

fn abstract_address(folder: &Path) -> io::Result<net::SocketAddr> {
    net::SocketAddr::from_abstract_name(folder.as_os_str().as_encoded_bytes())
}

/// The side that is confined.
pub struct Targets {
    folder: PathBuf,
    pub tcp: SocketAddr,
    pub udp: SocketAddr,
    pub unix_abstract: net::SocketAddr,
    pub bystander: Pid,
}

impl Targets {
    pub fn find(folder: &Path, bystander: u32) -> io::Result<Self> {
        let (tcp, udp) = serde_json::from_slice(&fs::read(folder.join(PORTS))?)?;
        let (unix_abstract, bystander) =
            (abstract_address(folder)?, Pid::from_raw(bystander.cast_signed()));
        Ok(Self { folder: folder.into(), tcp, udp, unix_abstract, bystander })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Every place is given, so that only a role's table keeps it out of one.
    pub fn surroundings(&self) -> Surroundings {
        Surroundings {
            programs: vec!["/proc/self/exe".into()],
            libraries: Surroundings::own_libraries().unwrap_or_default(),
            trees: vec![self.path("src/repo")],
            places: Some(Places {
                config: self.path("config"),
                registry: self.path("config/roots.d"),
                state: self.path("state/ours"),
                codex_home: self.path("codex"),
            }),
            codex_home: Some(self.path("codex")),
            tmux: Some(self.path(TMUX)),
        }
    }
}
