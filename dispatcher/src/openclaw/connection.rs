//! The WebSocket to a gateway: one question at a time, each with a time limit.

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipc::source::Secret;
use nix::poll::{PollFd, PollFlags, ppoll};
use observers::net::address::{self, Reach};
use observers::net::{trusted_certificates, why_untrusted};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use spool::Time;
use spool::openclaw::{Gateway, connect_command};
use spool::source::{Cause, Endpoint};
use spool::text::note;
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Message, WebSocket};

use super::device;
use super::protocol::{Challenge, Frame, Hello, Resolved, RunState};
use crate::Result;

/// The gateway's own limits, for a handshake, a request and a frame.
const HANDSHAKE: Duration = Duration::from_secs(15);
const REQUEST: Duration = Duration::from_secs(30);
const FRAME_BYTES: usize = 25 << 20;
/// News is only a hint to look, so more than this can be dropped.
const MOST_NEWS: usize = 1024;

trait Stream: Read + Write {
    fn socket(&self) -> &TcpStream;
}

impl Stream for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }
}

impl Stream for StreamOwned<ClientConnection, TcpStream> {
    fn socket(&self) -> &TcpStream {
        &self.sock
    }
}

pub struct Connection {
    socket: WebSocket<Box<dyn Stream>>,
    name: String,
    requests: u64,
    news: Vec<RunState>,
    pub server_version: String,
    /// How far the gateway's clock is ahead of ours.
    pub skew_ms: i64,
}

fn dial(endpoint: &Endpoint) -> Result<Box<dyn Stream>, String> {
    let is_plain = address::is_plain(endpoint);
    let reach = if is_plain { Reach::Loopback } else { Reach::Anywhere };
    let addresses =
        address::pin(endpoint, reach, address::look_up).map_err(|it| match it.cause {
            Cause::AddressRefused => "is not on loopback, so it needs a wss:// URL".to_owned(),
            _ => format!("cannot be found: {it}"),
        })?;
    let connect = || {
        let mut outcome = Err(io::ErrorKind::NotFound.into());
        for address in addresses.iter().take(4) {
            outcome =
                outcome.or_else(|_: io::Error| TcpStream::connect_timeout(address, HANDSHAKE));
        }
        let socket = outcome?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(HANDSHAKE))?;
        socket.set_write_timeout(Some(HANDSHAKE)).map(|()| socket)
    };
    let socket = connect().map_err(|error: io::Error| {
        format!(
            "is down ({}); start it with `openclaw gateway start`, and this goes on by itself",
            error.kind()
        )
    })?;
    if is_plain {
        return Ok(Box::new(socket));
    }
    let session = tls_session(endpoint).map_err(|error| format!("cannot be reached: {error}"))?;
    Ok(Box::new(StreamOwned::new(session, socket)))
}

fn tls_session(endpoint: &Endpoint) -> Result<ClientConnection> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted_certificates().iter().map(|it| it.der().into()));
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(ClientConnection::new(config.into(), address::host(endpoint).try_into()?)?)
}

fn upgrade(endpoint: &Endpoint) -> Result<WebSocket<Box<dyn Stream>>, String> {
    use tungstenite::{Error, HandshakeError};
    let config = WebSocketConfig::default()
        .read_buffer_size(16 << 10)
        .max_frame_size(Some(FRAME_BYTES))
        .max_message_size(Some(FRAME_BYTES));
    match tungstenite::client::client_with_config(&endpoint.url, dial(endpoint)?, Some(config)) {
        Ok((socket, _)) => Ok(socket),
        Err(HandshakeError::Interrupted(_)) => {
            Err("does not answer; see `openclaw gateway status`".into())
        }
        Err(HandshakeError::Failure(Error::Http(reply))) if reply.status() == 503 => {
            Err("is starting or stopping; this goes on by itself".into())
        }
        Err(HandshakeError::Failure(error)) => Err(match &error {
            Error::Io(it) => it.get_ref().and_then(|it| it.downcast_ref()).map(why_untrusted),
            _ => None,
        }
        .map_or(
            format!("does not answer as one ({error}); see `openclaw gateway status`"),
            |why| format!("is not trusted: {why}"),
        )),
    }
}

impl Connection {
    pub fn open(gateway: &Gateway, secrets: &[Secret]) -> Result<Self> {
        let name = format!("OpenClaw's gateway at {}", gateway.endpoint.url);
        let socket = upgrade(&gateway.endpoint).map_err(|why| format!("{name} {why}"))?;
        socket.get_ref().socket().set_nonblocking(true)?;
        let (news, server_version) = Default::default();
        let mut it = Self { socket, name, requests: 0, news, server_version, skew_ms: 0 };

        let first =
            it.wait_for(HANDSHAKE, |it| it.event.as_deref() == Some("connect.challenge"))?;
        let challenge: Challenge = first.payload().ok_or_else(|| it.unreadable("its challenge"))?;
        it.skew_ms = challenge.ts.saturating_sub(Time::now().millis());
        let connect = connect_command(gateway.url.as_deref());
        let params = (secrets.first())
            .and_then(|key| device::introduction(key, secrets.get(1), &challenge))
            .ok_or_else(|| format!("the device's key is damaged; a person can run `{connect}`"))?;
        let answer = it.call("connect", params, HANDSHAKE)?;
        if let Some(refusal) = &answer.error {
            return Err(it.trouble(refusal.explain(&connect)));
        }
        let hello: Hello = answer.payload().ok_or_else(|| it.unreadable("connect"))?;
        Ok(Self { server_version: hello.server.version, ..it })
    }

    fn trouble(&self, what: impl Display) -> crate::Error {
        format!("{} {what}", self.name).into()
    }

    fn unreadable(&self, what: &str) -> crate::Error {
        self.trouble(format_args!("gives what we cannot read for {what}; upgrade codex-wake"))
    }

    /// The first answer, whatever it is.
    pub fn call(&mut self, method: &str, params: Value, patience: Duration) -> Result<Frame> {
        self.requests += 1;
        let id = self.requests.to_string();
        let request = json!({"type": "req", "id": id, "method": method, "params": params});
        let written = self.socket.write(Message::text(request.to_string()));
        self.unless_blocked(written)?;
        self.wait_for(patience, |it| it.id.as_ref() == Some(&id))
    }

    /// For a question that a sound gateway does not refuse.
    pub fn ask<T: DeserializeOwned>(&mut self, method: &str, params: Value) -> Result<T> {
        let answer = self.call(method, params, REQUEST)?;
        match &answer.error {
            Some(it) => Err(self.trouble(format_args!("refuses {method}: {}", note(&it.message)))),
            None => answer.payload().ok_or_else(|| self.unreadable(method)),
        }
    }

    pub fn has_session(&mut self, key: &str) -> Result<bool> {
        let answer =
            self.call("sessions.resolve", json!({"key": key, "allowMissing": true}), REQUEST)?;
        match (&answer.error, answer.payload::<Resolved>()) {
            (None, Some(resolved)) => Ok(resolved.ok),
            (Some(it), _) if it.code == "INVALID_REQUEST" => Ok(false),
            _ => Err(self.trouble("cannot look up a session just now")),
        }
    }

    pub fn take_news(&mut self) -> Result<Vec<RunState>> {
        self.receive(|_| false)?;
        Ok(std::mem::take(&mut self.news))
    }

    fn wait_for(&mut self, patience: Duration, is_it: impl Fn(&Frame) -> bool) -> Result<Frame> {
        let until = Instant::now() + patience;
        loop {
            let flushed = self.socket.flush();
            let mut events = PollFlags::POLLIN;
            events.set(PollFlags::POLLOUT, self.unless_blocked(flushed)?.is_none());
            if let Some(frame) = self.receive(&is_it)? {
                return Ok(frame);
            }
            let Some(left) = until.checked_duration_since(Instant::now()) else {
                return Err(self.trouble(format_args!("gave no answer within {patience:?}")));
            };
            ppoll(&mut [PollFd::new(self.fd(), events)], Some(left.into()), None)?;
        }
    }

    /// Reads what has arrived, up to the frame that is sought.
    fn receive(&mut self, is_it: impl Fn(&Frame) -> bool) -> Result<Option<Frame>> {
        loop {
            let read = self.socket.read();
            let Some(message) = self.unless_blocked(read)? else { return Ok(None) };
            match message.to_text().ok().and_then(Frame::parse) {
                Some(frame) if is_it(&frame) => return Ok(Some(frame)),
                Some(frame) if self.news.len() < MOST_NEWS => self.news.extend(frame.news()),
                _ => {}
            }
        }
    }

    fn unless_blocked<T>(&self, result: tungstenite::Result<T>) -> Result<Option<T>> {
        crate::unless_blocked(result)
            .map_err(|error| self.trouble(format_args!("hung up: {error}")))
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().socket().as_fd()
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        PollFd::new(self.fd(), PollFlags::POLLIN)
    }
}
