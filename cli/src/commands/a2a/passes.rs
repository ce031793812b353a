//! The Python tool's ways to have notices sent. The daemon does that by itself; these run one where
//! none does, and report.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command as Program, Stdio};
use std::time::{Duration, Instant};

use broker::keeper::DAEMON_PROGRAM;
use mailbox::authority::Authority;
use mailbox::{Code, Notification, layout};
use policy::grants::Grants;
use serde::Serialize;
use serde_json::{Value, json};
use spool::text::shown;
use spool::{Dir, Holder, MessageId, Root, ThreadId, random_hex};

use super::Bus;
use crate::context::{is_agent, wait_until};
use crate::duration;
use crate::error::Result;
use crate::mail::{buses, emit, receipts, success, threads};
use crate::operate::sibling;
use crate::output::Output;
use crate::sessions::Sources;

/// For a running daemon to get a notice into an idle thread.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Write a file for each notification that is due, and send none
    Tick {
        #[arg(long, value_name = "DIR")]
        projection_root: PathBuf,
    },
    /// Record a thread's pane; notices no longer need that
    BindTmux {
        #[arg(long, value_name = "ID")]
        thread: ThreadId,
        #[arg(long, value_name = "FILE")]
        bindings_file: PathBuf,
        #[command(flatten)]
        sources: Sources,
    },
    /// Send the notices that are due, with no daemon running
    Dispatch(Pass),
    /// Do so again and again
    Worker {
        #[command(flatten)]
        pass: Pass,
        #[arg(long, default_value = "120", value_name = "SECONDS", value_parser = duration::seconds_within::<0, 3600>)]
        duration: Duration,
        #[arg(long, default_value = "2", value_name = "SECONDS", value_parser = duration::seconds_within::<0, 60>)]
        interval: Duration,
        /// End once so many have been submitted
        #[arg(long, default_value = "2", value_name = "COUNT")]
        max_dispatches: usize,
    },
}

#[derive(clap::Args)]
pub struct Pass {
    /// How many messages to report on
    #[arg(long, default_value = "10", value_parser = clap::value_parser!(u8).range(1..=10))]
    limit: u8,
    /// Also serve the wakes that wait for replies under this file
    #[arg(long, value_name = "FILE")]
    sender_receipt_authority: Option<PathBuf>,
    /// No effect: a thread is found wherever it is
    #[arg(long, hide = true)]
    bindings_file: Option<PathBuf>,
}

#[derive(Serialize)]
struct Dispatch {
    status: &'static str,
    submitted: usize,
    results: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    message_id: MessageId,
    status: &'static str,
    reason: Notification,
}

impl Command {
    pub(super) fn run(self, bus: &Bus) -> Result<Output> {
        match self {
            Self::Tick { projection_root } => tick(bus, &projection_root),
            Self::BindTmux { thread, bindings_file, sources } => {
                bind(bus, &thread, &bindings_file, &sources)
            }
            Self::Dispatch(pass) => success(json!({"dispatch": pass.run(bus)?})),
            Self::Worker { pass, duration, interval, max_dispatches } => {
                let (until, mut submitted, mut ticks) = (Instant::now() + duration, 0, 0);
                loop {
                    let dispatch = pass.run(bus)?;
                    (submitted, ticks) = (submitted + dispatch.submitted, ticks + 1);
                    emit(json!({"dispatch": dispatch, "tick": ticks}))?;
                    if submitted >= max_dispatches || Instant::now() + interval > until {
                        return success(
                            json!({"worker": {"status": "finished", "submitted": submitted, "ticks": ticks}}),
                        );
                    }
                    std::thread::sleep(interval);
                }
            }
        }
    }
}

impl Pass {
    fn run(&self, bus: &Bus) -> Result<Dispatch> {
        let (operator, places) = (bus.operator()?, &bus.context.places);
        let (is_paused, jobs) = (operator.store().summary()?.paused, operator.jobs(self.limit)?);
        let jobs = if is_paused { Vec::new() } else { jobs };
        let (grants, mut roots) = (Grants::load(places), BTreeSet::new());
        for (_, grant) in grants.iter() {
            let is_due = |(bus, root): (&Path, &Path)| {
                bus == operator.store().root() && jobs.iter().any(|it| it.root == root)
            };
            roots.extend(
                grants.notices(&grant.wake_root).any(is_due).then(|| grant.wake_root.clone()),
            );
        }
        if let Some(file) =
            self.sender_receipt_authority.as_deref().map(buses::absolute).transpose()?
        {
            let authority = Authority::read(&file)?;
            if !is_agent()? {
                receipts::grant(&authority, &file, places)?;
            }
            roots.insert(authority.wake_root);
        }
        let states = || {
            jobs.iter()
                .map(|it| Ok(operator.peek(&it.message_id)?.state.notification))
                .collect::<Result<Vec<_>>>()
        };
        for root in roots {
            if Holder::of(&Root::at(&root)?).is_some_and(Holder::serves) {
                wait_until(PATIENCE, || {
                    states().is_ok_and(|it| it.iter().all(|it| *it > Notification::Dispatching))
                });
            } else {
                let mut pass = Program::new(sibling(DAEMON_PROGRAM)?);
                pass.args(["--once", "--wake-root"]).arg(root).stdout(Stdio::null()).status()?;
            }
        }
        let row = |(job, reason): (&mailbox::notices::Job, _)| Row {
            message_id: job.message_id.clone(),
            status: match reason {
                Notification::Submitted | Notification::Uncertain => reason.word(),
                Notification::Suppressed => "denied",
                Notification::Failed => "unsent",
                Notification::Pending | Notification::Deferred | Notification::Dispatching => {
                    "deferred"
                }
            },
            reason,
        };
        let results = Vec::from_iter(jobs.iter().zip(states()?).map(row));
        let submitted = results.iter().filter(|it| it.reason == Notification::Submitted).count();
        Ok(Dispatch { status: if is_paused { "paused" } else { "processed" }, submitted, results })
    }
}

fn tick(bus: &Bus, folder: &Path) -> Result<Output> {
    bus.act(|operator| {
        let denied = |why: &dyn std::fmt::Display| Code::ProjectionDenied.with(why);
        layout::check_no_links(folder).map_err(|why| denied(&why))?;
        let place = Dir::create(folder).map_err(|why| denied(&why))?;
        layout::check_folder(folder).map_err(|why| denied(&why))?;
        let mut published = Vec::new();
        for job in operator.jobs(100)? {
            let (name, text) = (format!("{}.json", job.job_id), format!("{}\n", json!(job)));
            if !place.create_file(&name, &text)? && place.read(&name)? != Some(text.into_bytes()) {
                let why = format!("{} has other content; delete it", shown(&folder.join(name)));
                return Err(Code::ProjectionConflict.with(why).into());
            }
            published.push(json!({"job_id": job.job_id, "path": folder.join(name)}));
        }
        Ok(json!({"status": "projection_only", "published": published, "dispatched": 0}))
    })
}

fn bind(bus: &Bus, thread: &ThreadId, file: &Path, sources: &Sources) -> Result<Output> {
    let actor = bus.operator()?.actor_of(thread)?;
    if !actor.can_notify {
        return Err(Code::AuthorizationDenied
            .with("its root gets no notices; run `codex-wake a2a enroll --notify`")
            .into());
    }
    let session = threads::session(bus.context, sources, &format!("thread:{thread}"))?;
    let [pane] = &session.attachments[..] else {
        return Err(Code::BindingInvalid
            .with("it is not in exactly one pane; its notices arrive without a binding")
            .into());
    };
    let binding = json!({
        "transport": "tmux_notification_v1", "namespace": actor.namespace, "thread_id": thread, "root": session.cwd,
        "tmux_socket": pane.socket, "pid": pane.client_pid, "process_start_ticks": pane.client_start_time_ticks,
        "boot_id": procfs::sys::kernel::random::boot_id()?, "generation": random_hex::<16>()?,
    });
    let file = buses::absolute(file)?;
    let earlier: Option<Value> = layout::read_private(&file, 1 << 20, Code::BindingInvalid)?;
    let others = earlier
        .iter()
        .filter_map(|it| it["bindings"].as_array())
        .flatten()
        .filter(|it| it["thread_id"] != thread.as_str());
    let bindings = Vec::from_iter(others.chain([&binding]));
    layout::write_private(
        &file,
        &json!({"schema_version": mailbox::SCHEMA_VERSION, "bindings": bindings}),
    )?;
    success(json!({"binding": binding}))
}
