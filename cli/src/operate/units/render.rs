//! Fills in the templates of `systemd/`, so that every value stays literal text.

use std::path::Path;

use broker::launcher::WORKER_PROGRAM;
use broker::starter::STARTER_UNIT;
use spool::text::is_hostile;

use super::{program, text};
use crate::context::Context;
use crate::error::{Result, refuse};
use crate::operate::launch::{self, Environment};
use crate::operate::{credentials, systemd};

const DAEMON: &str = include_str!("../../../../systemd/daemon.service.in");
const HARDENING: &str = include_str!("../../../../systemd/hardening.conf");
const NAMESPACES: &str = concat!(
    "# A user's manager can apply the rest only inside a user namespace.\nPrivateUsers=yes\n",
    include_str!("../../../../systemd/hardening-namespaces.conf")
);
pub const HEADLESS_SOCKET: (&str, &str) =
    ("codex-wake-headless.socket", include_str!("../../../../systemd/codex-wake-headless.socket"));
pub const HEADLESS_SERVICE: (&str, &str) = (
    "codex-wake-headless.service",
    include_str!("../../../../systemd/codex-wake-headless.service.in"),
);
pub const MARK: &str = "# Written by codex-wake";
pub const LOG_DIRECTIVE: &str = "StandardError=append:";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hardening {
    Full,
    WithoutNamespaces,
}

impl Hardening {
    pub fn strongest() -> Self {
        if systemd::enforces(&format!("{HARDENING}{NAMESPACES}")) {
            Self::Full
        } else {
            Self::WithoutNamespaces
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::WithoutNamespaces => "without namespaces, which this host denies to user units",
        }
    }
}

pub struct Definition<'a> {
    pub description: String,
    pub command: Vec<String>,
    pub environment: &'a Environment,
    pub log: Option<&'a Path>,
    /// The unit does not start without it, so that a deleted repository is not made again.
    pub folder: Option<&'a Path>,
}

/// `%` starts a specifier everywhere in a unit.
fn literal(text: &str) -> Result<String> {
    if text.contains(is_hostile) {
        refuse!("`{text}` has a control character, which a unit cannot hold; use another path");
    }
    Ok(text.replace('%', "%%"))
}

fn quoted(text: &str) -> Result<String> {
    Ok(format!("\"{}\"", literal(text)?.replace('\\', "\\\\").replace('"', "\\\"")))
}

/// On a command line, `$` starts a variable too.
pub fn argument(text: &str) -> Result<String> {
    Ok(quoted(text)?.replace('$', "$$"))
}

fn command_line(words: &[String]) -> Result<String> {
    // systemd refuses these in the path of the program, though not in an argument.
    let needs_shell = words.first().is_some_and(|it| it.contains(['"', '\'', '\\', '$']));
    let shell = ["/bin/sh", "-c", r#"exec "$0" "$@""#].into_iter().filter(|_| needs_shell);
    Ok(shell
        .chain(words.iter().map(String::as_str))
        .map(argument)
        .collect::<Result<Vec<_>>>()?
        .join(" "))
}

fn environment_lines(environment: &Environment) -> Result<String> {
    // An empty value counts as none, and hides the one that the manager may have.
    let line = |name: &str| {
        let value = environment.get(name).map_or("", String::as_str);
        Ok(format!("Environment={}", quoted(&format!("{name}={value}"))?))
    };
    Ok(launch::VARIABLES.into_iter().map(line).collect::<Result<Vec<_>>>()?.join("\n"))
}

/// In one pass, so that no value is taken for a placeholder.
fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let line = |line: &str| match values.iter().find(|(key, _)| line.contains(key)) {
        Some((key, "")) if line == *key => String::new(),
        Some((key, value)) => line.replacen(key, value, 1) + "\n",
        None => format!("{line}\n"),
    };
    template.lines().map(line).collect()
}

pub fn daemon(name: &str, definition: &Definition, hardening: Hardening) -> Result<String> {
    let command = [&definition.command[..], &["--unit".to_owned(), name.to_owned()]].concat();
    let log = definition.log.map(|it| literal(&text(&std::path::absolute(it)?)?)).transpose()?;
    // The slash keeps a last space or backslash a part of the name.
    let folder = definition.folder.map(|it| literal(&(text(it)? + "/"))).transpose()?;
    let values = [
        (
            "@CONDITION@",
            folder.map(|it| format!("ConditionPathIsDirectory={it}")).unwrap_or_default(),
        ),
        ("@DESCRIPTION@", literal(&definition.description)?),
        ("@COMMAND@", command_line(&command)?),
        ("@ENVIRONMENT@", environment_lines(definition.environment)?),
        ("@OUTPUT@", log.map(|it| format!("{LOG_DIRECTIVE}{it}")).unwrap_or_default()),
        (
            "@HARDENING@",
            format!("{HARDENING}{}", if hardening == Hardening::Full { NAMESPACES } else { "" }),
        ),
    ];
    Ok(fill(DAEMON, &values.each_ref().map(|(key, value)| (*key, value.as_str()))))
}

pub fn headless(context: &Context, environment: &Environment) -> Result<String> {
    let places = &context.places;
    let command =
        [program(context, None, WORKER_PROGRAM)?, STARTER_UNIT.to_owned(), text(&places.registry)?];
    let folder = places.credentials();
    let line = |name: String| {
        let file = literal(&text(&folder.join(&name))?)?;
        Ok(format!("LoadCredential={name}:{file}\nSetCredential={name}:\\n"))
    };
    let credentials =
        credentials::names(&folder).into_iter().map(line).collect::<Result<Vec<_>>>()?.join("\n");
    let (command, environment) = (command_line(&command)?, environment_lines(environment)?);
    Ok(fill(
        HEADLESS_SERVICE.1,
        &[
            ("@COMMAND@", &command),
            ("@ENVIRONMENT@", &environment),
            ("@CREDENTIALS@", &credentials),
        ],
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_system_template_is_hardened_like_a_users_unit() {
        let template = include_str!("../../../../systemd/codex-wake@.service");
        assert!(template.contains(HARDENING));
        assert!(template.contains(include_str!("../../../../systemd/hardening-namespaces.conf")));
    }

    #[test]
    fn a_path_stays_one_literal_word() {
        assert_eq!(argument(r#"/a b/100%/"$x"\"#).unwrap(), r#""/a b/100%%/\"$$x\"\\""#);
        assert!(argument("/a\nExecStartPre=/b").is_err());
    }
}
