//! What the operator has allowed beyond a wake's own authority. Each grant is one file in the
//! operator's config folder, which neither a sandboxed agent nor the broker can write.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use ipc::launch::GrantId;
use serde::{Deserialize, Serialize};
use spool::openclaw::{Gateway, GatewayId};
use spool::text::shown;
use spool::{Dir, Places, Result, ThreadId, WakeId, digest, json};

use crate::limits::{self, Limits};
use crate::programs::{Problem, Writable};
use crate::registry::{Enrolment, Filed, Registry};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// A grant serves the wakes of one root.
    pub wake_root: PathBuf,
    #[serde(flatten)]
    pub allows: Allowance,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Allowance {
    /// Wakes written outside a sandbox may resume this thread, wherever it works.
    Thread {
        thread_id: ThreadId,
    },
    /// One wake that a sandbox may have written, with these words, may resume this thread.
    SandboxWake {
        wake_id: WakeId,
        thread_id: ThreadId,
        prompt_sha256: String,
    },
    Program {
        path: PathBuf,
    },
    /// The Codex for the wakes that name none.
    DefaultProgram {
        path: PathBuf,
    },
    CodexHome {
        path: PathBuf,
    },
    /// Files outside the repository, whose lines a wake may search and report.
    Content {
        paths: Vec<PathBuf>,
    },
    /// Wakes written outside a sandbox may resume this agent's sessions, or any agent's.
    Gateway {
        url: Option<String>,
        agent_id: Option<String>,
    },
    /// One wake that a sandbox may have written, with this prompt and target, may resume this session.
    SandboxSessionWake {
        wake_id: WakeId,
        session_key: String,
        sha256: String,
    },
    /// The threads that a bus has enrolled with this root are told of their mail.
    Notices {
        bus_root: PathBuf,
        root: PathBuf,
    },
    /// Wakes may wait for the receipts that this file names, for as long as it does.
    Receipts {
        bus_root: PathBuf,
        authority: PathBuf,
    },
    /// A file of `NAME=value` lines, in which the root's sources find their secrets.
    CredentialFile {
        path: PathBuf,
    },
}

impl Grant {
    /// Follows from the content, so granting twice changes nothing.
    pub fn id(&self) -> GrantId {
        digest(json::line(self))[..16].parse().unwrap_or(GrantId(0))
    }

    /// What an agent could replace is never granted.
    pub fn check(&self, writable: &Writable) -> Result<(), Problem> {
        match &self.allows {
            Allowance::Program { path } | Allowance::DefaultProgram { path } => {
                writable.check_program(path)
            }
            Allowance::CodexHome { path } | Allowance::CredentialFile { path } => {
                writable.check_apart(path)
            }
            Allowance::Notices { bus_root, root } => writable.and(root).check_apart(bus_root),
            Allowance::Receipts { bus_root, authority } => {
                writable.check_apart(bus_root).and(writable.check_apart(authority))
            }
            Allowance::Thread { .. }
            | Allowance::SandboxWake { .. }
            | Allowance::Gateway { .. }
            | Allowance::SandboxSessionWake { .. }
            | Allowance::Content { .. } => Ok(()),
        }
    }

    pub fn add(&self, places: &Places) -> Result<()> {
        Dir::create(&places.grants())?.replace(&file_name(self.id()), &json::pretty(self))
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Thread { thread_id } => write!(f, "resume thread {thread_id}"),
            Self::SandboxWake { wake_id, thread_id, .. } => {
                write!(f, "resume thread {thread_id} with the prompt of {wake_id}")
            }
            Self::Gateway { url, agent_id } => {
                let whose =
                    agent_id.as_ref().map_or("any agent".into(), |it| format!("agent {it}"));
                let at = url.as_ref().map_or("this user's gateway".into(), |it| it.clone());
                write!(f, "resume the OpenClaw sessions of {whose} at {at}")
            }
            Self::SandboxSessionWake { wake_id, session_key, .. } => {
                write!(f, "resume session {session_key} with the prompt of {wake_id}")
            }
            Self::Notices { bus_root, root } => {
                write!(
                    f,
                    "tell the threads of {} of their mail on {}",
                    shown(root),
                    shown(bus_root)
                )
            }
            Self::Receipts { bus_root, authority } => {
                write!(
                    f,
                    "wait for the receipts on {} that {} names",
                    shown(bus_root),
                    shown(authority)
                )
            }
            Self::Program { path } => write!(f, "run {} as Codex", shown(path)),
            Self::DefaultProgram { path } => write!(f, "run {} as Codex by default", shown(path)),
            Self::CodexHome { path } => write!(f, "use the Codex home {}", shown(path)),
            Self::CredentialFile { path } => {
                write!(f, "take their sources' secrets from {}", shown(path))
            }
            Self::Content { paths } => {
                write!(f, "read {}", Vec::from_iter(paths.iter().map(|it| shown(it))).join(" and "))
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Grants {
    granted: BTreeMap<GrantId, Grant>,
    gateways: BTreeMap<GatewayId, Gateway>,
    pub limits: Limits,
    /// A file that cannot be read grants nothing.
    pub unusable: Vec<spool::Error>,
}

impl Grants {
    /// The grant files, and the program that each enrolment names.
    pub fn load(places: &Places) -> Self {
        let implied = |it: Filed<Enrolment>| {
            let allows = Allowance::DefaultProgram { path: it.entry.dispatch.codex_cmd.clone()? };
            Some(Grant { wake_root: it.entry.root()?.path().to_owned(), allows })
        };
        let mut grants: Self =
            Registry::load(places).enrolments.into_iter().filter_map(implied).collect();
        if places.grants().exists()
            && let Err(error) = grants.read(&places.grants())
        {
            grants.unusable.push(error);
        }
        grants
    }

    fn read(&mut self, path: &Path) -> Result<()> {
        let folder = Dir::open(path)?;
        for name in folder.names()? {
            if let Some(id) = name.to_str().and_then(GatewayId::of_file) {
                match folder.read_json(&name) {
                    Ok(gateway) => self.gateways.extend(gateway.map(|it| (id, it))),
                    Err(error) => self.unusable.push(error),
                }
            }
            let id = name.to_str().and_then(|it| it.strip_suffix(".json")?.parse().ok());
            match (id, id.map(|_| folder.read_json(&name))) {
                (Some(id), Some(Ok(Some(grant)))) => drop(self.granted.insert(id, grant)),
                (_, Some(Err(error))) => self.unusable.push(error),
                _ => {}
            }
        }
        self.limits = folder.read_json(limits::FILE)?.unwrap_or_default();
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = (GrantId, &Grant)> {
        self.granted.iter().map(|(id, grant)| (*id, grant))
    }

    pub fn find(&self, wanted: &Grant) -> Option<GrantId> {
        (self.iter().find(|(_, grant)| *grant == wanted)).map(|(id, _)| id)
    }

    /// In anything that a wake of this root could depend on.
    pub fn has_changed_since(&self, earlier: &Self, root: &Path) -> bool {
        let [now, then] =
            [self, earlier].map(|it| it.granted.values().filter(|it| it.wake_root == root));
        !now.eq(then) || self.limits != earlier.limits || self.gateways != earlier.gateways
    }

    /// Each bus, with an enrolled root whose notices this wake root delivers.
    pub fn notices<'a>(
        &'a self,
        wake_root: &'a Path,
    ) -> impl Iterator<Item = (&'a Path, &'a Path)> {
        self.granted.values().filter_map(move |it| match &it.allows {
            Allowance::Notices { bus_root, root } if it.wake_root == wake_root => {
                Some((&**bus_root, &**root))
            }
            _ => None,
        })
    }

    /// Each wake root, with a bus and an authority file that is granted for the two.
    pub fn receipts(&self) -> impl Iterator<Item = [&Path; 3]> {
        self.granted.values().filter_map(|it| match &it.allows {
            Allowance::Receipts { bus_root, authority } => {
                Some([&*it.wake_root, bus_root, authority])
            }
            _ => None,
        })
    }

    pub fn buses(&self) -> impl Iterator<Item = &Path> {
        self.granted.values().filter_map(|it| match &it.allows {
            Allowance::Notices { bus_root, .. } | Allowance::Receipts { bus_root, .. } => {
                Some(&**bus_root)
            }
            _ => None,
        })
    }

    pub fn gateway(&self, id: GatewayId) -> Option<&Gateway> {
        self.gateways.get(&id)
    }

    pub fn gateways(&self) -> impl Iterator<Item = &Gateway> {
        self.gateways.values()
    }

    /// The Codex home that a dispatcher serves: the daemon's own, or a granted one.
    pub fn codex_home<'a>(
        &'a self,
        grant: Option<GrantId>,
        places: &'a Places,
    ) -> Option<&'a Path> {
        let Some(id) = grant else {
            return Some(&places.codex_home);
        };
        match &self.granted.get(&id)?.allows {
            Allowance::CodexHome { path } => Some(path),
            _ => None,
        }
    }

    /// The files outside the repositories that some wake may read.
    pub fn readable(&self) -> impl Iterator<Item = &PathBuf> {
        self.granted.values().flat_map(|grant| match &grant.allows {
            Allowance::Content { paths } => paths.as_slice(),
            _ => &[],
        })
    }

    pub fn default_program(&self, root: &Path) -> Option<GrantId> {
        let is_it = |it: &Grant| {
            it.wake_root == root && matches!(it.allows, Allowance::DefaultProgram { .. })
        };
        self.iter().find(|(_, grant)| is_it(grant)).map(|(id, _)| id)
    }

    pub fn credential_file(&self, root: &Path) -> Option<(GrantId, &Path)> {
        self.iter().find_map(|(id, grant)| match &grant.allows {
            Allowance::CredentialFile { path } if grant.wake_root == root => Some((id, &**path)),
            _ => None,
        })
    }

    pub fn program(&self, grant: GrantId) -> Option<&Path> {
        match &self.granted.get(&grant)?.allows {
            Allowance::Program { path } | Allowance::DefaultProgram { path } => Some(path),
            _ => None,
        }
    }

    /// Returns whether there was such a grant.
    pub fn revoke(id: GrantId, places: &Places) -> Result<bool> {
        let folder = Dir::create(&places.grants())?;
        let existed = folder.remove(file_name(id))?;
        folder.sync()?;
        Ok(existed)
    }
}

impl FromIterator<Grant> for Grants {
    fn from_iter<I: IntoIterator<Item = Grant>>(grants: I) -> Self {
        Self { granted: grants.into_iter().map(|it| (it.id(), it)).collect(), ..Self::default() }
    }
}

fn file_name(id: GrantId) -> String {
    format!("{id}.json")
}
