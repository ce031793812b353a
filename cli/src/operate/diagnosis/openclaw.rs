//! The checks of OpenClaw. They ask the gateway itself, and run no `openclaw`.

use ipc::openclaw::Survey;
use policy::grants::{Allowance, Grants};
use serde_json::json;
use spool::openclaw::{GatewayId, TOOL, connect_command};
use spool::text::shown;

use super::{Check, Diagnosis, Level};
use crate::context::{Context, is_agent};
use crate::error::Result;
use crate::openclaw::gateway;
use crate::openclaw::plugin::{self, Openclaw};

const INSTALL: &str = "codex-wake openclaw-plugin install";

impl Diagnosis<'_> {
    /// Of the gateways that this root's wakes may use.
    pub(super) fn openclaw_gateway(&self) -> Check {
        let (context, grants) = (self.context, Grants::load(&self.context.places));
        let own = grants.iter().filter(|it| it.1.wake_root == context.root.path());
        let urls = indexmap::IndexSet::<_>::from_iter(own.filter_map(|it| match &it.1.allows {
            Allowance::Gateway { url, .. } => Some(url.as_deref()),
            _ => None,
        }));
        if urls.is_empty() {
            return Check::new(Level::NotNeeded, "this root wakes no OpenClaw session", json!({}));
        }
        let mut check = Check::new(Level::Ready, "it accepts our token", json!({"rpc_ok": true}));
        for url in urls {
            match survey(context, &grants, url) {
                Ok((url, survey)) => {
                    check.details["url"] = url.into();
                    check.details["server_version"] = survey.server_version.into();
                }
                Err(why) => {
                    check.details["rpc_ok"] = false.into();
                    check.problem(unreachable_level(), why.to_string());
                }
            }
        }
        check
    }

    pub(super) fn openclaw_plugin(&self) -> Check {
        let mut check = Check::new(Level::NotNeeded, "it is not installed", json!({}));
        match Openclaw::find(None, self.openclaw_config.as_deref()) {
            Ok(openclaw)
                if openclaw.entry()["enabled"] == true || openclaw.installation().is_some() =>
            {
                let problems = plugin_problems(self.context, &openclaw);
                let details = json!({"tool_names": [TOOL], "activated": problems.iter().all(|it| it.0 < Level::Blocked)});
                check = Check::new(Level::Ready, format!("agents are offered {TOOL}"), details);
                problems.into_iter().for_each(|(level, problem)| check.problem(level, problem));
            }
            Ok(openclaw) if openclaw.is_in_use() => {
                check.message =
                    format!("OpenClaw's agents cannot arm wakes until you run `{INSTALL}`");
            }
            Ok(_) => {}
            Err(why) => check.problem(Level::Warning, why.to_string()),
        }
        check
    }
}

/// An agent's sandbox may have no network.
fn unreachable_level() -> Level {
    if is_agent().unwrap_or(true) { Level::Warning } else { Level::Blocked }
}

fn survey(context: &Context, grants: &Grants, url: Option<&str>) -> Result<(String, Survey)> {
    let gateway = (grants.gateway(GatewayId::of(url)))
        .ok_or_else(|| format!("the gateway is not connected; run `{}`", connect_command(url)))?;
    Ok((gateway.endpoint.url.clone(), gateway::survey(context, gateway, None)?))
}

/// All that keeps an agent from arming a wake that arrives.
pub fn plugin_problems(context: &Context, openclaw: &Openclaw) -> Vec<(Level, String)> {
    let blocked = |why: String| (Level::Blocked, why);
    let (grants, mut problems) = (Grants::load(&context.places), Vec::new());
    match openclaw.root(&context.places) {
        Ok(root) if grants.find(&plugin::grant(&root)).is_none() => {
            let command = "codex-wake openclaw connect --for-plugin";
            return vec![blocked(format!("its wakes may not use its gateway; run `{command}`"))];
        }
        Ok(root) => problems.extend(context.at(root).why_not_ready().map(blocked)),
        Err(why) => problems.push(blocked(why.to_string())),
    }
    if let Some((_, link)) = openclaw.links().first().filter(|_| openclaw.installation().is_some())
    {
        let why = format!(
            "{} hides the installed copy; run `{INSTALL} --prune-linked-path`",
            shown(link)
        );
        problems.push((Level::Warning, why));
    } else if openclaw.installation().is_some() && !openclaw.has_our_version() {
        let why = "it is of another version; run `codex-wake openclaw-plugin update`";
        problems.push((Level::Warning, why.to_owned()));
    }
    problems.extend(match survey(context, &grants, None).map(|it| it.1) {
        Err(why) => Some((unreachable_level(), why.to_string())),
        Ok(Survey { has_plugin: false, .. }) => Some(blocked(
            "the gateway has not loaded it; run `openclaw plugins enable codex-wake`, then `openclaw gateway restart`".into(),
        )),
        Ok(Survey { has_session: false, .. }) => {
            Some((Level::Warning, "there is no session yet, so its tool policy is untried".into()))
        }
        Ok(Survey { offers_tool: false, .. }) => Some(blocked(format!(
            "the latest session's tool policy hides {TOOL}; add that to `tools.alsoAllow` with `openclaw config set`"
        ))),
        Ok(_) => None,
    });
    problems
}
