//! The runs of a commit or a branch, kept up to date with as few requests as will do.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ipc::source::Secret;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use spool::Time;
use spool::source::Trouble;
use ureq::http::StatusCode;

use super::api::{self, Api};
use super::runs::{Job, WorkflowRun};

/// A rerun that begins and ends between two polls changes only its own page.
const BETWEEN_SWEEPS: Duration = Duration::from_secs(600);
/// A run can be rerun for 30 days, and can then take 35.
const OLDEST_TO_CHANGE: Duration = Duration::from_secs(65 * 86_400);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Filter {
    Commit(String),
    Branch(String),
}

#[derive(Deserialize)]
struct Runs {
    total_count: usize,
    workflow_runs: Vec<WorkflowRun>,
}

#[derive(Clone)]
struct Page {
    url: String,
    etag: Option<String>,
    total: usize,
    runs: Vec<WorkflowRun>,
    next: Option<String>,
}

#[derive(Default)]
pub struct Listing {
    pages: Vec<Page>,
    runs: BTreeMap<u64, WorkflowRun>,
    swept_at: Option<Instant>,
}

impl Filter {
    /// A run keeps its place when it is rerun. Counting only the completed ones makes that show in
    /// the first page's total, however far back the run is.
    fn query(&self) -> String {
        let (key, value) = match self {
            Self::Commit(sha) => ("head_sha", sha),
            Self::Branch(name) => ("status=completed&branch", name),
        };
        format!(
            "{key}={}&exclude_pull_requests=true&per_page=100",
            utf8_percent_encode(value, NON_ALPHANUMERIC)
        )
    }
}

impl Listing {
    pub fn runs(&self) -> impl Iterator<Item = &WorkflowRun> {
        self.runs.values()
    }

    /// When nothing has happened, this is one conditional request. A failure changes nothing.
    pub fn refresh(
        &mut self,
        api: &mut Api,
        token: Option<&Secret>,
        filter: &Filter,
        workflow: Option<u64>,
    ) -> Result<(), Trouble> {
        let workflow = workflow.map(|id| format!("/workflows/{id}")).unwrap_or_default();
        let usual = || api.url(&format!("/actions{workflow}/runs?{}", filter.query()));
        let first =
            self.page(self.pages.first().map_or_else(usual, |it| it.url.clone()), 0, api, token)?;
        if self.tells_all(&first) {
            self.runs.extend(first.runs.iter().map(|it| (it.id, it.clone())));
            self.pages[0] = first;
            return Ok(());
        }
        let is_stale = |it: &WorkflowRun| Time::now().since(it.created_at) > OLDEST_TO_CHANGE;
        let mut pages = vec![first];
        while let Some(url) = pages
            .last()
            .filter(|it| !it.runs.last().is_some_and(is_stale))
            .and_then(|it| it.next.clone())
        {
            pages.push(self.page(url, pages.len(), api, token)?);
        }
        // A run that moves to the next page meanwhile is read twice, and the later reading stands.
        self.runs = pages.iter().flat_map(|it| &it.runs).map(|it| (it.id, it.clone())).collect();
        (self.pages, self.swept_at) = (pages, Some(Instant::now()));
        Ok(())
    }

    /// Whether the later pages can be taken to have nothing new.
    fn tells_all(&self, first: &Page) -> bool {
        let Some((earlier, later)) = self.pages.split_first() else { return false };
        let new = first.runs.iter().filter(|it| !self.runs.contains_key(&it.id)).count();
        let is_on_first = |run: &WorkflowRun| first.runs.iter().any(|it| it.id == run.id);
        !later.is_empty()
            && self.swept_at.is_some_and(|at| at.elapsed() < BETWEEN_SWEEPS)
            && earlier.total.checked_add(new) == Some(first.total)
            && self.runs().all(|it| it.conclusion().is_some() || is_on_first(it))
    }

    fn page(
        &self,
        mut url: String,
        index: usize,
        api: &mut Api,
        token: Option<&Secret>,
    ) -> Result<Page, Trouble> {
        let known = self.pages.get(index).filter(|it| it.url == url);
        let reply = api.get(token, &mut url, known.and_then(|it| it.etag.as_deref()))?;
        if let Some(known) = known.filter(|_| reply.status == StatusCode::NOT_MODIFIED) {
            return Ok(Page { url, ..known.clone() });
        }
        let Runs { total_count, workflow_runs } = api::parse(&reply)?;
        let next = api.next_page(&reply, index + 1)?;
        Ok(Page { url, etag: reply.etag(), total: total_count, runs: workflow_runs, next })
    }
}

/// None, if GitHub no longer has them.
pub fn jobs(api: &mut Api, token: Option<&Secret>, run: &WorkflowRun) -> Result<Vec<Job>, Trouble> {
    #[derive(Deserialize)]
    struct JobsPage {
        jobs: Vec<Job>,
    }
    let url =
        api.url(&format!("/actions/runs/{}/attempts/{}/jobs?per_page=100", run.id, run.attempt()));
    match api.pages::<JobsPage>(token, url) {
        Err(trouble) if trouble.message == api::NOT_FOUND => Ok(Vec::new()),
        pages => Ok(pages?.into_iter().flat_map(|it| it.jobs).collect()),
    }
}
