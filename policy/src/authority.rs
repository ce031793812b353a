//! A wake's authority follows from where its author could write, and from the operator's grants.

use std::path::{Path, PathBuf};

use ipc::codex::{Reach, ThreadFacts};
use ipc::launch::{Entry, GrantId};
use spool::limits::PATH_BYTES;
use spool::openclaw::{Gateway, GatewayId, SessionTarget};
use spool::text::shown;
use spool::{Hold, Lack, Predicate, Record, Root, Target, digest, json};

use crate::grants::{Allowance, Grant, Grants};

#[derive(Clone, Copy, Debug)]
pub struct Authority<'a> {
    pub root: &'a Root,
    pub grants: &'a Grants,
    /// The Codex home that needs no grant.
    pub codex_home: &'a Path,
}

impl Authority<'_> {
    /// Why the wake may not go ahead. Without fresh facts, an earlier finding on its thread stands.
    pub fn holds(&self, record: &Record, thread: Option<&ThreadFacts>) -> Vec<Hold> {
        let hold = |needs, reason: String| Hold::new(needs, &reason);
        let target = match record.target.get() {
            Ok(Target::Thread(target)) => Some(target),
            Ok(Target::Session(_)) => None,
            Err(why) => {
                return vec![hold(Lack::Support, format!("its target is unusable ({why})"))];
            }
        };
        let mut holds = Vec::new();
        if let (true, Some(path)) =
            (self.lacks(record, Lack::Program), target.and_then(|it| it.codex_cmd.as_ref()))
        {
            let reason = format!("it names the program {}", shown(path));
            holds.push(hold(Lack::Program, reason));
        }
        if let (true, Some(path)) =
            (self.lacks(record, Lack::CodexHome), target.and_then(|it| it.codex_home.as_ref()))
        {
            let (theirs, ours) = (shown(path), shown(self.codex_home));
            let reason = format!("its Codex home is {theirs}, and the daemon's is {ours}");
            holds.push(hold(Lack::CodexHome, reason));
        }
        if self.lacks(record, Lack::Content) {
            let paths = Vec::from_iter(self.outside_reads(record).map(shown)).join(" and ");
            holds.push(hold(
                Lack::Content,
                format!("it would read {paths}, outside its repository"),
            ));
        }
        holds.extend(
            record
                .parts()
                .iter()
                .find_map(|it| self.why_no_mail(it))
                .map(|why| hold(Lack::Mail, why.into())),
        );
        if let Some(session) = record.session() {
            if self.gateway(record).is_none() {
                let reason = format!("it is for OpenClaw's agent {}", session.openclaw.agent_id);
                holds.push(hold(Lack::Gateway, reason));
            }
            if self.lacks(record, Lack::Thread) {
                let reason = "a sandbox could have written it, and an OpenClaw agent has none";
                holds.push(hold(Lack::Thread, reason.into()));
            }
        } else if let Some(facts) = thread {
            let reach = self.reach(record);
            if !reach.admits(facts) {
                holds.push(hold(Lack::Thread, why_out_of_reach(&reach, facts)));
            }
        } else {
            let earlier = record.holds.iter().find(|it| it.needs == Lack::Thread);
            holds.extend(earlier.filter(|_| self.lacks(record, Lack::Thread)).cloned());
        }
        holds
    }

    fn why_no_mail(&self, part: &Predicate) -> Option<&'static str> {
        let own = self.root.path();
        match part {
            Predicate::MailNotice { bus_root } => {
                (!self.grants.notices(own).any(|it| it.0 == bus_root)).then_some(
                    "this root gets no notices of that bus until `codex-wake a2a enroll --notify`",
                )
            }
            Predicate::MailReceipt(watch) => (!self
                .grants
                .receipts()
                .any(|it| it[..2] == [own, &watch.bus_root]))
            .then_some(
                "this root sees no receipts of that bus until `codex-wake a2a delegate-receipts`",
            ),
            _ => None,
        }
    }

    pub fn reach(&self, record: &Record) -> Reach {
        if record.thread().is_some() && self.granted(record, Lack::Thread).is_some() {
            return Reach { within: PathBuf::from("/"), sandboxed_only: false };
        }
        // An origin can only narrow: whoever writes the spool can write any origin there.
        let drop_dir = record.origin.as_ref().map(|origin| origin.drop_dir.as_path());
        let tree = self.root.tree();
        let is_usable = |dir: &&Path| dir.starts_with(tree) && dir.as_os_str().len() <= PATH_BYTES;
        Reach {
            within: drop_dir.filter(is_usable).unwrap_or(tree).into(),
            sandboxed_only: self.may_be_from_sandbox(record),
        }
    }

    /// The Codex that the wake names, unless it may not have that one.
    pub fn entry(&self, record: &Record) -> Option<Entry> {
        let is_allowed = !self.lacks(record, Lack::CodexHome);
        is_allowed.then(|| Entry {
            home: self.granted(record, Lack::CodexHome),
            program: (self.granted(record, Lack::Program))
                .or_else(|| self.grants.default_program(self.root.path())),
        })
    }

    /// The gateway that the wake names, if that is connected and the wake may use it.
    pub fn gateway(&self, record: &Record) -> Option<&Gateway> {
        let url = &record.session()?.gateway.url;
        let allows = Allowance::Gateway { url: url.clone(), agent_id: None };
        let for_any_agent = self.grants.find(&Grant { wake_root: self.root.path().into(), allows });
        for_any_agent.or_else(|| self.granted(record, Lack::Gateway))?;
        self.grants.gateway(GatewayId::of(url.as_deref()))
    }

    /// The grant that would supply `lack`, built from the wake's own fields. `None` if it needs
    /// none of that kind, or none can help.
    pub fn grant_for(&self, record: &Record, lack: Lack) -> Option<Grant> {
        let wake_id = || record.armed_id().clone();
        let allows = match lack {
            Lack::Thread if self.may_be_from_sandbox(record) => match record.target.get().ok()? {
                Target::Thread(it) => Allowance::SandboxWake {
                    wake_id: wake_id(),
                    thread_id: it.thread_id.clone(),
                    prompt_sha256: digest(&record.prompt),
                },
                Target::Session(it) => Allowance::SandboxSessionWake {
                    wake_id: wake_id(),
                    session_key: it.openclaw.session_key.clone(),
                    sha256: digest(json::line(&(&record.prompt, it))),
                },
            },
            Lack::Thread => Allowance::Thread { thread_id: record.thread_id()?.clone() },
            Lack::Program => Allowance::Program { path: record.thread()?.codex_cmd.clone()? },
            Lack::CodexHome => Allowance::CodexHome {
                path: record.thread()?.codex_home.clone().filter(|home| home != self.codex_home)?,
            },
            Lack::Gateway => {
                let SessionTarget { gateway, openclaw, .. } = record.session()?;
                let agent_id = Some(openclaw.agent_id.clone());
                Allowance::Gateway { url: gateway.url.clone(), agent_id }
            }
            Lack::Content => {
                let paths = Vec::from_iter(self.outside_reads(record).map(Path::to_owned));
                Allowance::Content { paths: Some(paths).filter(|it| !it.is_empty())? }
            }
            Lack::Mail | Lack::Support => return None,
        };
        Some(Grant { wake_root: self.root.path().to_owned(), allows })
    }

    /// Where the links on a wake's path may lead: anywhere in the repository, but from a granted
    /// file nowhere else.
    pub fn readable_around<'a>(&'a self, path: &'a Path) -> &'a Path {
        if path.starts_with(self.root.tree()) { self.root.tree() } else { path }
    }

    fn outside_reads<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = &'a Path> {
        let paths = record.parts().iter().filter_map(Predicate::read_path);
        paths.filter(|it| !it.starts_with(self.root.tree()))
    }

    fn may_be_from_sandbox(&self, record: &Record) -> bool {
        record.origin.is_some() || self.root.is_open_to_sandboxes()
    }

    fn granted(&self, record: &Record, lack: Lack) -> Option<GrantId> {
        self.grants.find(&self.grant_for(record, lack)?)
    }

    fn lacks(&self, record: &Record, lack: Lack) -> bool {
        (self.grant_for(record, lack)).is_some_and(|grant| self.grants.find(&grant).is_none())
    }
}

fn why_out_of_reach(reach: &Reach, thread: &ThreadFacts) -> String {
    if !thread.cwd.starts_with(&reach.within) {
        let (cwd, within) = (shown(&thread.cwd), shown(&reach.within));
        format!("its thread works in {cwd}, outside {within}")
    } else if thread.sandboxed.is_none() {
        "a sandbox could have written it, and Codex does not say whether its thread has one".into()
    } else {
        "a sandbox could have written it, and its thread has full access".into()
    }
}

#[cfg(test)]
mod tests;
