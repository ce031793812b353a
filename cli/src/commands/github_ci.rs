pub mod completed;

use std::num::NonZeroU64;
use std::path::PathBuf;

use ipc::source::{Answer, Question};
use observers::net::address;
use serde_json::{Value, json};
use spool::SourceName;
use spool::source::{Conclusion, Definition, Endpoint, GithubSource, Kind, Source};

use self::completed::Completed;
use crate::arming::{self, Flagged};
use crate::context::Context;
use crate::error::{Result, refuse};
use crate::output::Output;
use crate::sources::ask::{self, Asker};
use crate::sources::{Defined, Manage, Switch, check, secrets};

const KIND: Kind = Kind::GithubCi;
pub const PUBLIC_API: &str = "https://api.github.com";

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Define the repositories whose CI wakes may watch
    #[command(subcommand)]
    Source(SourceCommand),
    /// Wake when all runs of HEAD are over, or with --ref when a branch's next run is
    #[command(override_usage = "codex-wake github-ci completed [OPTIONS] -- <PROMPT>...")]
    Completed(Flagged<Completed>),
}

#[derive(clap::Subcommand)]
pub enum SourceCommand {
    /// Define a source, or replace its definition; without --repository, only switch it or renew its token
    Configure(Configure),
    #[command(flatten)]
    Manage(Manage),
}

#[derive(clap::Args)]
pub struct Configure {
    /// [default: the repository's name]
    #[arg(long, value_name = "NAME", required_unless_present = "repository")]
    source: Option<SourceName>,
    #[arg(long, value_name = "OWNER/NAME")]
    repository: Option<String>,
    /// [default: looked up]
    #[arg(long, value_name = "ID", requires = "repository")]
    repository_id: Option<NonZeroU64>,
    /// Only this workflow [default: all]
    #[arg(long, value_name = "ID", requires = "repository")]
    workflow_id: Option<NonZeroU64>,
    /// Only this branch; can be repeated [default: all]
    #[arg(long = "ref", value_name = "BRANCH", requires = "repository")]
    refs: Vec<String>,
    /// A conclusion that wakes may wait for; can be repeated [default: all]
    #[arg(long, requires = "repository")]
    conclusion: Vec<Conclusion>,
    /// The variable of this shell that holds a token, which is saved for the daemon; GH_CLI asks `gh`
    #[arg(long, default_value = "GH_CLI", value_name = "NAME", requires = "repository")]
    credential_ref: String,
    /// A file of NAME=value lines, in which this root's sources look for their secrets first
    #[arg(long, value_name = "PATH")]
    github_credential_file: Option<PathBuf>,
    /// For GitHub Enterprise, such as https://git.example.com/api/v3
    #[arg(long, default_value = PUBLIC_API, value_name = "URL", requires = "repository")]
    api_url: String,
    #[command(flatten)]
    switch: Switch,
}

pub fn run(context: &Context, command: Command) -> Result<Output> {
    match command {
        Command::Completed(Flagged { own, args }) => {
            arming::run_with_any_words(context, "github-ci completed", args, |context, _, _| {
                own.condition(context)
            })
        }
        Command::Source(SourceCommand::Manage(command)) => {
            Defined::load(context)?.manage(KIND, &command, entry, row)
        }
        Command::Source(SourceCommand::Configure(it)) => it.run(context),
    }
}

/// The name by which `gh` knows the server of an API.
pub fn hostname(api: &Endpoint) -> String {
    let host = address::host(api);
    let hosted =
        host.strip_prefix("api.").filter(|it| *it == "github.com" || it.ends_with(".ghe.com"));
    hosted.unwrap_or(&host).to_owned()
}

/// A repository's page or clone URL names it too.
fn owner_and_name(typed: &str) -> &str {
    let typed = typed.trim().trim_end_matches('/');
    let path = ["https://github.com/", "git@github.com:", "github.com/"]
        .iter()
        .find_map(|it| typed.strip_prefix(it));
    path.map_or(typed, |it| it.trim_end_matches(".git"))
}

impl Configure {
    fn run(&self, context: &Context) -> Result<Output> {
        let (defined, definition) = (Defined::load(context)?, self.definition()?);
        let usual_name = || definition.as_ref()?.repository.split_once('/')?.1.parse().ok();
        let Some(name) = self.source.clone().or_else(usual_name) else {
            refuse!("the repository's name cannot be the source's; add --source NAME");
        };
        let mut source =
            defined.draft(KIND, &name, &self.switch, definition.map(Definition::GithubCi))?;
        if let Some(path) = &self.github_credential_file {
            let grant =
                secrets::credential_file(context, &spool::Root::at(&source.wake_root)?, path)?;
            secrets::use_credential_file(&grant, &context.places)?;
        }
        if self.repository.is_some() && self.repository_id.is_none() {
            look_up(context, &mut source)
                .map_err(|error| format!("{error}; or give --repository-id"))?;
        }
        defined.configure(source)
    }

    fn definition(&self) -> Result<Option<GithubSource>> {
        let Some(repository) = self.repository.as_deref().map(owner_and_name) else {
            return Ok(None);
        };
        check::repository(repository)?;
        let api = check::endpoint("--api-url", &self.api_url)?;
        let full_ref =
            |typed: &String| Ok(format!("{}{}", GithubSource::BRANCHES, check::branch(typed)?));
        Ok(Some(GithubSource {
            hostname: hostname(&api),
            api,
            repository: repository.to_owned(),
            repository_id: self.repository_id.map_or(0, NonZeroU64::get),
            workflow_id: self.workflow_id.map(NonZeroU64::get),
            refs: self.refs.iter().map(full_ref).collect::<Result<_>>()?,
            conclusions: self.conclusion.clone(),
            credential_ref: check::secret_name("--credential-ref", &self.credential_ref)?,
        }))
    }
}

/// This also shows that the token works, and follows a repository that has been renamed.
fn look_up(context: &Context, source: &mut Source) -> Result<()> {
    let token = secrets::gather(source, secrets::from_shell)?.pop().map(|it| it.1);
    let answer = Asker::new(context, source, token)?.ask(Question::Repository)?;
    let (Answer::Repository { id, full_name }, Definition::GithubCi(it)) =
        (answer, &mut source.definition)
    else {
        return Err(ask::unfit());
    };
    check::repository(&full_name)?;
    (it.repository_id, it.repository) = (id, full_name);
    Ok(())
}

fn entry(source: &Source) -> Value {
    let Definition::GithubCi(it) = &source.definition else { return json!({}) };
    json!({
        "repository": it.repository,
        "repository_id": it.repository_id,
        "workflow_id": it.workflow_id,
        "refs": it.refs,
        "conclusions": it.conclusions,
        "hostname": it.hostname,
        "api_url": it.api.url,
    })
}

fn row(source: &Source) -> String {
    let workflow =
        entry(source)["workflow_id"].as_u64().map_or("all".to_owned(), |it| it.to_string());
    format!(
        "source={} enabled={} repository={} workflow_id={workflow}",
        source.name,
        source.enabled,
        source.definition.subject()
    )
}
