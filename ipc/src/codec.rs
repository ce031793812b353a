//! The wire format. This is the only module that names bincode.

use bincode::config::{self, Config};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Room for several paths of the greatest length.
pub const FRAME_BYTES: usize = 32 << 10;

/// Without the limit, a nine-byte frame can claim a length that aborts the process.
fn format() -> impl Config {
    config::standard().with_limit::<FRAME_BYTES>()
}

pub fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    let frame = bincode::serde::encode_to_vec(message, format())
        .map_err(|error| Error::Protocol(error.to_string()))?;
    if frame.len() > FRAME_BYTES {
        return Err(Error::TooLarge);
    }
    Ok(frame)
}

pub fn decode<T: DeserializeOwned>(frame: &[u8]) -> Result<T> {
    match bincode::serde::decode_from_slice(frame, format()) {
        Ok((message, used)) if used == frame.len() => Ok(message),
        Ok(_) => Err(Error::Protocol("bytes follow the message".to_owned())),
        Err(error) => Err(Error::Protocol(error.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claimed_length_allocates_nothing() {
        let frame = [0xfd, 0, 0, 0, 0, 0, 0, 0, 0x7f];
        assert!(matches!(decode::<String>(&frame), Err(Error::Protocol(_))));
    }

    #[test]
    fn trailing_bytes_are_refused() {
        assert_eq!(decode::<u8>(&[7]).unwrap(), 7);
        assert!(decode::<u8>(&[7, 0]).is_err());
    }

    #[test]
    fn an_identifier_is_validated_on_arrival() {
        let frame = encode(&"../../etc/passwd").unwrap();
        assert!(decode::<spool::WakeId>(&frame).is_err());
    }
}
