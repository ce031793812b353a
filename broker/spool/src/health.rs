//! What a daemon says about itself. The file is written when it starts; whether that daemon still
//! runs is told by the root's lock, so there is no heartbeat.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Dir, Places, Result, Root, Time, json};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub schema_version: u64,
    pub root_key: String,
    pub wake_root: PathBuf,
    pub repo_root: PathBuf,
    pub source: String,
    pub mode: Mode,
    pub checked_at: Time,
    /// The keeper, which stands for the whole process tree.
    pub pid: i32,
    pub process_start_time_ticks: Option<u64>,
    pub process_boot_id: Option<String>,
    pub pid_namespace: Option<u64>,
    pub codex_home: Option<PathBuf>,
    pub version: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Loop,
    Once,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Loop => "loop",
            Self::Once => "once",
        }
    }
}

pub fn path(root: &Root, places: &Places) -> PathBuf {
    places.monitors().join(file_name(root))
}

/// Whether a daemon of this user has ever served the root.
pub fn exists(root: &Root, places: &Places) -> bool {
    path(root, places).exists()
}

pub fn read(root: &Root, places: &Places) -> Option<Health> {
    let monitors = Dir::open(&places.monitors()).ok()?;
    monitors.read_json(file_name(root)).ok()?
}

pub fn write(root: &Root, places: &Places, health: &Health) -> Result<()> {
    Dir::open(&places.monitors())?.replace(&file_name(root), &json::pretty(health))
}

fn file_name(root: &Root) -> String {
    format!("{}.json", root.key())
}
