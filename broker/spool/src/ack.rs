//! The hook's word that a wake's text entered a turn.

use std::ffi::OsStr;

use serde::{Deserialize, Serialize};

use crate::{Dir, Result, ThreadId, Time, WakeId, json};

pub(crate) const FOLDER: &str = "acks";
const SUFFIX: &str = ".submitted";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ack {
    pub wake_id: WakeId,
    pub session_id: Option<ThreadId>,
    pub turn_id: Option<String>,
    pub submitted_at: Time,
}

impl Ack {
    pub fn read(acks: &Dir, id: &WakeId) -> Result<Option<Self>> {
        acks.read_json(file_name(id))
    }

    /// Only the first ack of a wake is written, however many hooks race for it.
    pub fn claim(&self, acks: &Dir) -> Result<bool> {
        acks.create_file(&file_name(&self.wake_id), &json::pretty(self))
    }
}

pub fn file_name(id: &WakeId) -> String {
    format!("{id}{SUFFIX}")
}

pub fn wake_of(file_name: &OsStr) -> Option<WakeId> {
    file_name.to_str()?.strip_suffix(SUFFIX)?.parse().ok()
}
