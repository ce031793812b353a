//! The checks of what `setup` gives Codex: the hook, the MCP entry and the skill.

use std::path::PathBuf;

use serde_json::json;
use spool::text::shown;

use super::{Check, Diagnosis, Level};
use crate::commands::skill;
use crate::hook::config::Installation;
use crate::hook::trust::Trust;
use crate::operate::{mcp_entry, on_path};

impl Diagnosis<'_> {
    pub(super) fn hooks(&self) -> Check {
        let scopes = [("project", &self.project_hook), ("user", &self.user_hook)];
        let installed: Vec<_> =
            scopes.into_iter().filter(|(_, it)| it.trust != Trust::NotInstalled).collect();
        let trust = |it: &Installation| json!({"path": shown(&it.path), "trust": it.trust.word()});
        let details = json!({
            "installed_scopes": Vec::from_iter(installed.iter().map(|it| it.0)),
            "duplicate_installed": installed.len() > 1,
            "project": trust(&self.project_hook),
            "user": trust(&self.user_hook),
        });
        let mut check = Check::new(Level::Ready, "installed and trusted", details);
        for (_, it) in scopes {
            if let Some(why) = &it.problem {
                check.problem(
                    Level::Warning,
                    format!(
                        "{} is {why}; mend it, then run `codex-wake hook user install`",
                        shown(&it.path)
                    ),
                );
            }
        }
        for (scope, it) in installed.iter().filter(|(_, it)| it.is_dangling()) {
            let fix = if *scope == "user" {
                "run `codex-wake setup`"
            } else {
                "remove it with `$EDITOR`"
            };
            let path = shown(&it.path);
            check.problem(
                Level::Warning,
                format!("the hook in {path} names a program that is not there; {fix}"),
            );
        }
        match &installed[..] {
            [] => check.problem(Level::Warning, "no hook is installed, so a woken agent must fetch its note; run `codex-wake hook user install`"),
            [_] => {}
            _ => check.problem(Level::Warning, format!("the hook is installed twice; remove it from {} with `$EDITOR`", shown(&self.project_hook.path))),
        }
        if !installed.iter().any(|(_, it)| it.trust == Trust::Trusted) {
            installed
                .iter()
                .filter_map(|(_, it)| it.trust.advice())
                .take(1)
                .for_each(|it| check.problem(Level::Warning, it));
        }
        check
    }

    pub(super) fn mcp(&self) -> Check {
        let program = mcp_entry::program(&self.context.places.codex_home);
        let found = program.as_ref().ok().and_then(Option::as_ref);
        let details = json!({"command": found.map(|it| shown(it)).unwrap_or_default()});
        let mut check = match found {
            Some(_) => Check::new(Level::Ready, "Codex has the wake tools", details),
            None => Check::new(
                Level::NotNeeded,
                "only a read-only sandbox needs the tools; `codex-wake setup` adds them",
                details,
            ),
        };
        let is_missing = |it: &&PathBuf| !it.is_file() && on_path(&it.to_string_lossy()).is_none();
        if let Some(program) = found.filter(is_missing) {
            check.problem(
                Level::Warning,
                format!("Codex cannot start {}; run `codex-wake setup`", shown(program)),
            );
        }
        program
            .err()
            .into_iter()
            .for_each(|error| check.problem(Level::Warning, error.to_string()));
        check
    }

    pub(super) fn skills(&self) -> Check {
        let path = skill::path(None).unwrap_or_default();
        let text = std::fs::read(&path).ok();
        let details = json!({"installations": [{"scope": "agents", "path": shown(&path), "exists": text.is_some()}]});
        let mut check = Check::new(Level::Ready, "installed", details);
        match text {
            None => check.problem(
                Level::Warning,
                "no skill tells agents about wakes; run `codex-wake skill install`",
            ),
            Some(text) if text != skill::TEXT.as_bytes() => {
                check.problem(
                    Level::Warning,
                    "the skill is not this version's; run `codex-wake skill install`",
                );
            }
            Some(_) => {}
        }
        check
    }
}
