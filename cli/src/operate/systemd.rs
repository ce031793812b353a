//! The user's service manager, through its own commands.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use spool::Places;
use spool::text::note;

use crate::error::{Result, refuse};

fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).arg("--user").args(arguments).stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        let why = String::from_utf8_lossy(&output.stderr);
        refuse!(
            "`{program} --user {}` failed: {}",
            arguments.first().unwrap_or(&""),
            note(why.trim())
        );
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn systemctl(arguments: &[&str]) -> Result<String> {
    run("systemctl", arguments)
}

pub fn is_available() -> bool {
    systemctl(&["show", "--property=Version"]).is_ok()
}

pub fn require() -> Result<()> {
    if !is_available() {
        refuse!(
            "there is no systemd user manager here; `codex-wake setup` starts a daemon without one"
        );
    }
    Ok(())
}

/// Whether the manager finds a file for the unit.
pub fn knows(unit: &str) -> bool {
    systemctl(&["show", "--property=FragmentPath", "--value", "--", unit])
        .is_ok_and(|path| !path.trim().is_empty())
}

/// Stops it first, as disabling also removes a link to its file.
pub fn switch_off(unit: &str) -> Result<()> {
    require()?;
    if knows(unit) {
        systemctl(&["stop", "--", unit])?;
        systemctl(&["disable", "--quiet", "--", unit])?;
    }
    Ok(())
}

pub fn unit_folder(places: &Places) -> PathBuf {
    places.config.with_file_name("systemd/user")
}

/// Only the template's instances belong to the system's manager.
pub fn is_system_unit(unit: &str) -> bool {
    unit.contains('@')
}

/// For a command that we suggest.
pub fn command_line(verb: &str, unit: &str) -> String {
    if is_system_unit(unit) {
        format!("sudo systemctl {verb} {unit}")
    } else {
        format!("systemctl --user {verb} {unit}")
    }
}

/// systemctl's words for whether a unit runs and whether it starts by itself.
pub fn state(unit: &str) -> (String, String) {
    let shown = systemctl(&["show", "--property=ActiveState,UnitFileState", "--", unit])
        .unwrap_or_default();
    let value = |key| {
        shown
            .lines()
            .find_map(|it| it.strip_prefix(key))
            .filter(|it| !it.is_empty())
            .unwrap_or("unknown")
            .to_owned()
    };
    (value("ActiveState="), value("UnitFileState="))
}

pub fn journal(unit: &str, lines: usize) -> Result<Vec<String>> {
    let text = run(
        "journalctl",
        &["--no-pager", "--quiet", "--output=cat", "--lines", &lines.to_string(), "--unit", unit],
    )?;
    Ok(text.lines().map(str::to_owned).collect())
}

/// Whether a unit with these directives starts, and really gets a user namespace. Where those are
/// restricted, systemd fails the unit or drops the directives without a word.
pub fn enforces(directives: &str) -> bool {
    let properties = directives
        .lines()
        .filter(|it| !it.starts_with('#') && it.contains('='))
        .flat_map(|it| ["--property", it]);
    let mut arguments = vec!["--quiet", "--collect", "--wait", "--pipe"];
    arguments.extend(properties.chain(["cat", "/proc/self/uid_map"]));
    run("systemd-run", &arguments).is_ok_and(|map| {
        map.lines().all(|it| it.split_whitespace().nth(2) == Some("1")) && !map.is_empty()
    })
}

/// Without lingering, the user's manager ends at logout and does not start at boot.
pub fn lingers() -> bool {
    let user = nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten();
    user.is_some_and(|it| PathBuf::from("/var/lib/systemd/linger").join(it.name).exists())
}
