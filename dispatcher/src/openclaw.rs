//! Delivery to the sessions of an OpenClaw gateway, over its WebSocket.
//!
//! `accepted` is not delivery. Only the session's history says that the text has entered a turn;
//! events and answers just say when to look.

mod connection;
mod device;
mod history;
pub mod protocol;
mod run;

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::time::Instant;

use ipc::codex::{CodexReport, CodexTask};
use ipc::openclaw::{GatewayTask, Survey};
use ipc::{FromWorker, Ticket, ToWorker};
use nix::poll::{PollFd, PollFlags, ppoll};
use serde_json::json;
use spool::openclaw::TOOL;
use spool::text::note;

use self::connection::Connection;
use self::protocol::{Sessions, Tools};
use self::run::Run;
use crate::{Link, Result};

/// Runs until the broker or the gateway ends.
pub fn serve(broker: &Link) -> Result<()> {
    ppoll(&mut [PollFd::new(broker.as_fd(), PollFlags::POLLIN)], None, None)?;
    let Some(ToWorker::Start(_, CodexTask::Gateway(GatewayTask::Open(gateway, secrets)))) =
        broker.try_receive()?
    else {
        return Err("it was not told of its gateway".into());
    };
    let mut gateway = Connection::open(&gateway, &secrets)?;
    let mut runs = BTreeMap::<Ticket, Run>::new();
    loop {
        while let Some(message) = broker.try_receive()? {
            match message {
                ToWorker::Start(ticket, CodexTask::Gateway(GatewayTask::Deliver(errand))) => {
                    runs.insert(ticket, Run::new(*errand));
                }
                ToWorker::Start(ticket, CodexTask::Gateway(GatewayTask::Survey(key))) => {
                    let report = CodexReport::Surveyed(survey(&mut gateway, key)?);
                    broker.send(&FromWorker::Report(ticket, report))?;
                }
                ToWorker::Start(..) => return Err("that task is not for a gateway".into()),
                ToWorker::Stop(ticket) => drop(runs.remove(&ticket)),
                ToWorker::Ping => broker.send(&FromWorker::Pong)?,
            }
        }
        for news in gateway.take_news()? {
            runs.values_mut().for_each(|run| run.hear(&news));
        }
        // One step a round, so that a cancellation that is already here wins.
        let next = runs.iter_mut().min_by_key(|(_, run)| run.look_at);
        let wait = next.as_ref().map(|it| it.1.look_at.saturating_duration_since(Instant::now()));
        if let Some((&ticket, run)) = next.filter(|it| it.1.look_at <= Instant::now()) {
            for report in run.advance(&mut gateway)?.into_iter().map(CodexReport::Progress) {
                if report.ends_task() {
                    runs.remove(&ticket);
                }
                broker.send(&FromWorker::Report(ticket, report))?;
            }
        } else {
            let mut fds = [PollFd::new(broker.as_fd(), PollFlags::POLLIN), gateway.poll_fd()];
            ppoll(&mut fds, wait.map(Into::into), None)?;
        }
    }
}

fn survey(gateway: &mut Connection, key: Option<String>) -> Result<Survey> {
    let key = match key {
        Some(key) => Some(key),
        None => {
            let latest: Sessions = gateway.ask("sessions.list", json!({"limit": 1}))?;
            latest.sessions.into_iter().next().map(|it| it.key)
        }
    };
    let has_session = key.as_ref().map(|it| gateway.has_session(it)).transpose()? == Some(true);
    let mut lists_tool =
        |method, params| gateway.ask::<Tools>(method, params).map(|it| it.has(TOOL));
    let mut params = json!({"includePlugins": true});
    // A gateway with several agents has no default one.
    if let Some(agent) = key.as_ref().filter(|_| has_session).and_then(|it| it.split(':').nth(1)) {
        params["agentId"] = agent.into();
    }
    let has_plugin = lists_tool("tools.catalog", params)?;
    // The catalog has a tool even if the policy hides it.
    let offers_tool =
        has_plugin && has_session && lists_tool("tools.effective", json!({"sessionKey": key}))?;
    Ok(Survey {
        server_version: note(&gateway.server_version),
        has_session,
        has_plugin,
        offers_tool,
    })
}
