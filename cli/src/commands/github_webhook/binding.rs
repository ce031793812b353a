//! What we mean a listener's hook to be, and what we have done about it. Only commands read this.

use std::num::NonZeroU64;
use std::path::PathBuf;

use observers::net::address;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use spool::source::{Kind, Source};
use spool::{Dir, SecretName, SourceName, digest, json};

use super::provider::{Inventory, Provider};
use super::{KIND, listener_of};
use crate::context::require_person;
use crate::error::{Result, refuse};
use crate::operate::remove_file;
use crate::output::Output;
use crate::sources::{Defined, Named, check, report};

const MOST_RECEIPTS: usize = 32;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say what the hook should be; nothing is sent to GitHub
    Configure(Configure),
    /// Show that
    Show(Named),
    /// Compare it with GitHub's hooks; exit 1 unless they agree
    Status(Named),
    /// Say what would make them agree, or with --apply do it
    Reconcile {
        #[command(flatten)]
        named: Named,
        /// Create or update the hook
        #[arg(long)]
        apply: bool,
        /// The default
        #[arg(long, conflicts_with = "apply")]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub struct Configure {
    #[arg(long, value_name = "NAME")]
    source: SourceName,
    /// The public https URL that leads to the listener
    #[arg(long, value_name = "URL")]
    callback_url: String,
    /// A label of your own
    #[arg(long, default_value = "default", value_name = "LABEL")]
    installation_id: String,
    /// [default: the github-ci source's, which it must be]
    #[arg(long, value_name = "OWNER/NAME")]
    repository: Option<String>,
    /// [default: the same]
    #[arg(long, value_name = "ID")]
    repository_id: Option<NonZeroU64>,
    /// The variable that holds a token which may manage hooks; it is never saved. GH_CLI asks `gh`
    #[arg(long, default_value = "GH_CLI", value_name = "NAME")]
    credential_ref: String,
    /// Let go of a hook that is gone, or was made for another repository
    #[arg(long)]
    forget_hook: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Lifecycle {
    Unmanaged,
    Creating,
    Active,
    Updating,
    Unknown,
    Disabled,
    Deleted,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Binding {
    pub schema_version: u64,
    pub installation_id: String,
    pub repository: String,
    pub repository_id: u64,
    pub callback_url: String,
    pub credential_ref: SecretName,
    /// The one hook that is ours. No other is ever changed.
    pub provider_hook_id: Option<u64>,
    pub lifecycle: Lifecycle,
    /// Counts the changes to this file.
    pub generation: u64,
    /// Which of the listener's secrets the hook was last given.
    pub secret_generation: u32,
    pub receipts: Vec<Receipt>,
}

/// One write to GitHub.
#[derive(Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub operation_id: String,
    pub operation: Operation,
    pub state: Proof,
    pub generation: u64,
    pub inventory: Option<Inventory>,
    pub hook_id: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Operation {
    #[value(skip)]
    Create,
    #[value(skip)]
    Update,
    Disable,
    Delete,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Proof {
    /// GitHub's list shows it.
    Proven,
    Refused,
    Unknown,
}

fn folder(defined: &Defined) -> PathBuf {
    defined.context.places.config.join("bindings.d")
}

impl Binding {
    pub fn load(defined: &Defined, listener: &Source) -> Result<Option<Self>> {
        let Ok(folder) = Dir::open(&folder(defined)) else { return Ok(None) };
        Ok(folder.read_json(listener.id().file_name())?)
    }

    pub fn get(defined: &Defined, listener: &Source) -> Result<Self> {
        let name = &listener.name;
        Ok(Self::load(defined, listener)?.ok_or_else(|| {
            format!("{name} has no binding; make one with `codex-wake github-webhook binding configure --source {name} --callback-url URL`")
        })?)
    }

    pub fn save(&mut self, defined: &Defined, listener: &Source) -> Result<()> {
        self.generation += 1;
        self.receipts.drain(..self.receipts.len().saturating_sub(MOST_RECEIPTS));
        Ok(Dir::create(&folder(defined))?
            .replace(&listener.id().file_name(), &json::pretty(self))?)
    }

    pub fn forget(defined: &Defined, listener: &Source) -> Result<()> {
        remove_file(&folder(defined).join(listener.id().file_name())).map(drop)
    }

    pub fn check(&self) -> Result<()> {
        let callback = check::endpoint("--callback-url", &self.callback_url)?;
        let has_path = callback.url.splitn(4, '/').nth(3).is_some_and(|it| !it.is_empty());
        if address::is_plain(&callback) || !has_path {
            refuse!(
                "--callback-url is https with a path, such as https://hooks.example.com/github/webhook"
            );
        }
        check::repository(&self.repository)
    }

    pub fn described(&self, listener: &Source) -> Result<Value> {
        let desired =
            (self.repository_id, &self.callback_url, listener_of(listener)?.secret_generation);
        Ok(json!({
            "owner_id": listener.id().to_string(),
            "installation_id": self.installation_id,
            "source_instance": listener.name,
            "repository": self.repository,
            "repository_id": self.repository_id,
            "callback_url": self.callback_url,
            "events": ["workflow_run"],
            "provider_hook_id": self.provider_hook_id,
            "lifecycle": self.lifecycle,
            "generation": self.generation,
            "desired_fingerprint": digest(json::line(&desired)),
        }))
    }

    fn output(&self, listener: &Source, as_json: bool) -> Result<Output> {
        let described = self.described(listener)?;
        let hook = self.provider_hook_id.map_or("none".to_owned(), |it| it.to_string());
        let lifecycle = described["lifecycle"].as_str().unwrap_or_default();
        let line = format!(
            "source={} lifecycle={lifecycle} repository={} hook_id={hook}",
            listener.name, self.repository
        );
        Ok(if as_json { report(&described, true) } else { Output::default().line(line) })
    }
}

pub fn run(defined: &Defined, command: &Command) -> Result<Output> {
    match command {
        Command::Configure(it) => it.run(defined),
        Command::Show(it) => {
            let listener = defined.get(KIND, &it.name)?;
            Binding::get(defined, listener)?.output(listener, it.json)
        }
        Command::Status(named) => reconcile(defined, named, Mode::Status),
        Command::Reconcile { named, apply, .. } => {
            reconcile(defined, named, if *apply { Mode::Apply } else { Mode::DryRun })
        }
    }
}

impl Configure {
    fn run(&self, defined: &Defined) -> Result<Output> {
        require_person("define a hook")?;
        let listener = defined.get(KIND, &self.source)?;
        let github = super::provider::github_of(defined.get(Kind::GithubCi, &self.source)?)?;
        let (repository, repository_id) = (github.repository.clone(), github.repository_id);
        if self.repository.as_ref().is_some_and(|it| !it.eq_ignore_ascii_case(&repository))
            || self.repository_id.is_some_and(|it| it.get() != repository_id)
        {
            refuse!(
                "source {} is for {repository}, id {repository_id}; leave out --repository and --repository-id",
                self.source
            );
        }
        let earlier = Binding::load(defined, listener)?;
        let hooked =
            earlier.as_ref().filter(|it| it.provider_hook_id.is_some() && !self.forget_hook);
        if let Some(it) = hooked.filter(|it| it.repository_id != repository_id) {
            refuse!(
                "its hook is in {}; delete that with `codex-wake github-webhook cleanup`, or add --forget-hook",
                it.repository
            );
        }
        let mut binding = Binding {
            schema_version: 1,
            installation_id: spool::text::note(&self.installation_id),
            repository,
            repository_id,
            callback_url: self.callback_url.trim().to_owned(),
            credential_ref: check::secret_name("--credential-ref", &self.credential_ref)?,
            provider_hook_id: hooked.and_then(|it| it.provider_hook_id),
            lifecycle: hooked.map_or(Lifecycle::Unmanaged, |it| it.lifecycle),
            secret_generation: hooked.map_or(0, |it| it.secret_generation),
            generation: earlier.as_ref().map_or(0, |it| it.generation),
            receipts: earlier.map(|it| it.receipts).unwrap_or_default(),
        };
        binding.check()?;
        binding.save(defined, listener)?;
        binding.output(listener, self.json)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Status,
    DryRun,
    Apply,
}

fn reconcile(defined: &Defined, named: &Named, mode: Mode) -> Result<Output> {
    let mut provider = Provider::open(defined, &named.name)?;
    let inventory = provider.take_stock()?.inventory;
    let (action, operation) = match inventory {
        Inventory::Exact => ("NOOP", None),
        Inventory::Absent => ("WRITE", Some(Operation::Create)),
        Inventory::Drifted => ("WRITE", Some(Operation::Update)),
        _ => ("READ_ONLY", None),
    };
    let plan = json!({"inventory": inventory, "action": action, "operation": operation, "hook_id": provider.binding.provider_hook_id});
    let mut result = json!({"mode": mode, "plan": plan});
    let (mut is_well, mut advice) = (
        inventory == Inventory::Exact || mode == Mode::DryRun && operation.is_some(),
        inventory.advice(&named.name),
    );
    if let Some(operation) = operation.filter(|_| mode == Mode::Apply) {
        let (receipt, why) = provider.write(operation)?;
        (is_well, advice, result["receipt"]) =
            (receipt.state == Proof::Proven, why, json!(receipt));
    }
    result["binding"] = provider.binding.described(provider.listener)?;
    Ok(report(&result, named.json).answering(is_well).noting(advice))
}
