//! The dispatchers of OpenClaw gateways. Each runs while a wake is on its way, and is greeted with
//! its gateway's secrets.

use std::time::Duration;

use ipc::codex::{CodexTask, Goal};
use ipc::launch::Worker;
use ipc::openclaw::{GatewayTask, RunOptions, SessionErrand, Step};
use policy::Role;
use policy::grants::Grants;
use spool::openclaw::{GatewayId, SessionTarget, connect_command};
use spool::prompt::Prompt;
use spool::{Phase, Record};

use super::helper::Helper;
use super::{Broker, Key};

/// The broker takes a worker for hung after five minutes.
const LONGEST_PATIENCE: Duration = Duration::from_secs(180);

impl Broker {
    /// Returns whether the dispatcher's link may be flushed.
    pub(super) fn greet_gateway(&mut self, worker: Worker, id: GatewayId) -> bool {
        let dispatcher = self.dispatchers.of(worker);
        if dispatcher.helper.is_none() && !dispatcher.link.would_launch(dispatcher.has_line()) {
            return true;
        }
        let helper =
            dispatcher.helper.get_or_insert_with(|| Helper::new(Worker::GatewaySecret(id)));
        let Some(secrets) = helper.fetch(&self.launchers) else { return false };
        dispatcher.helper = None;
        let greeting = || {
            self.grants.limits.check_role(Role::Openclaw, self.landlock_abi)?;
            let gateway = self.grants.gateway(id).ok_or("it is not connected")?;
            let connect = connect_command(gateway.url.as_deref());
            let secrets = secrets.map_err(|why| format!("{why}; a person can run `{connect}`"))?;
            Ok::<_, String>(CodexTask::Gateway(GatewayTask::Open(gateway.clone(), secrets)))
        };
        match greeting() {
            Ok(task) => dispatcher.link.greet(task),
            Err(why) => dispatcher.link.lose(&why),
        }
        true
    }

    /// A gateway that has been connected anew gets a new dispatcher at once.
    pub(super) fn reopen_gateways(&mut self, earlier: &Grants) {
        for worker in Vec::from_iter(self.dispatchers.all.keys().copied()) {
            if matches!(worker, Worker::Openclaw(id, _) if earlier.gateway(id) != self.grants.gateway(id))
            {
                let link = &mut self.dispatchers.of(worker).link;
                link.backoff.reset();
                link.renew();
                self.plan_again(worker);
            }
        }
    }

    pub(super) fn session_errand(
        &self,
        key: &Key,
        record: &Record,
        target: &SessionTarget,
        goal: &Goal,
    ) -> GatewayTask {
        let dispatch = target.dispatch.clone();
        let errand = SessionErrand {
            agent_id: target.openclaw.agent_id.clone(),
            session_key: target.openclaw.session_key.clone(),
            prompt: Prompt::new(key.id.clone(), self.sites[key.site].root()),
            step: match goal {
                Goal::Add(_) | Goal::Paste(_) => Step::Send,
                Goal::Follow if record.phase() == Phase::Sent => Step::Follow,
                Goal::Follow => Step::Find,
                Goal::Withdraw => Step::Withdraw,
                Goal::Watch => Step::Watch,
            },
            attempt: record.attempts,
            armed_at: record.armed_at().millis(),
            attempted_at: record.attempted_at().millis(),
            patience: Duration::from_millis(dispatch.gateway_timeout_ms.into())
                .min(LONGEST_PATIENCE),
            options: RunOptions {
                deliver: dispatch.deliver,
                timeout_seconds: dispatch.timeout_seconds,
                reply_channel: dispatch.reply_channel,
                reply_to: dispatch.reply_to,
                reply_account_id: dispatch.reply_account_id,
                thinking: dispatch.thinking,
            },
        };
        GatewayTask::Deliver(errand.into())
    }
}
