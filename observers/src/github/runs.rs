//! Decides, from a listing of runs, whether a watch is over.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use spool::Time;
use spool::source::{Conclusion, GithubSource, Run, RunScope, RunsEnd, RunsWatch, Trouble};
use spool::text::printable;

/// The runs of one push do not all appear at once, and the first may be over in a second.
const GATHERING_MS: i64 = 15_000;
/// How long after its last job a run can be completed. A later `updated_at` is some other change.
const WINDING_UP_MS: i64 = 60_000;
/// These keep the evidence within a frame, and within what an agent should have to read.
const MOST_RUNS: usize = 8;
const MOST_JOBS: usize = 8;
const NAME_BYTES: usize = 100;
const URL_BYTES: usize = 300;

#[derive(Clone, Deserialize)]
pub struct WorkflowRun {
    pub id: u64,
    name: Option<String>,
    workflow_id: u64,
    event: String,
    head_branch: Option<String>,
    head_sha: String,
    run_attempt: Option<u32>,
    status: Option<String>,
    conclusion: Option<String>,
    html_url: String,
    pub created_at: Time,
    updated_at: Time,
    run_started_at: Option<Time>,
    pub repository: Identified,
    /// Absent once a fork has been deleted.
    head_repository: Option<Identified>,
}

#[derive(Clone, Deserialize, PartialEq)]
pub struct Identified {
    pub id: u64,
}

#[derive(Deserialize)]
pub struct Job {
    name: String,
    conclusion: Option<String>,
    completed_at: Option<Time>,
}

/// By run and attempt, for attempts that are over. They do not change.
pub type KnownJobs = HashMap<(u64, u32), Vec<Job>>;

/// A word that GitHub adds later is taken for the worst, so that nobody is left waiting.
fn conclusion_of(word: &Option<String>) -> Option<Conclusion> {
    Some(word.as_ref()?.parse().unwrap_or(Conclusion::Failure))
}

fn clipped(text: &str, most_bytes: usize) -> String {
    let fits = text.char_indices().take_while(|(at, c)| at + c.len_utf8() <= most_bytes);
    let mut clipped = printable(&String::from_iter(fits.map(|it| it.1)));
    // An escape is longer than its character.
    while clipped.len() > most_bytes {
        clipped.pop();
    }
    clipped
}

impl WorkflowRun {
    pub fn attempt(&self) -> u32 {
        self.run_attempt.unwrap_or(1)
    }

    /// `None` until its latest attempt is over.
    pub fn conclusion(&self) -> Option<Conclusion> {
        conclusion_of(&self.conclusion).filter(|_| self.status.as_deref() == Some("completed"))
    }

    /// A fork's branch can have the name of one of ours.
    fn is_from_fork(&self) -> bool {
        self.head_repository.as_ref() != Some(&self.repository)
    }

    fn is_on(&self, is_branch: impl Fn(&str) -> bool) -> bool {
        !self.is_from_fork() && self.head_branch.as_deref().is_some_and(is_branch)
    }
}

pub struct Judge<'a> {
    pub source: &'a GithubSource,
    /// In Unix milliseconds, by our clock.
    pub now: i64,
    /// How far GitHub's clock is ahead of ours.
    pub skew_ms: i64,
    pub known_jobs: &'a mut KnownJobs,
    pub fetch_jobs: &'a mut dyn FnMut(&WorkflowRun) -> Result<Vec<Job>, Trouble>,
}

impl Judge<'_> {
    pub fn end(
        &mut self,
        runs: &[&WorkflowRun],
        watch: &RunsWatch,
        armed_at: i64,
    ) -> Result<Option<RunsEnd>, Trouble> {
        let workflow = self.source.workflow_id;
        let runs = runs.iter().copied().filter(|it| workflow.is_none_or(|id| id == it.workflow_id));
        match &watch.scope {
            RunScope::Commit { sha, appear_within_ms } => {
                let is_late = u64::try_from(self.now.saturating_sub(armed_at))
                    .is_ok_and(|it| it >= *appear_within_ms);
                Ok(self.of_commit(runs.filter(|it| it.head_sha == *sha).collect(), is_late))
            }
            RunScope::Branch { name } => {
                let is_wanted = |it: &&WorkflowRun| {
                    it.is_on(|it| it == name) && it.conclusion().is_some_and(|it| watch.wants(it))
                };
                // GitHub's times have whole seconds.
                let since = armed_at.saturating_add(self.skew_ms) / 1000 * 1000;
                self.first_since(
                    runs.filter(|it| it.updated_at.millis() >= since).filter(is_wanted).collect(),
                    since,
                )
            }
        }
    }

    fn of_commit(&mut self, mut runs: Vec<&WorkflowRun>, is_late: bool) -> Option<RunsEnd> {
        runs.retain(|it| {
            self.source.refs.is_empty() || it.is_on(|name| self.source.has_branch(name))
        });
        // Anyone can open a pull request with our commit, but ours may have been pushed to a fork.
        let has_own = runs.iter().any(|it| !it.is_from_fork());
        runs.retain(|it| it.is_from_fork() != has_own);
        // A later run replaces one that it has cancelled or repeated. A skipped one has done neither.
        runs.sort_by_key(|it| (it.conclusion() != Some(Conclusion::Skipped), it.id));
        let latest = BTreeMap::from_iter(
            runs.iter().map(|it| ((it.workflow_id, &it.event, &it.head_branch), *it)),
        );
        let Some(newest) = runs.iter().map(|it| it.created_at.millis()).max() else {
            return is_late.then(|| RunsEnd { conclusion: None, total_runs: 0, runs: Vec::new() });
        };
        let is_gathering = self.now.saturating_add(self.skew_ms) < newest + GATHERING_MS;
        let is_over = !is_gathering && runs.iter().all(|it| it.conclusion().is_some());
        is_over.then(|| self.describe(latest.into_values().collect()))
    }

    fn first_since(
        &mut self,
        mut runs: Vec<&WorkflowRun>,
        since: i64,
    ) -> Result<Option<RunsEnd>, Trouble> {
        runs.sort_by_key(|it| (it.updated_at, it.id));
        for run in runs {
            let is_recent = |time: Time| time.millis() + WINDING_UP_MS >= since;
            // A run that is cancelled in a queue ends with no job.
            if is_recent(run.run_started_at.unwrap_or(run.created_at))
                || self
                    .jobs(run)?
                    .iter()
                    .filter_map(|it| it.completed_at)
                    .max()
                    .is_none_or(is_recent)
            {
                return Ok(Some(self.describe(vec![run])));
            }
        }
        Ok(None)
    }

    fn jobs(&mut self, run: &WorkflowRun) -> Result<&[Job], Trouble> {
        Ok(match self.known_jobs.entry((run.id, run.attempt())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert((self.fetch_jobs)(run)?),
        })
    }

    fn describe(&mut self, mut runs: Vec<&WorkflowRun>) -> RunsEnd {
        runs.sort_by_key(|it| (Reverse(it.conclusion()), it.id));
        let described = Vec::from_iter(runs.iter().take(MOST_RUNS).map(|it| self.describe_run(it)));
        RunsEnd {
            conclusion: described.first().map(|it| it.conclusion),
            total_runs: runs.len().try_into().unwrap_or(u32::MAX),
            runs: described,
        }
    }

    fn describe_run(&mut self, run: &WorkflowRun) -> Run {
        let conclusion = run.conclusion().unwrap_or(Conclusion::Failure);
        let jobs = if conclusion > Conclusion::Success { self.jobs(run) } else { Ok(&[][..]) };
        // The result is known, and does not wait for its details.
        let unlisted = jobs.is_err().then(|| "(GitHub did not list the jobs)".to_owned());
        let has_failed = |it: &&Job| conclusion_of(&it.conclusion) > Some(Conclusion::Cancelled);
        let failed = Vec::from_iter(jobs.into_iter().flatten().filter(has_failed));
        let more = failed
            .len()
            .checked_sub(MOST_JOBS)
            .filter(|it| *it > 0)
            .map(|it| format!("and {it} more"));
        Run {
            run_id: run.id,
            run_attempt: run.attempt(),
            workflow: clipped(run.name.as_deref().unwrap_or_default(), NAME_BYTES),
            head_sha: clipped(&run.head_sha, NAME_BYTES),
            conclusion,
            url: clipped(&run.html_url, URL_BYTES),
            from_fork: run.is_from_fork(),
            failed_jobs: failed
                .iter()
                .take(MOST_JOBS)
                .map(|it| clipped(&it.name, NAME_BYTES))
                .chain(more.or(unlisted))
                .collect(),
        }
    }
}
