use std::process::{Command, Stdio};
use std::time::Duration;

use spool::source::{Conclusion, Definition, RunScope, RunsWatch};
use spool::text::quoted;
use spool::{Predicate, SourceName, json};

use super::KIND;
use crate::arming::Condition;
use crate::context::Context;
use crate::duration;
use crate::error::{Result, refuse};
use crate::sources::{Defined, ask, check};

#[derive(clap::Args)]
#[group(skip)]
pub struct Completed {
    /// [default: the only one]
    #[arg(long, value_name = "NAME")]
    source: Option<SourceName>,
    /// Wait for all runs of this commit, also those that are over already
    #[arg(long, default_value = "HEAD", value_name = "REV")]
    commit: String,
    /// Wake, and say so, if the commit has no run after this long
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = duration::parse)]
    appear_within: Duration,
    /// Wait for the next run of this branch to end instead
    #[arg(long = "ref", value_name = "BRANCH", conflicts_with_all = ["commit", "appear_within"])]
    branch: Option<String>,
    /// Wake only for this one, such as failure; can be repeated [default: all that the source has]
    #[arg(long)]
    conclusion: Vec<Conclusion>,
}

impl Completed {
    pub fn condition(&self, context: &Context) -> Result<Condition> {
        let defined = Defined::of(context, context.root.clone());
        let source = defined.chosen(KIND, self.source.as_ref())?;
        let Definition::GithubCi(github) = &source.definition else { return Err(ask::unfit()) };
        let mut conclusions =
            if self.conclusion.is_empty() { &github.conclusions } else { &self.conclusion }.clone();
        conclusions.sort();
        conclusions.dedup();
        let (scope, warning) = match &self.branch {
            Some(typed) => (RunScope::Branch { name: check::branch(typed)?.to_owned() }, None),
            None => {
                let sha = commit(context, self.commit.trim())?;
                let is_unpushed = git(
                    context,
                    &["for-each-ref", "--count=1", "--contains", &sha, "refs/remotes"],
                )
                .is_some_and(|it| it.is_empty());
                let warning = is_unpushed.then(|| {
                    format!(
                        "{sha:.10} is on no remote branch, so it may get no run; run `git push`"
                    )
                });
                (
                    RunScope::Commit {
                        sha,
                        appear_within_ms: self.appear_within.as_millis().try_into()?,
                    },
                    warning,
                )
            }
        };
        let watch = RunsWatch {
            source: source.name.clone(),
            repository: github.repository.clone(),
            scope,
            conclusions,
        };
        let intent = json::line(&("github-ci", &watch));
        Ok(Condition {
            warnings: Vec::from_iter(warning),
            ..defined.condition(Predicate::GithubRuns(watch.into()), intent)?
        })
    }
}

fn commit(context: &Context, revision: &str) -> Result<String> {
    let is_sha =
        |it: &str| [40, 64].contains(&it.len()) && it.bytes().all(|it| it.is_ascii_hexdigit());
    if is_sha(revision) {
        return Ok(revision.to_lowercase());
    }
    let peeled = format!("{revision}^{{commit}}");
    let resolve = || git(context, &["rev-parse", "--verify", "-q", "--end-of-options", &peeled]);
    // With a colon, git reads the index and the trees. No commit's name needs one.
    match (!revision.contains(':')).then(resolve).flatten() {
        Some(sha) if is_sha(&sha) => Ok(sha),
        _ => refuse!(
            "git knows no commit {} here; give a whole hash with --commit, or a branch with --ref",
            quoted(revision)
        ),
    }
}

/// The MCP server runs this outside any sandbox, in a repository that the agent may have made. Its
/// config can name a program in two places that these commands reach: a transport, for an object
/// that is missing, and the index's monitor.
fn git(context: &Context, arguments: &[&str]) -> Option<String> {
    let output = Command::new(context.writable().find("git".as_ref()).ok()?)
        .args(["--no-pager", "-c", "core.fsmonitor=false", "-c", "safe.bareRepository=explicit"])
        .args(arguments)
        .current_dir(&context.cwd)
        .envs([("GIT_NO_LAZY_FETCH", "1"), ("GIT_ALLOW_PROTOCOL", "")])
        .stdin(Stdio::null())
        .output()
        .ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
