//! A GitHub Enterprise server with one repository. Requests and objects are checked against GitHub's
//! published description; paging, ETags and quota follow its guide to the REST API.

mod description;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use self::description::{Description, merged};
use crate::{Answer, Lab, Web, WebRequest, exchange};

pub const GITHUB_TOKEN: &str = "ghp_exampleTokenOfTheLab0123456789";
pub const REPOSITORY: &str = "example/app";
pub const REPOSITORY_ID: u64 = 4711;
/// The most results of one search.
const MOST_RESULTS: usize = 1000;

#[derive(Clone)]
pub struct CiRun {
    pub workflow: u64,
    pub branch: String,
    pub sha: String,
    pub attempt: u32,
    /// `None` while it runs.
    pub conclusion: Option<&'static str>,
    pub is_from_fork: bool,
    pub created: SystemTime,
    /// When its jobs ended.
    pub ended: SystemTime,
    pub updated: SystemTime,
    pub jobs: Vec<(String, &'static str)>,
    pub has_started: bool,
}

impl CiRun {
    /// One of `main` that began five minutes ago.
    pub fn running(workflow: u64, sha: &str) -> Self {
        let created = SystemTime::now() - Duration::from_secs(300);
        let (branch, sha) = ("main".into(), sha.into());
        Self {
            workflow,
            branch,
            sha,
            attempt: 1,
            conclusion: None,
            is_from_fork: false,
            created,
            ended: created,
            updated: created,
            jobs: Vec::new(),
            has_started: true,
        }
    }

    /// The same, over for five minutes.
    pub fn over(workflow: u64, sha: &str, conclusion: &'static str) -> Self {
        Self { conclusion: Some(conclusion), ..Self::running(workflow, sha) }
    }

    pub fn end(&mut self, conclusion: &'static str) {
        (self.conclusion, self.ended, self.updated) =
            (Some(conclusion), SystemTime::now(), SystemTime::now());
    }
}

pub struct GithubState {
    /// A run's id is its place, from 1.
    pub runs: Vec<CiRun>,
    pub hooks: BTreeMap<u64, Value>,
    pub token: String,
    pub name: String,
    /// Requests that have counted against the hourly limit.
    pub quota_used: usize,
    /// Given to every request, for as long as it is set.
    pub outage: Option<Answer>,
    /// Requests whose target has this get a 502.
    pub broken: Option<&'static str>,
    /// Given to a write, after it has been carried out.
    pub after_write: Option<Answer>,
    base: String,
    description: Description,
    blanks: [Value; 2],
}

pub struct Github {
    pub web: Web,
    state: Arc<Mutex<GithubState>>,
}

fn stamp(time: SystemTime) -> String {
    format!("{:.0}", Timestamp::try_from(time).expect("a time"))
}

impl Github {
    pub fn start(lab: &Lab) -> Self {
        let web = Web::start(Answer::Stall);
        let description = Description::read(&lab.path("tools/github/api.github.com.json"));
        let state = GithubState {
            runs: Vec::new(),
            hooks: BTreeMap::new(),
            token: GITHUB_TOKEN.into(),
            name: REPOSITORY.into(),
            quota_used: 0,
            outage: None,
            broken: None,
            after_write: None,
            base: web.url("/api/v3"),
            blanks: ["workflow-run", "job"].map(|name| description.blank(name)),
            description,
        };
        let run = CiRun::over(1, "", "success");
        state.description.check_object("workflow-run", &run_fields(1, &run));
        state.description.check_object("job", &job_fields(&run, "", ""));
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        web.handle(move |request| shared.lock().expect("a sound mock").answer(request));
        Self { web, state }
    }

    pub fn state(&self) -> MutexGuard<'_, GithubState> {
        self.state.lock().expect("no request that the description forbids")
    }

    /// Returns its id.
    pub fn add(&self, run: CiRun) -> usize {
        let mut state = self.state();
        state.runs.push(run);
        state.runs.len()
    }

    pub fn end(&self, id: usize, conclusion: &'static str) {
        self.state().runs[id - 1].end(conclusion);
    }

    /// Defines the source `app` as a person would, with more flags.
    pub fn configure(&self, lab: &Lab, flags: &str) {
        let (api, token) = (self.web.url("/api/v3"), self.state().token.clone());
        lab.sh(&format!("CI_TOKEN={token} codex-wake github-ci source configure --repository {REPOSITORY} --api-url {api} --credential-ref CI_TOKEN {flags}"));
    }
}

/// The body of a `workflow_run` delivery, as far as a listener reads it.
pub fn run_event(action: &str, id: usize, updated: SystemTime) -> String {
    json!({"action": action, "workflow_run": {"id": id, "updated_at": stamp(updated)}, "repository": {"id": REPOSITORY_ID}}).to_string()
}

/// Returns the status and the word of the answer.
pub fn deliver(port: u16, secret: &str, event: &str, number: usize, body: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("a key").chain_update(body);
    let request = format!(
        "POST /github/webhook HTTP/1.1\r\nHost: hooks.example\r\nContent-Length: {}\r\nX-GitHub-Event: {event}\r\n\
         X-GitHub-Delivery: 72d3162e-cc78-11e3-81ab-{number:012}\r\nX-Hub-Signature-256: sha256={}\r\n\r\n{body}",
        body.len(),
        hex::encode(mac.finalize().into_bytes())
    );
    let answer = exchange(port, request.as_bytes());
    format!(
        "{} {}",
        answer.split(' ').nth(1).unwrap_or_default(),
        answer.lines().last().unwrap_or_default()
    )
}

fn run_fields(id: usize, run: &CiRun) -> Value {
    json!({
        "id": id,
        "name": format!("Workflow {}", run.workflow),
        "workflow_id": run.workflow,
        "event": if run.is_from_fork { "pull_request" } else { "push" },
        "head_branch": run.branch,
        "head_sha": run.sha,
        "run_attempt": run.attempt,
        "status": run.conclusion.map_or("in_progress", |_| "completed"),
        "conclusion": run.conclusion,
        "html_url": format!("https://git.example/{REPOSITORY}/actions/runs/{id}"),
        "created_at": stamp(run.created),
        "run_started_at": stamp(run.created),
        "updated_at": stamp(run.updated),
        "repository": {"id": REPOSITORY_ID},
        "head_repository": {"id": REPOSITORY_ID + u64::from(run.is_from_fork)},
    })
}

fn job_fields(run: &CiRun, name: &str, conclusion: &str) -> Value {
    json!({"name": name, "status": "completed", "conclusion": conclusion, "completed_at": stamp(run.ended)})
}

type Query = HashMap<String, String>;

impl GithubState {
    fn answer(&mut self, request: &WebRequest) -> Answer {
        assert!(
            request.header("user-agent").is_some()
                && request.header("x-github-api-version").is_some()
        );
        let refusal = |status, message: &str| Answer::json(status, &json!({"message": message}));
        let target = request.target.strip_prefix("/api/v3").expect("a path of the API");
        let by_id = format!("/repositories/{REPOSITORY_ID}");
        if let Some(answer) = &self.outage {
            return answer.clone();
        } else if self.broken.is_some_and(|it| target.contains(it)) {
            return refusal(502, "Bad Gateway");
        } else if request.header("authorization") != Some(&format!("Bearer {}", self.token)) {
            return refusal(401, "Bad credentials");
        }
        let rest = match (
            target.strip_prefix(&format!("/repos/{}", self.name)).or(target.strip_prefix(&by_id)),
            target.strip_prefix(&format!("/repos/{REPOSITORY}")),
        ) {
            (Some(rest), _) => rest,
            (None, Some(rest)) => {
                return refusal(301, "Moved Permanently")
                    .with("location", format!("{}{by_id}{rest}", self.base));
            }
            (None, None) => return refusal(404, "Not Found"),
        };
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let decoded =
            |it: &str| percent_encoding::percent_decode_str(it).decode_utf8_lossy().into_owned();
        let pairs: Query = query
            .split('&')
            .filter_map(|it| it.split_once('='))
            .map(|(key, value)| (key.into(), decoded(value)))
            .collect();
        let body = serde_json::from_slice(&request.body).unwrap_or_default();
        let (route, mut answer, has_more) =
            self.route(&request.method, &Vec::from_iter(path.split('/').skip(1)), &pairs, &body);
        self.description.check(
            &request.method,
            &format!("/repos/{{owner}}/{{repo}}{route}"),
            &pairs,
            &body,
        );

        if has_more {
            let next = pairs.get("page").map_or(1, |it| it.parse().expect("a number")) + 1;
            let url = format!(
                "{}{by_id}{path}?{}&page=",
                self.base,
                query.split("&page=").next().unwrap_or_default()
            );
            answer =
                answer.with("link", format!(r#"<{url}1>; rel="first", <{url}{next}>; rel="next""#));
        }
        if let (Answer::Whole { status: 200, body, .. }, "GET") = (&answer, &*request.method) {
            let etag = format!("W/\"{}\"", hex::encode(Sha256::digest(body)));
            if request.header("if-none-match") == Some(&etag) {
                return Answer::status(304);
            }
            answer = answer.with("etag", etag);
        }
        self.quota_used += 1;
        self.after_write.clone().filter(|_| request.method != "GET").unwrap_or(answer)
    }

    /// The route as the description names it, the answer, and whether another page follows.
    fn route(
        &mut self,
        method: &str,
        path: &[&str],
        query: &Query,
        body: &Value,
    ) -> (&'static str, Answer, bool) {
        let number = |name: &str, usual: usize| {
            query.get(name).map_or(usual, |it| it.parse().expect("a number"))
        };
        let (size, page) = (number("per_page", 30).min(100), number("page", 1));
        let paged = |route, key: &str, total: usize, item: &dyn Fn(usize) -> Value| {
            let end = total.min(MOST_RESULTS);
            let items = Vec::from_iter(((page - 1) * size..end.min(page * size)).map(item));
            let body = if key.is_empty() {
                json!(items)
            } else {
                json!({"total_count": total, key: items})
            };
            (route, Answer::json(200, &body), page * size < end)
        };
        let runs = |route, workflow: Option<&str>| {
            let is = |name: &str, value: &str| query.get(name).is_none_or(|it| it == value);
            let is_listed = |(_, it): &(usize, &CiRun)| {
                is("branch", &it.branch)
                    && is("head_sha", &it.sha)
                    && is("status", it.conclusion.map_or("in_progress", |_| "completed"))
                    && workflow.is_none_or(|id| id == it.workflow.to_string())
            };
            let found = Vec::from_iter(self.runs.iter().enumerate().rev().filter(is_listed));
            paged(route, "workflow_runs", found.len(), &|at| {
                merged(self.blanks[0].clone(), &run_fields(found[at].0 + 1, found[at].1))
            })
        };
        let hook = "/hooks/{hook_id}";
        match (method, path) {
            (_, []) => {
                let fields = json!({"id": REPOSITORY_ID, "full_name": self.name});
                (
                    "",
                    Answer::json(200, &merged(self.description.blank("full-repository"), &fields)),
                    false,
                )
            }
            (_, ["actions", "runs"]) => runs("/actions/runs", None),
            (_, ["actions", "workflows", id, "runs"]) => {
                runs("/actions/workflows/{workflow_id}/runs", Some(id))
            }
            (_, ["actions", "runs", id, "attempts", attempt, "jobs"]) => {
                let run = &self.runs[id.parse::<usize>().expect("an id") - 1];
                assert_eq!(*attempt, run.attempt.to_string());
                let set_up = run.has_started.then(|| ("set up".to_owned(), "success"));
                let jobs = Vec::from_iter(run.jobs.iter().cloned().chain(set_up));
                let route = "/actions/runs/{run_id}/attempts/{attempt_number}/jobs";
                paged(route, "jobs", jobs.len(), &|at| {
                    merged(self.blanks[1].clone(), &job_fields(run, &jobs[at].0, jobs[at].1))
                })
            }
            ("GET", ["hooks"]) => {
                let ids = Vec::from_iter(self.hooks.keys());
                paged("/hooks", "", ids.len(), &|at| self.shown_hook(*ids[at]))
            }
            ("POST", ["hooks"]) => {
                let id = self.hooks.keys().last().map_or(1, |it| it + 1);
                self.hooks.insert(id, body.clone());
                ("/hooks", Answer::json(201, &self.shown_hook(id)), false)
            }
            ("PATCH", ["hooks", id]) => {
                let id = id.parse().expect("an id");
                self.hooks.insert(id, body.clone()).expect("a hook");
                (hook, Answer::json(200, &self.shown_hook(id)), false)
            }
            ("DELETE", ["hooks", id]) => {
                self.hooks.remove(&id.parse().expect("an id")).expect("a hook");
                (hook, Answer::status(204), false)
            }
            _ => panic!("the mock has no {method} {path:?}"),
        }
    }

    fn shown_hook(&self, id: u64) -> Value {
        let mut hook = merged(
            self.description.blank("hook"),
            &merged(self.hooks[&id].clone(), &json!({"id": id})),
        );
        if let Some(secret) = hook["config"].get_mut("secret") {
            *secret = "********".into();
        }
        hook
    }
}
