//! Polls a repository's workflow runs.

mod api;
mod hooks;
mod listing;
pub mod runs;

use std::time::Duration;

use ipc::source::{Answer, Question, Secret, Sought, Watch};
use serde::Deserialize;
use spool::Time;
use spool::source::{Cause, Definition, Evidence, GithubSource, RunScope, Trouble};
use spool::text::note;

use self::api::Api;
pub use self::api::{next_link, reach};
use self::listing::{Filter, Listing};
use self::runs::{Judge, KnownJobs};
use crate::Reports;
use crate::net::{Remote, Watches};

pub struct Github {
    source: GithubSource,
    api: Api,
}

#[derive(Deserialize)]
struct Repository {
    id: u64,
    full_name: String,
}

impl Remote for Github {
    type Query = Filter;
    type Memory = (Listing, KnownJobs);

    fn open(definition: Definition) -> Option<Self> {
        let Definition::GithubCi(source) = definition else { return None };
        Some(Self { api: Api::new(&source), source })
    }

    fn needs_token(&self) -> bool {
        true
    }

    fn query(watch: &Watch) -> Option<Filter> {
        let Sought::Runs(runs) = &watch.sought else { return None };
        Some(match &runs.scope {
            RunScope::Commit { sha, .. } => Filter::Commit(sha.clone()),
            RunScope::Branch { name } => Filter::Branch(name.clone()),
        })
    }

    fn read(
        &mut self,
        token: Option<&Secret>,
        filter: &Filter,
        (listing, known_jobs): &mut Self::Memory,
        watches: &Watches,
    ) -> Result<Reports<Evidence>, Trouble> {
        self.api.check_share()?;
        listing.refresh(&mut self.api, token, filter, self.source.workflow_id)?;
        if listing.runs().any(|it| it.repository.id != self.source.repository_id) {
            let why = "another repository has its name now, or its id is wrong";
            return Err(Trouble::new(Cause::ResponseInvalid, why));
        }
        let (now, skew_ms) = (Time::now().millis(), self.api.skew_ms);
        let mut fetch_jobs = |run: &_| listing::jobs(&mut self.api, token, run);
        let mut judge =
            Judge { source: &self.source, now, skew_ms, known_jobs, fetch_jobs: &mut fetch_jobs };
        let runs = Vec::from_iter(listing.runs());
        let mut seen = Vec::new();
        for (ticket, watch) in watches {
            let Sought::Runs(sought) = &watch.sought else { continue };
            seen.extend(
                judge.end(&runs, sought, watch.armed_at)?.map(|end| (*ticket, Evidence::Runs(end))),
            );
        }
        Ok(seen)
    }

    fn answer(&mut self, token: Option<&Secret>, question: Question) -> Result<Answer, Trouble> {
        match question {
            Question::Hooks { url, id } => {
                hooks::list(&mut self.api, token, &url, id).map(Answer::Hooks)
            }
            Question::ChangeHook(change) => hooks::change(&mut self.api, token, change),
            Question::Repository | Question::Job => {
                let mut url = self.api.url("");
                let Repository { id, full_name } =
                    api::parse(&self.api.get(token, &mut url, None)?)?;
                Ok(Answer::Repository { id, full_name: note(&full_name) })
            }
        }
    }

    fn least_interval(&self) -> Duration {
        self.api.poll_interval
    }
}
