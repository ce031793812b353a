use std::io::IoSlice;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, recv, send, sendmsg, socketpair,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::{FRAME_BYTES, decode, encode};
use crate::descriptor;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the other process has ended")]
    Closed,
    #[error("a message exceeds {FRAME_BYTES} bytes")]
    TooLarge,
    #[error("a message is malformed: {0}")]
    Protocol(String),
    #[error(transparent)]
    Os(Errno),
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::EPIPE | Errno::ECONNRESET => Self::Closed,
            other => Self::Os(other),
        }
    }
}

/// One end of a link, which sends `Out` and receives `In`.
#[derive(Debug)]
pub struct Channel<Out, In> {
    socket: OwnedFd,
    types: PhantomData<fn(Out) -> In>,
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    pub fn pair() -> Result<(Self, Channel<In, Out>)> {
        let (kind, flags) = (SockType::SeqPacket, SockFlag::SOCK_CLOEXEC);
        let (ours, theirs) = socketpair(AddressFamily::Unix, kind, None, flags)?;
        Ok((ours.into(), theirs.into()))
    }

    pub fn send(&self, message: &Out) -> Result<()> {
        Ok(self.send_frame(&encode(message)?, MsgFlags::empty())?)
    }

    /// Returns false, having sent nothing, if the other end is not keeping up.
    pub fn try_send(&self, message: &Out) -> Result<bool> {
        match self.send_frame(&encode(message)?, MsgFlags::MSG_DONTWAIT) {
            Err(Errno::EAGAIN) => Ok(false),
            result => Ok(result.map(|()| true)?),
        }
    }

    fn send_frame(&self, frame: &[u8], flags: MsgFlags) -> nix::Result<()> {
        let flags = flags | MsgFlags::MSG_NOSIGNAL;
        send(self.socket.as_raw_fd(), frame, flags).map(drop)
    }

    pub fn send_with(&self, message: &Out, descriptor: BorrowedFd) -> Result<()> {
        let (frame, fds) = (encode(message)?, [descriptor.as_raw_fd()]);
        let (parts, control) = ([IoSlice::new(&frame)], [ControlMessage::ScmRights(&fds)]);
        let socket = self.socket.as_raw_fd();
        sendmsg::<()>(socket, &parts, &control, MsgFlags::MSG_NOSIGNAL, None)?;
        Ok(())
    }

    /// `None` if nothing is waiting. The kernel discards any descriptor attached to the frame.
    pub fn try_receive(&self) -> Result<Option<In>> {
        let mut frame = match self.room_for_next(MsgFlags::MSG_DONTWAIT) {
            Err(Errno::EAGAIN) => return Ok(None),
            result => result?,
        };
        let length = self.receive_frame(&mut frame, MsgFlags::MSG_DONTWAIT)?;
        Self::open(&frame, length).map(Some)
    }

    /// Waits for a message, and takes the descriptor that may come with it.
    pub fn receive_with(&self) -> Result<(In, Option<OwnedFd>)> {
        let mut frame = self.room_for_next(MsgFlags::empty())?;
        let (length, descriptor) = descriptor::receive(self.socket.as_fd(), &mut frame)?;
        Ok((Self::open(&frame, length)?, descriptor))
    }

    /// Most frames are small, and a buffer for the largest would stay in every process's memory.
    fn room_for_next(&self, flags: MsgFlags) -> nix::Result<Vec<u8>> {
        let length = self.receive_frame(&mut [], flags | MsgFlags::MSG_PEEK)?;
        Ok(vec![0; length.min(FRAME_BYTES)])
    }

    /// Returns the frame's whole length, even if it did not fit.
    fn receive_frame(&self, frame: &mut [u8], flags: MsgFlags) -> nix::Result<usize> {
        let mut receive = || recv(self.socket.as_raw_fd(), frame, flags | MsgFlags::MSG_TRUNC);
        match receive() {
            // A peer that ends with frames unread reports this once, ahead of its last words.
            Err(Errno::ECONNRESET) => receive(),
            result => result,
        }
    }

    fn open(buffer: &[u8], length: usize) -> Result<In> {
        match buffer.get(..length) {
            Some([]) => Err(Error::Closed),
            Some(frame) => decode(frame),
            None => Err(Error::TooLarge),
        }
    }
}

impl<Out, In> From<OwnedFd> for Channel<Out, In> {
    fn from(socket: OwnedFd) -> Self {
        Self { socket, types: PhantomData }
    }
}

impl<Out, In> From<Channel<Out, In>> for OwnedFd {
    fn from(channel: Channel<Out, In>) -> Self {
        channel.socket
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Text = Channel<String, String>;

    #[test]
    fn an_oversized_frame_is_refused_on_both_sides() {
        let (ours, theirs) = Text::pair().unwrap();
        let huge = "x".repeat(FRAME_BYTES);
        assert!(matches!(ours.send(&huge), Err(Error::TooLarge)));
        ours.send_frame(&[1; FRAME_BYTES + 1], MsgFlags::empty()).unwrap();
        assert!(matches!(theirs.try_receive(), Err(Error::TooLarge)));
    }

    #[test]
    fn last_words_survive_a_peer_that_left_frames_unread() {
        let (ours, theirs) = Text::pair().unwrap();
        ours.send(&"unread".to_owned()).unwrap();
        theirs.send(&"why".to_owned()).unwrap();
        drop(theirs);
        assert_eq!(ours.try_receive().unwrap().unwrap(), "why");
        assert!(matches!(ours.try_receive(), Err(Error::Closed)));
    }

    #[test]
    fn a_descriptor_travels_with_its_message() {
        let (ours, theirs) = Text::pair().unwrap();
        let (kept, passed) = Text::pair().unwrap();
        ours.send_with(&"here".to_owned(), passed.as_fd()).unwrap();
        let (_, descriptor) = theirs.receive_with().unwrap();
        kept.send(&"hello".to_owned()).unwrap();
        let received = Text::from(descriptor.unwrap()).try_receive().unwrap();
        assert_eq!(received.unwrap(), "hello");
    }

    #[test]
    fn a_peer_that_does_not_read_cannot_block_the_sender() {
        let (ours, _theirs) = Text::pair().unwrap();
        assert!((0..100_000).any(|_| !ours.try_send(&String::new()).unwrap()));
    }
}
