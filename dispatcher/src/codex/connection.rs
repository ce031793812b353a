//! The WebSocket on Codex's control socket.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;
use std::{fs, io};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{HandshakeError, Message, WebSocket};

use super::protocol::{self, Incoming};
use crate::Result;

/// Connects and reads nothing, so that the caller can confine itself first.
pub fn connect(socket: &Path) -> io::Result<UnixStream> {
    // The link's own path can be too long for a socket address.
    let stream = UnixStream::connect(fs::canonicalize(socket)?)?;
    if getsockopt(&stream, sockopt::PeerCredentials)?.uid() != geteuid().as_raw() {
        return Err(io::Error::other("another user is listening there"));
    }
    fcntl(&stream, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(stream)
}

pub fn peer_pid(stream: &UnixStream) -> Option<i32> {
    Some(getsockopt(stream, sockopt::PeerCredentials).ok()?.pid())
}

pub struct Connection {
    socket: WebSocket<UnixStream>,
    is_backed_up: bool,
}

impl Connection {
    /// A worker needs no deadline: the broker replaces one that does not answer.
    pub fn open(stream: UnixStream, until: Option<Instant>) -> Result<Self> {
        let config = WebSocketConfig::default().read_buffer_size(8 << 10);
        let mut attempt =
            tungstenite::client::client_with_config("ws://localhost/", stream, Some(config));
        let socket = loop {
            match attempt {
                Ok((socket, _)) => break socket,
                Err(HandshakeError::Failure(error)) => return Err(error.into()),
                Err(HandshakeError::Interrupted(midway)) => {
                    wait(
                        PollFd::new(midway.get_ref().get_ref().as_fd(), PollFlags::POLLIN),
                        until,
                    )?;
                    attempt = midway.handshake();
                }
            }
        };
        let mut connection = Self { socket, is_backed_up: false };
        connection.send([protocol::initialize()])?;
        loop {
            match connection.try_receive()? {
                Some(Incoming::Reply(_, result)) => break drop(result?),
                Some(_) => {}
                None => wait(connection.poll_fd(), until)?,
            }
        }
        connection.send([protocol::INITIALIZED.to_owned()])?;
        Ok(connection)
    }

    /// What does not fit the socket is kept, and goes out with a later call.
    pub(super) fn send(&mut self, messages: impl IntoIterator<Item = String>) -> Result<()> {
        for message in messages {
            unless_blocked(self.socket.write(Message::text(message)))?;
        }
        self.is_backed_up = unless_blocked(self.socket.flush())?.is_none();
        Ok(())
    }

    pub(super) fn try_receive(&mut self) -> Result<Option<Incoming>> {
        Ok(unless_blocked(self.socket.read())?.map(|message| match message {
            Message::Text(text) => Incoming::parse(&text),
            _ => Incoming::Other,
        }))
    }

    pub(super) fn poll_fd(&self) -> PollFd<'_> {
        let mut events = PollFlags::POLLIN;
        events.set(PollFlags::POLLOUT, self.is_backed_up);
        PollFd::new(self.socket.get_ref().as_fd(), events)
    }
}

fn wait(fd: PollFd, until: Option<Instant>) -> Result<()> {
    let left = until.map(|at| at.saturating_duration_since(Instant::now()).into());
    match ppoll(&mut [fd], left, None)? {
        0 => Err("Codex does not answer".into()),
        _ => Ok(()),
    }
}

fn unless_blocked<T>(result: tungstenite::Result<T>) -> Result<Option<T>> {
    Ok(crate::unless_blocked(result)
        .map_err(|error| format!("the connection to Codex ended: {error}"))?)
}
