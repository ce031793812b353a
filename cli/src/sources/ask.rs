//! Puts one question to a source. This program opens no network socket: it starts the same confined
//! workers as the daemon does.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use broker::launcher::{self, Program, network_argument};
use broker::session::Session;
use ipc::launch::Worker;
use ipc::source::{Answer, Question, Secret, Secrets, SourceReport, SourceTask};
use ipc::{FromWorker, Ticket, ToWorker, WorkerLink};
use policy::Role;
use policy::grants::Grants;
use serde::Serialize;
use serde::de::DeserializeOwned;
use spool::source::{Cause, Source, Trouble};

use crate::context::Context;
use crate::error::{Result, refuse};

pub struct Asker {
    source: Source,
    secrets: Vec<Secret>,
}

/// Returns the worker's first report.
pub fn converse<Task: Serialize, Report: DeserializeOwned>(
    worker: Worker,
    arguments: Vec<PathBuf>,
    tasks: Vec<Task>,
) -> Result<Report> {
    let (role, (link, its_end)) = (Role::from(worker), WorkerLink::<Task, Report>::pair()?);
    let name = launcher::program_of(role);
    let child = (Program::beside_ours(name)?.confined(name, role, its_end))
        .args(network_argument(worker))
        .args(arguments)
        .stdout(Stdio::null())
        .spawn()?;
    // If it has failed already, its last words say why.
    let _ = (1..)
        .zip(tasks)
        .try_for_each(|(number, task)| link.send(&ToWorker::Start(Ticket(number), task)));
    let heard = link.receive_with();
    launcher::end(child);
    match heard.map_err(|error| format!("the {role} worker failed: {error}"))?.0 {
        FromWorker::Report(_, report) => Ok(report),
        FromWorker::Failed(why) if role == Role::Openclaw => Err(why.into()),
        FromWorker::Failed(why) => refuse!("the {role} worker failed: {why}"),
        FromWorker::Pong => refuse!("the {role} worker broke protocol"),
    }
}

/// The secrets that the daemon would get.
pub fn secrets_of(context: &Context, source: &Source) -> Result<Vec<Secret>> {
    if source.secret_names().is_empty() {
        return Ok(Vec::new());
    }
    let arguments = Session::find(&context.writable(), &context.places)
        .helper_arguments(source, &context.places)?;
    let secrets: Secrets = converse(Worker::helper_of(source), arguments, vec![()])?;
    Ok(secrets.map_err(|why| source.explain(&Trouble::new(Cause::AuthUnavailable, why)))?)
}

impl Asker {
    /// A `token` takes the place of the source's own.
    pub fn new(context: &Context, source: &Source, token: Option<Secret>) -> Result<Self> {
        let limits = Grants::load(&context.places).limits;
        limits.check_role(Worker::observer_of(source).into(), policy::verify::landlock_abi())?;
        Ok(Self {
            source: source.clone(),
            secrets: token.map_or_else(|| secrets_of(context, source), |it| Ok(vec![it]))?,
        })
    }

    pub fn ask(&self, question: Question) -> Result<Answer> {
        let open = SourceTask::Open {
            definition: self.source.definition.clone().into(),
            poll_every: Duration::ZERO,
        };
        let tasks =
            vec![open, SourceTask::Unlock(Ok(self.secrets.clone())), SourceTask::Ask(question)];
        match converse(Worker::observer_of(&self.source), Vec::new(), tasks)? {
            SourceReport::Answer(answer) => Ok(answer.map_err(|it| self.source.explain(&it))?),
            _ => Err(unfit()),
        }
    }
}

pub fn unfit() -> crate::error::Error {
    "the worker's answer does not fit the question; install codex-wake again".into()
}
