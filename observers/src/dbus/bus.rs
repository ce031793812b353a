//! A connection to a message bus, on a socket that is connected already. zbus builds and parses the
//! messages; its own connection would bring a runtime, and the system calls of one.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, ppoll};
use zbus::Message;
use zbus::message::{PrimaryHeader, Type};

/// The bus asks the kernel who we are.
const GREETING: &[u8] = b"\0AUTH EXTERNAL\r\nDATA\r\nBEGIN\r\n";
/// It answers `DATA`, and then `OK`.
const GREETING_LINES: usize = 2;
const HEADER_BYTES: usize = 16;
/// A unit's properties have a few thousand.
const MESSAGE_BYTES: usize = 1 << 20;

pub struct Bus {
    stream: UnixStream,
    unread: Vec<u8>,
    lines_to_come: usize,
    /// In the order of their arrival.
    pub signals: VecDeque<Message>,
}

impl Bus {
    pub fn new(mut stream: UnixStream) -> io::Result<Self> {
        stream.write_all(GREETING)?;
        Ok(Self {
            stream,
            unread: Vec::new(),
            lines_to_come: GREETING_LINES,
            signals: VecDeque::new(),
        })
    }

    /// `None` if no reply has come in time. The signals that came before it are in `signals`, and
    /// no later ones.
    pub fn call(&mut self, call: &Message, until: Instant) -> io::Result<Option<Message>> {
        self.stream.write_all(call.data().bytes())?;
        let serial = Some(call.primary_header().serial_num());
        loop {
            match self.next(until)? {
                Some(message) if message.header().reply_serial() != serial => self.keep(message),
                reply => return Ok(reply),
            }
        }
    }

    /// Takes in all that has arrived.
    pub fn receive(&mut self) -> io::Result<()> {
        while let Some(message) = self.next(Instant::now())? {
            self.keep(message);
        }
        Ok(())
    }

    fn keep(&mut self, message: Message) {
        if message.message_type() == Type::Signal {
            self.signals.push_back(message);
        }
    }

    fn next(&mut self, until: Instant) -> io::Result<Option<Message>> {
        loop {
            if let Some(message) = self.take_message()? {
                return Ok(Some(message));
            }
            let wait = until.saturating_duration_since(Instant::now());
            if ppoll(
                &mut [PollFd::new(self.stream.as_fd(), PollFlags::POLLIN)],
                Some(wait.into()),
                None,
            )? == 0
            {
                return Ok(None);
            }
            let mut chunk = [0; 8192];
            match self.stream.read(&mut chunk)? {
                0 => return Err(io::Error::other("the session bus has closed the connection")),
                length => self.unread.extend(&chunk[..length]),
            }
        }
    }

    fn take_message(&mut self) -> io::Result<Option<Message>> {
        while self.lines_to_come > 0 {
            let Some(end) = memchr::memchr(b'\n', &self.unread) else { return Ok(None) };
            if !self.unread.starts_with(b"DATA") && !self.unread.starts_with(b"OK ") {
                return Err(io::Error::other("the session bus does not admit this user"));
            }
            self.unread.drain(..=end);
            self.lines_to_come -= 1;
        }
        let Some(header) = self.unread.get(..HEADER_BYTES) else { return Ok(None) };
        match PrimaryHeader::parse_with_len(header).map_err(io::Error::other)?.1 {
            length if length > MESSAGE_BYTES => {
                Err(io::Error::other("a message on the bus is too long"))
            }
            length if length > self.unread.len() => Ok(None),
            length => Message::from_parts(self.unread.drain(..length).collect(), &mut Vec::new())
                .map(Some)
                .map_err(io::Error::other),
        }
    }
}

impl AsFd for Bus {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
