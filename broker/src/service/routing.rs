//! Which dispatcher serves a wake, and with what errand.
//!
//! Codex's shared daemon is asked first. If it does not have the thread, the pane dispatcher finds
//! out who does, and pastes or names the next route. The queue is reached through the shared daemon
//! if that runs, and through an app-server of our own if not.

use std::time::Duration;

use ipc::codex::{CodexTask, Errand, Goal, PaneHint, Terms};
use ipc::launch::{Entry, Worker};
use policy::authority::Authority;
use spool::openclaw::GatewayId;
use spool::prompt::Prompt;
use spool::{Phase, Record, Route, Transport, WhenBusy};

use super::dispatch::Address;
use super::{ACK_TIMEOUT, Broker, Key};
use crate::machine::Need;

/// How far before a wake's creation to look for its turn, in case the clock was set back.
const CLOCK_SLACK: i64 = 24 * 3600;

pub struct Plan {
    pub to: Address,
    pub route: Route,
    pub goal: Goal,
}

impl Broker {
    pub(super) fn authority(&self, key: &Key) -> Authority<'_> {
        let root = self.sites[key.site].root();
        Authority { root, grants: &self.grants, codex_home: &self.settings.places.codex_home }
    }

    pub(super) fn entry(&self, key: &Key, record: &Record) -> Option<Entry> {
        self.authority(key).entry(record).filter(|_| self.settings.dispatch)
    }

    /// Who can tell a thread's folder and sandbox, with no app-server started for it.
    pub(super) fn inspector(&self, key: &Key, record: &Record) -> Option<Worker> {
        let home = self.entry(key, record)?.home;
        [Worker::Codex(home), Worker::Pane(home)]
            .into_iter()
            .find(|it| !self.dispatchers.is_away(*it))
    }

    /// `None` if the need is not for a dispatcher, or the wake may have none.
    pub(super) fn plan(&self, key: &Key, record: &Record, need: &Need) -> Option<Plan> {
        let goal = match need {
            // Following a queued text can start it.
            Need::Attempt | Need::FollowUp if !self.notifiers.may_send(key, record) => return None,
            Need::Attempt => Goal::Add(Terms::default()),
            Need::FollowUp => Goal::Follow,
            Need::Withdrawal => Goal::Withdraw,
            Need::Outcome => Goal::Watch,
            _ => return None,
        };
        let (entry, target) = (self.entry(key, record)?, record.target.get().ok()?);
        let (shared, pane, own) =
            (Worker::Codex(entry.home), Worker::Pane(entry.home), Worker::Headless(entry));
        let is_up = |worker| !self.dispatchers.is_away(worker);
        let plan = |worker, route, goal| {
            let loads = worker == own && route == Route::Headless;
            Some(Plan { to: Address { worker, recipient: target.recipient(), loads }, route, goal })
        };
        let Some(target) = target.thread() else {
            let id = GatewayId::of(record.session()?.gateway.url.as_deref());
            // Taking a wake back needs no grant.
            let may = *need == Need::Withdrawal || self.authority(key).gateway(record).is_some();
            let worker =
                Worker::Openclaw(id, self.grants.gateway(id).filter(|_| may)?.endpoint.port);
            return plan(worker, Route::Gateway, goal);
        };

        if *need != Need::Attempt {
            let route = record.route().unwrap_or(Route::Daemon);
            let runs_in_own = route == Route::Headless && is_up(own);
            return plan(if runs_in_own || !is_up(shared) { own } else { shared }, route, goal);
        }

        let queues = target.transport.when_busy() == WhenBusy::Queue;
        let may_paste = queues && record.follow_up.is_none() && is_up(pane);
        let add = |unless_owned_elsewhere| {
            let unless_past_turn =
                record.follow_up.as_ref().map(|it| spool::text::note(&it.turn_id));
            Goal::Add(Terms { unless_owned_elsewhere, unless_busy: !queues, unless_past_turn })
        };
        match record.route() {
            None | Some(Route::Daemon) if is_up(shared) => {
                plan(shared, Route::Daemon, add(may_paste))
            }
            None | Some(Route::Daemon | Route::Pane) if may_paste => {
                plan(pane, Route::Pane, Goal::Paste(hint(record)?))
            }
            Some(Route::Pane | Route::Queue) => {
                plan(if is_up(shared) { shared } else { own }, Route::Queue, add(false))
            }
            _ if is_up(shared) => plan(shared, Route::Daemon, add(false)),
            _ => plan(own, Route::Headless, add(false)),
        }
    }

    pub(super) fn errand(&self, key: &Key, record: &Record, goal: Goal) -> Option<CodexTask> {
        if let Some(session) = record.session() {
            return Some(CodexTask::Gateway(self.session_errand(key, record, session, &goal)));
        }
        let recorded =
            record.ack_timeout_seconds.as_f64().and_then(|it| Duration::try_from_secs_f64(it).ok());
        let errand = Errand {
            thread: record.thread_id()?.clone(),
            prompt: Prompt::new(key.id.clone(), self.sites[key.site].root()),
            reach: self.authority(key).reach(record),
            goal,
            acknowledged: matches!(record.phase(), Phase::Sent | Phase::Entered),
            since: record.created_at.seconds().saturating_sub(CLOCK_SLACK),
            settle: self.settings.ack_timeout.or(recorded).unwrap_or(ACK_TIMEOUT),
        };
        Some(CodexTask::Deliver(errand.into()))
    }
}

fn hint(record: &Record) -> Option<PaneHint> {
    Some(match &record.thread()?.transport {
        Transport::Tmux { tmux_socket, client_pid, client_start_time_ticks, .. } => PaneHint {
            socket: Some(tmux_socket.clone())
                .filter(|it| it.as_os_str().len() <= spool::limits::PATH_BYTES),
            client: client_pid.zip(*client_start_time_ticks).filter(|_| record.origin.is_none()),
        },
        Transport::AppServer { .. } => PaneHint::default(),
    })
}
