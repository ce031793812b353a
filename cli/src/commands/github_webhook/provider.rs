//! Reads a binding's hooks at GitHub, and changes the one that is ours.

use ipc::hooks::{Hook, HookChange};
use ipc::source::{Answer, Question, Secret};
use serde::{Deserialize, Serialize};
use spool::source::{Definition, GithubSource, Kind, Source};
use spool::{SourceName, random_hex};

use super::binding::{Binding, Lifecycle, Operation, Proof, Receipt};
use super::{KIND, listener_of};
use crate::context::require_person;
use crate::error::{Result, refuse};
use crate::sources::ask::{self, Asker};
use crate::sources::{Defined, secrets};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Inventory {
    Exact,
    Absent,
    Drifted,
    /// A hook that is not ours has our URL.
    Collision,
    Duplicate,
    /// Ours has been deleted.
    Missing,
}

impl Inventory {
    pub fn advice(self, name: &SourceName) -> Option<String> {
        let binding = "codex-wake github-webhook binding";
        Some(match self {
            Self::Exact => return None,
            Self::Absent | Self::Drifted => format!("nothing was written; do that with `{binding} reconcile {name} --apply`"),
            Self::Collision | Self::Duplicate => {
                "a hook that is not known to be ours has the URL, and is left alone; delete it in the repository's settings".to_owned()
            }
            Self::Missing => format!("our hook is gone; begin anew with `{binding} configure --source {name} --callback-url URL --forget-hook`"),
        })
    }
}

pub struct Stock {
    pub inventory: Inventory,
    pub ours: Option<Hook>,
}

pub struct Provider<'a> {
    defined: &'a Defined<'a>,
    pub listener: &'a Source,
    pub binding: Binding,
    asker: Asker,
}

pub fn github_of(source: &Source) -> Result<&GithubSource> {
    let Definition::GithubCi(github) = &source.definition else { return Err(ask::unfit()) };
    Ok(github)
}

impl<'a> Provider<'a> {
    pub fn open(defined: &'a Defined, name: &SourceName) -> Result<Self> {
        let (listener, polled) = (defined.get(KIND, name)?, defined.get(Kind::GithubCi, name)?);
        let binding = Binding::get(defined, listener)?;
        let github = GithubSource {
            repository: binding.repository.clone(),
            credential_ref: binding.credential_ref.clone(),
            ..github_of(polled)?.clone()
        };
        let source = Source { definition: Definition::GithubCi(github), ..polled.clone() };
        let token = secrets::gather(&source, secrets::from_shell)?.pop().map(|it| it.1);
        if let (None, Some(name)) =
            (&token, secrets::missing(&source, &defined.context.places).first())
        {
            refuse!("{name} is not set in this shell; export it and run this again");
        }
        Ok(Self { defined, listener, binding, asker: Asker::new(defined.context, &source, token)? })
    }

    pub fn take_stock(&self) -> Result<Stock> {
        let id = self.binding.provider_hook_id;
        let Answer::Hooks(hooks) =
            self.asker.ask(Question::Hooks { url: self.binding.callback_url.clone(), id })?
        else {
            return Err(ask::unfit());
        };
        let ours = hooks.iter().find(|it| Some(it.id) == id).cloned();
        let has_secret =
            self.binding.secret_generation == listener_of(self.listener)?.secret_generation;
        let inventory = match (&ours, hooks.len()) {
            (_, 2..) => Inventory::Duplicate,
            (None, 1) => Inventory::Collision,
            (None, _) if id.is_some() => Inventory::Missing,
            (None, _) => Inventory::Absent,
            (Some(it), _) if it.has_our_url && it.is_active && it.is_set_up && has_secret => {
                Inventory::Exact
            }
            (Some(_), _) => Inventory::Drifted,
        };
        Ok(Stock { inventory, ours })
    }

    /// The listener's own, so that the two cannot differ.
    fn secret(&self) -> Result<Secret> {
        ask::secrets_of(self.defined.context, self.listener)?
            .into_iter()
            .next()
            .ok_or_else(ask::unfit)
    }

    /// Saves the intent, writes once, and reads back. Returns also why it is not proven, if it is not.
    pub fn write(&mut self, operation: Operation) -> Result<(Receipt, Option<String>)> {
        require_person("write to GitHub")?;
        let (id, url, before) = (
            self.binding.provider_hook_id,
            self.binding.callback_url.clone(),
            self.binding.lifecycle,
        );
        let change = match (operation, id) {
            (Operation::Delete, Some(id)) => HookChange::Delete { id },
            _ => HookChange::Set {
                id,
                url,
                secret: self.secret()?,
                is_active: operation != Operation::Disable,
            },
        };
        self.binding.lifecycle = id.map_or(Lifecycle::Creating, |_| Lifecycle::Updating);
        self.binding.save(self.defined, self.listener)?;

        let (state, inventory, why) = match self.asker.ask(Question::ChangeHook(change)) {
            Ok(Answer::Refused(trouble)) => {
                (Proof::Refused, None, Some(format!("GitHub has changed nothing: {trouble}")))
            }
            Ok(Answer::Changed(hook)) => self.read_back(operation, hook)?,
            Ok(_) => return Err(ask::unfit()),
            Err(error) => (Proof::Unknown, None, Some(self.unclear(&error))),
        };
        self.binding.lifecycle = match (state, operation) {
            (Proof::Refused, _) => before,
            (Proof::Unknown, _) => Lifecycle::Unknown,
            (Proof::Proven, Operation::Create | Operation::Update) => Lifecycle::Active,
            (Proof::Proven, Operation::Disable) => Lifecycle::Disabled,
            (Proof::Proven, Operation::Delete) => Lifecycle::Deleted,
        };
        let (generation, hook_id) = (self.binding.generation, self.binding.provider_hook_id);
        let receipt = Receipt {
            operation_id: random_hex::<8>()?,
            operation,
            state,
            generation,
            inventory,
            hook_id,
        };
        if self.binding.lifecycle == Lifecycle::Deleted {
            self.binding.provider_hook_id = None;
        }
        self.binding.receipts.push(receipt.clone());
        self.binding.save(self.defined, self.listener)?;
        Ok((receipt, why))
    }

    fn read_back(
        &mut self,
        operation: Operation,
        written: Option<Hook>,
    ) -> Result<(Proof, Option<Inventory>, Option<String>)> {
        if let Some(hook) = written {
            self.binding.provider_hook_id = Some(hook.id);
            self.binding.secret_generation = listener_of(self.listener)?.secret_generation;
            self.binding.save(self.defined, self.listener)?;
        }
        let Stock { inventory, ours } = match self.take_stock() {
            Ok(stock) => stock,
            Err(error) => return Ok((Proof::Unknown, None, Some(self.unclear(&error)))),
        };
        let is_done = match operation {
            Operation::Create | Operation::Update => inventory == Inventory::Exact,
            Operation::Disable => ours.is_some_and(|it| !it.is_active),
            Operation::Delete => ours.is_none(),
        };
        let why = (!is_done).then(|| self.unclear(&"GitHub's list does not show it"));
        Ok((if is_done { Proof::Proven } else { Proof::Unknown }, Some(inventory), why))
    }

    fn unclear(&self, why: &dyn std::fmt::Display) -> String {
        let name = &self.listener.name;
        format!(
            "the write may or may not have happened ({why}), and is not repeated; see `codex-wake github-webhook binding status {name}`"
        )
    }
}
