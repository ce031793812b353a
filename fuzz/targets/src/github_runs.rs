//! Whatever runs GitHub lists, the evidence fits a frame and has no control character.

use ipc::source::SourceReport;
use observers::github::runs::{Judge, WorkflowRun};
use spool::SecretName;
use spool::source::{Endpoint, Evidence, GithubSource, RunScope, RunsWatch};

pub fn check(bytes: &[u8]) {
    let Ok((runs, jobs)) = serde_json::from_slice::<(Vec<WorkflowRun>, serde_json::Value)>(bytes)
    else {
        return;
    };
    let source = GithubSource {
        api: Endpoint { url: String::new(), port: 1 },
        hostname: String::new(),
        repository: String::new(),
        repository_id: 1,
        workflow_id: None,
        refs: Vec::new(),
        conclusions: Vec::new(),
        credential_ref: SecretName::gh(),
    };
    let fetch_jobs =
        &mut |_: &WorkflowRun| Ok(serde_json::from_value(jobs.clone()).unwrap_or_default());
    let mut judge = Judge {
        source: &source,
        now: i64::MAX,
        skew_ms: 0,
        known_jobs: &mut Default::default(),
        fetch_jobs,
    };
    for scope in [
        RunScope::Commit { sha: "a".into(), appear_within_ms: 0 },
        RunScope::Branch { name: "main".into() },
    ] {
        let watch = RunsWatch {
            source: "ci".parse().unwrap(),
            repository: String::new(),
            scope,
            conclusions: Vec::new(),
        };
        let Some(end) = judge.end(&Vec::from_iter(&runs), &watch, 0).unwrap() else { continue };
        let texts =
            end.runs.iter().flat_map(|it| it.failed_jobs.iter().chain([&it.workflow, &it.url]));
        assert_eq!(texts.filter(|it| it.contains(spool::text::is_hostile)).count(), 0);
        ipc::codec::encode(&SourceReport::Seen(Evidence::Runs(end))).unwrap();
    }
}
