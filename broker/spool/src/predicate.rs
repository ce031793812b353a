//! What a wake waits for.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::job::On;
use crate::mail::{Awaited, ReceiptWatch};
use crate::schedule::Schedule;
use crate::source::{Kind, RunScope, RunsWatch, UnitWatch};
use crate::text::{note, shown};
use crate::{
    FileEvent, FileState, Fingerprint, LogPlace, ProcessIdentity, SourceName, ThreadId, Time,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Predicate {
    NotBefore {
        due_at: Time,
        #[serde(skip_serializing_if = "Option::is_none")]
        due_at_ms: Option<i64>,
    },
    FileExists {
        path: PathBuf,
    },
    FileChanged {
        path: PathBuf,
        registered_exists: bool,
        registered_mtime_ns: Option<i64>,
        registered_size: Option<u64>,
    },
    ProcessDone {
        pid: i32,
        #[serde(skip_serializing_if = "Option::is_none")]
        registered_start_time_ticks: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        registered_boot_id: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        registered_pid_namespace: Option<u64>,
    },
    LogMatch {
        path: PathBuf,
        pattern: String,
        registered: LogPlace,
    },
    JobDone {
        /// Of the runner's file.
        path: PathBuf,
        log_path: PathBuf,
        command: String,
        on: On,
        /// How long the thread's rollout was. Absent for a job that is detached from its thread.
        #[serde(skip_serializing_if = "Option::is_none")]
        registered_rollout_size: Option<u64>,
    },
    ThreadIdle {
        thread_id: ThreadId,
        registered_rollout_size: u64,
    },
    Filesystem {
        path: PathBuf,
        event: FileEvent,
        registered: Option<Fingerprint>,
    },
    /// Unlike `ProcessDone`, it is met only by an exit of that very process.
    ProcessExit(ProcessIdentity),
    UnitState(Box<UnitWatch>),
    HttpJob {
        source: SourceName,
    },
    GithubRuns(Box<RunsWatch>),
    MailReceipt(Box<ReceiptWatch>),
    /// The broker arms these itself, for a thread that has mail.
    MailNotice {
        bus_root: PathBuf,
    },
    Schedule(Schedule),
    Any {
        of: Vec<Predicate>,
    },
    All {
        of: Vec<Predicate>,
    },
}

impl Predicate {
    pub const TYPES: [&str; 17] = [
        "not_before",
        "file_exists",
        "file_changed",
        "process_done",
        "log_match",
        "job_done",
        "thread_idle",
        "filesystem",
        "process_exit",
        "unit_state",
        "http_job",
        "github_runs",
        "mail_receipt",
        "mail_notice",
        "schedule",
        "any",
        "all",
    ];

    /// Whether version 1 of the format has this kind.
    pub fn is_in_version_1(&self) -> bool {
        matches!(
            self,
            Self::NotBefore { .. }
                | Self::FileExists { .. }
                | Self::FileChanged { .. }
                | Self::ProcessDone { .. }
        )
    }

    /// A simple condition is its own one part.
    pub fn parts(&self) -> &[Self] {
        match self {
            Self::Any { of } | Self::All { of } => of,
            simple => std::slice::from_ref(simple),
        }
    }

    /// The file whose content must be read.
    pub fn read_path(&self) -> Option<&Path> {
        match self {
            Self::LogMatch { path, .. } | Self::JobDone { path, .. } => Some(path),
            _ => None,
        }
    }

    pub fn source(&self) -> Option<(Kind, &SourceName)> {
        match self {
            Self::UnitState(it) => Some((Kind::SystemdUnit, &it.source)),
            Self::HttpJob { source } => Some((Kind::HttpJson, source)),
            Self::GithubRuns(it) => Some((Kind::GithubCi, &it.source)),
            _ => None,
        }
    }

    pub fn due(at: Time) -> Self {
        Self::NotBefore {
            due_at: at,
            due_at_ms: Some(at.millis()).filter(|millis| millis % 1000 != 0),
        }
    }

    pub fn changed(path: PathBuf, from: Option<FileState>) -> Self {
        Self::FileChanged {
            path,
            registered_exists: from.is_some(),
            registered_mtime_ns: from.map(|state| state.mtime_ns),
            registered_size: from.map(|state| state.size),
        }
    }

    pub fn done(process: ProcessIdentity) -> Self {
        Self::ProcessDone {
            pid: process.pid,
            registered_start_time_ticks: process.start_ticks,
            registered_boot_id: process.boot_id,
            registered_pid_namespace: process.pid_namespace,
        }
    }

    pub fn due_at(&self) -> Option<Time> {
        match self {
            Self::NotBefore { due_at, due_at_ms } => Some(due_at.refined(*due_at_ms)),
            _ => None,
        }
    }
}

/// Completes "fires when". Only the alternate form has a command or a pattern, which no log may.
impl fmt::Display for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotBefore { due_at, .. } => write!(f, "it is {due_at}"),
            Self::FileExists { path } | Self::Filesystem { path, event: FileEvent::Exists, .. } => {
                write!(f, "{} exists", shown(path))
            }
            Self::Filesystem { path, event: FileEvent::Created, .. } => {
                write!(f, "{} is created", shown(path))
            }
            Self::FileChanged { path, .. } | Self::Filesystem { path, .. } => {
                write!(f, "{} changes", shown(path))
            }
            Self::ProcessDone { pid, .. } | Self::ProcessExit(ProcessIdentity { pid, .. }) => {
                write!(f, "process {pid} exits")
            }
            Self::UnitState(it) => write!(f, "{} becomes {}", note(&it.unit), it.state),
            Self::HttpJob { source } => write!(f, "the job of {source} ends"),
            Self::GithubRuns(it) => {
                match it.scope {
                    RunScope::Commit { .. } => write!(f, "all runs of {} end", it.subject())?,
                    RunScope::Branch { .. } => write!(f, "a run of {} ends", it.subject())?,
                }
                it.conclusions.iter().enumerate().try_for_each(|(index, conclusion)| {
                    write!(f, " {} {conclusion}", if index == 0 { "in" } else { "or" })
                })
            }
            Self::LogMatch { path, pattern, .. } if f.alternate() => {
                write!(f, "a line of {} matches `{}`", shown(path), note(pattern))
            }
            Self::LogMatch { path, .. } => write!(f, "a line of {} matches", shown(path)),
            Self::JobDone { command, on, .. } => {
                let verb = match on {
                    On::Failure => "fails",
                    On::Success => "succeeds",
                    On::Exit => "ends",
                };
                match f.alternate() {
                    true => write!(f, "`{}` {verb}", note(command)),
                    false => write!(f, "its job {verb}"),
                }
            }
            Self::ThreadIdle { thread_id, .. } => write!(f, "thread {thread_id} stops working"),
            Self::MailReceipt(it) if it.condition.is_met_by(Awaited::Reply) => {
                write!(f, "{} has a reply", it.message_id)
            }
            Self::MailReceipt(it) => write!(f, "{} is {}", it.message_id, it.condition),
            Self::MailNotice { .. } => f.write_str("its thread has mail"),
            Self::Schedule(schedule) => write!(f, "its schedule ticks, {}", schedule.rhythm),
            Self::Any { of } | Self::All { of } => {
                let word = if matches!(self, Self::Any { .. }) { " or " } else { " and " };
                of.iter().enumerate().try_for_each(|(index, part)| {
                    f.write_str(if index == 0 { "" } else { word })?;
                    part.fmt(f)
                })
            }
        }
    }
}
