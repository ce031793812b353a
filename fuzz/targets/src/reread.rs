//! Properties that several targets check.

use ipc::codec::{decode, encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use spool::json;

pub const TIMER: &str = include_str!("../../seeds/record/pending/wake_20261005_091403_3fa1.json");

/// Whatever we can read, we can write as plain ASCII, and read back to the same text.
pub fn reread_json<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let value: T = json::parse(bytes).ok()?;
    let written = json::pretty(&value);
    assert!(written.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));
    assert_eq!(json::pretty(&json::parse::<T>(written.as_bytes()).unwrap()), written);
    Some(value)
}

/// A frame that decodes means the same after another trip.
pub fn reread_frame<T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(frame: &[u8]) {
    if let Ok(message) = decode::<T>(frame) {
        assert_eq!(decode::<T>(&encode(&message).unwrap()).unwrap(), message);
    }
}
