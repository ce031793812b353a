//! OpenClaw's part. Trouble with it does not keep Codex from being set up.

use policy::registry::Registry;
use spool::Root;
use spool::openclaw::GatewayChoice;
use spool::text::shown;

use super::Steps;
use super::journal::Journal;
use crate::context::{Context, is_agent};
use crate::error::{Result, refuse};
use crate::openclaw::plugin::Openclaw;
use crate::operate::diagnosis::openclaw::plugin_problems;
use crate::operate::supervisor;

/// Returns whether the plugin is now meant to work.
pub fn set_up(context: &Context, steps: &Steps, journal: &mut Journal) -> Result<bool> {
    let (openclaw, places) = (Openclaw::find(None, None)?, &context.places);
    let is_new = !openclaw.has_copy();
    // One that is switched off, or came from a tarball, is as the user wants it.
    let is_users = openclaw.entry()["enabled"] == false || openclaw.installation().is_none();
    if !openclaw.is_in_use() || is_users && !is_new || is_agent()? {
        return Ok(false);
    }
    if let Some((_, link)) = openclaw.links().first() {
        refuse!(
            "it links {}; replace that with `codex-wake openclaw-plugin install --prune-linked-path`",
            shown(link)
        );
    }
    let root = openclaw.root(places)?;
    if !openclaw.is_installed(context, &root)? {
        steps.take(
            "install the OpenClaw plugin, and let it wake its gateway's sessions",
            || {
                if is_new {
                    let id = supervisor::enrolment(&root, &Registry::load(places)).root_id;
                    journal.plugin_root = Some(root.path().to_owned());
                    journal.will_create(&places.registry.join(format!("{id}.json")))?;
                    openclaw.admit(context, &root, &GatewayChoice::default())?;
                }
                openclaw.install(context, &root)
            },
        )?;
    }
    Ok(!steps.is_dry)
}

/// For when the supervisor runs.
pub fn notes(context: &Context, set_up: Result<bool>) -> Vec<String> {
    let problems = set_up.and_then(|is_installed| {
        let openclaw = is_installed.then(|| Openclaw::find(None, None)).transpose()?;
        Ok(Vec::from_iter(
            openclaw.iter().flat_map(|it| plugin_problems(context, it)).map(|it| it.1),
        ))
    });
    let problems = problems.unwrap_or_else(|why| vec![why.to_string()]);
    problems.into_iter().map(|it| format!("OpenClaw's plugin: {it}")).collect()
}

pub fn undo(context: &Context, steps: &Steps, journal: &Journal) -> Result<()> {
    let Some(root) = &journal.plugin_root else { return Ok(()) };
    steps.take("uninstall the OpenClaw plugin, and revoke its grant", || {
        Openclaw::find(None, None)?.uninstall(&context.places, &Root::at(root)?)
    })
}
