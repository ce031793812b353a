use clap::builder::{PossibleValuesParser, TypedValueParser};
use spool::job::On;
use spool::text::{note, quoted};
use spool::{Predicate, json};

use super::idle::rollout_size;
use super::pid::is_apart_from_daemon;
use crate::addressee;
use crate::arming::{self, Condition, Flags, WakeArgs, Words};
use crate::context::{Context, calling_thread};
use crate::error::{Result, refuse};
use crate::job::Job;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// The note that the agent gets when it is woken
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    addressee: addressee::Args,
}

#[derive(clap::Args)]
pub struct JobArgs {
    /// Which ends of the job wake the agent; a lost job always does
    #[arg(long, default_value = "exit", value_parser = PossibleValuesParser::new(["failure", "success", "exit"])
        .map(|it| match &*it { "failure" => On::Failure, "success" => On::Success, _ => On::Exit }))]
    on: On,
    /// Return at once, and let the job go on by itself; not in Codex's sandbox
    #[arg(long)]
    detach: bool,
    /// The program and its arguments; no shell reads them
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<String>,
}

pub fn run(context: &Context, args: Args) -> Result<Output> {
    let Args { prompt, job, flags, addressee } = args;
    let wake = WakeArgs { flags, words: Vec::new(), prompt: Vec::from_iter(prompt) };
    let args = arming::Args { wake, addressee };
    arming::run_with_any_words(context, "run", args, |context, words, _| {
        job.condition(context, words)
    })
}

impl JobArgs {
    pub fn condition(&self, context: &Context, words: &Words) -> Result<Condition> {
        let (on, detach, command) = (self.on, self.detach, self.command.clone());
        if detach && is_apart_from_daemon(context)? {
            refuse!(
                "Codex's sandbox ends every process of a command when that returns, so --detach cannot \
                 work here; leave it out, and end your turn while the job runs"
            );
        }
        if let [line] = &command[..]
            && line.contains(char::is_whitespace)
            && !context.cwd.join(line).exists()
        {
            refuse!(
                "no shell reads the command; run `codex-wake {} -- sh -c {}`",
                words.command,
                quoted(line)
            );
        }
        // Only the thread that runs the job can read its result, or lose it by being unloaded.
        let (thread, caller) =
            (words.target.clone()?.thread().map(|it| &it.thread_id), calling_thread()?);
        let own = thread.filter(|it| !detach && caller.as_ref() == Some(it));
        let registered_rollout_size = own.map(|it| rollout_size(context, it).unwrap_or(0));
        let intent = json::line(&("run", &command, on));
        let job = Job::prepare(context, command, detach)?;
        let predicate = Predicate::JobDone {
            path: job.path.clone(),
            log_path: job.log_path(),
            command: note(&Vec::from_iter(job.command.iter().map(|it| quoted(it))).join(" ")),
            on,
            registered_rollout_size,
        };
        Ok(Condition {
            jobs: vec![job],
            usual_prompt: "The job has ended. Read its result, and go on with the task.".to_owned(),
            ..Condition::new(predicate, intent, 0)
        })
    }
}
