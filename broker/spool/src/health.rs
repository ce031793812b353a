//! What a daemon says about itself. The file is written when it starts; whether that daemon still
//! runs is told by the root's lock, so there is no heartbeat.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Dir, Places, ProcessIdentity, Result, Root, Time, json};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub schema_version: u64,
    pub root_key: String,
    pub wake_root: PathBuf,
    pub repo_root: PathBuf,
    pub source: Source,
    pub mode: Mode,
    pub checked_at: Time,
    /// The keeper, which stands for the whole process tree.
    pub pid: i32,
    pub process_start_time_ticks: Option<u64>,
    pub process_boot_id: Option<String>,
    pub pid_namespace: Option<u64>,
    pub codex_home: Option<PathBuf>,
    /// Absent in the Python tool's files.
    pub version: Option<String>,
    /// New for every start of a keeper.
    pub generation: Option<String>,
    pub landlock_abi: Option<u8>,
    /// Why the daemon does not serve this root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
}

crate::words! {
    Source {
        Daemon = "codex-waked",
        Supervisor = "supervisor",
    }
}

impl Health {
    pub fn keeper(&self) -> ProcessIdentity {
        ProcessIdentity {
            pid: self.pid,
            start_ticks: self.process_start_time_ticks,
            boot_id: self.process_boot_id.clone(),
            pid_namespace: self.pid_namespace,
        }
    }

    pub fn is_pythons(&self) -> bool {
        self.version.is_none()
    }
}

crate::words! {
    Mode {
        Loop = "loop",
        Once = "once",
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
    let monitors = Dir::open_own(&places.monitors()).ok()?;
    monitors.read_json(file_name(root)).ok()?
}

/// Of every root that a daemon of this user has served.
pub fn all(places: &Places) -> impl Iterator<Item = Health> + use<> {
    let own = places.supervisor().ok();
    let monitors = Dir::open(&places.monitors()).ok();
    let names = monitors.as_ref().and_then(|it| it.names().ok()).unwrap_or_default();
    let healths = names
        .into_iter()
        .filter_map(move |name| monitors.as_ref()?.read_json::<Health>(name).ok()?);
    healths.filter(move |it| own.as_ref().is_none_or(|own| it.wake_root != own.path()))
}

/// The pid of a Python monitor that serves the root. It takes no lock, and rewrites its health file
/// after every pass, so one that is still fresh has a monitor behind it.
pub fn python_monitor(root: &Root, places: &Places) -> Option<i32> {
    let health = read(root, places).filter(|it| it.is_pythons() && it.mode == Mode::Loop)?;
    // One slow delivery holds up its pass for minutes.
    let is_fresh = Time::now().since(health.checked_at).as_secs() < 600;
    let is_there = std::path::Path::new("/proc").join(health.pid.to_string()).exists();
    (is_fresh && is_there && health.keeper().is_running() != Some(false)).then_some(health.pid)
}

pub fn write(root: &Root, places: &Places, health: &Health) -> Result<()> {
    Dir::open(&places.monitors())?.replace(&file_name(root), &json::pretty(health))
}

pub fn file_name(root: &Root) -> String {
    format!("{}.json", root.key())
}
