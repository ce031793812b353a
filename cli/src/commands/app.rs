//! Threads by id, through an app-server.

mod bridge;
mod candidates;
mod read;
mod status;

use std::path::PathBuf;

use spool::{ThreadId, Transport};

use super::{after, at};
use crate::app_server::AppServer;
use crate::context::Context;
use crate::error::Result;
use crate::output::Output;
use crate::{addressee, arming};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Wake a thread after a duration, and fail if it is busy then
    #[command(override_usage = "codex-wake app after [OPTIONS] <THREAD> <DURATION> -- <PROMPT>...")]
    After(ArmArgs),
    /// Wake a thread at a time, and fail if it is busy then
    #[command(override_usage = "codex-wake app at [OPTIONS] <THREAD> <TIMESTAMP> -- <PROMPT>...")]
    At(ArmArgs),
    /// Print a thread's status, without starting a turn
    Status(status::Args),
    /// List recent threads that can be resumed
    Candidates(candidates::Args),
    /// Start a thread with a prompt, and print its id
    Create(bridge::CreateArgs),
    /// Send a message to a thread; it is queued if the thread is busy
    Send(bridge::SendArgs),
    /// Print the end of a thread's transcript, or what follows a cursor
    Read(read::Args),
    /// Interrupt a thread's turn
    Interrupt(OfThread),
    /// Stop a thread and archive it
    Archive(OfThread),
}

#[derive(clap::Args)]
pub struct Server {
    /// The Codex to start if none is running
    #[arg(long, value_name = "CMD")]
    codex_path: Option<PathBuf>,
    /// The only endpoint there is
    #[arg(long, value_name = "URL", value_parser = [Transport::ENDPOINT], hide = true)]
    endpoint: Option<String>,
}

#[derive(clap::Args)]
pub struct OfThread {
    thread: ThreadId,
    #[command(flatten)]
    server: Server,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl OfThread {
    fn reach(&self, context: &Context) -> Result<AppServer> {
        AppServer::reach(
            context,
            &context.places.codex_home,
            self.server.codex_path.as_deref(),
            Some(&self.thread),
        )
    }
}

#[derive(clap::Args)]
pub struct ArmArgs {
    thread: ThreadId,
    #[command(flatten)]
    server: Server,
    /// Try a busy thread again after 60 s and after 300 s
    #[arg(long)]
    retry_active_writer: bool,
    #[command(flatten)]
    wake: arming::WakeArgs,
}

pub fn run(context: &Context, command: Command) -> Result<Output> {
    let arm = |args: ArmArgs, verb, condition| {
        let command = format!("app {verb} {}", args.thread);
        let addressee = addressee::Args::app_server(
            args.thread,
            args.retry_active_writer,
            args.server.codex_path,
        );
        arming::run(context, &command, arming::Args { addressee, wake: args.wake }, condition)
    };
    match command {
        Command::After(args) => arm(args, "after", after::condition as arming::Reader),
        Command::At(args) => arm(args, "at", at::condition),
        Command::Status(args) => status::run(context, &args),
        Command::Candidates(args) => candidates::run(context, &args),
        Command::Create(args) => bridge::create(context, &args),
        Command::Send(args) => bridge::send(context, &args),
        Command::Read(args) => read::run(context, &args),
        Command::Interrupt(args) => bridge::interrupt(context, &args),
        Command::Archive(args) => bridge::archive(context, &args),
    }
}
