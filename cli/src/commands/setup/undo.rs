use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use broker::keeper::DAEMON_PROGRAM;
use policy::registry::Registry;
use spool::health::{self, Source};
use spool::text::shown;
use spool::{Holder, Spool, Status, WakeId, drop_folder};

use super::Steps;
use super::journal::Journal;
use crate::commands::supervisor::known_roots;
use crate::context::{Context, wait_until};
use crate::error::{Result, refuse};
use crate::hook::config;
use crate::listing;
use crate::operate::diagnosis::HOOK_PROGRAM;
use crate::operate::supervisor::{self, Supervisor};
use crate::operate::units::Unit;
use crate::operate::{mcp_entry, remove_file, sibling, systemd, write_file};
use crate::output::{Output, note};
use crate::owner::{Change, Owner};

const WITHDRAWAL_PATIENCE: Duration = Duration::from_secs(60);

pub fn run(context: &Context, steps: &Steps, cancels: bool) -> Result<Output> {
    let (places, journal) = (&context.places, Journal::read(context)?);
    // A root with a daemon of its own goes on being served.
    let has_own_daemon = |it: &Context| {
        it.holder().is_some_and(Holder::serves)
            && health::read(&it.root, places).is_some_and(|it| it.source == Source::Daemon)
            || health::python_monitor(&it.root, places).is_some()
    };
    let roots = known_roots(context, &Registry::load(places))
        .into_iter()
        .filter(|it| it.2)
        .map(|it| context.at(it.1));
    let roots: Vec<_> =
        roots.filter(|it| Spool::open(&it.root).is_ok() && !has_own_daemon(it)).collect();

    let active: Vec<_> = roots
        .iter()
        .map(|it| Ok((it, wakes(it, |it| it.status.is_active())?)))
        .collect::<Result<_>>()?;
    if !cancels && active.iter().any(|(_, ids)| !ids.is_empty()) {
        for (context, ids) in &active {
            ids.iter().for_each(|id| {
                note(format_args!("{id} is active in {}", shown(context.root.path())))
            });
        }
        refuse!(
            "nothing would deliver the active wakes above; cancel them with `codex-wake setup --undo --cancel-wakes`"
        );
    }
    for (context, ids) in &active {
        let mut owner = Owner::new(context);
        for id in ids {
            // One that has entered a turn meanwhile needs no cancelling.
            let cancel = |owner: &mut Owner| {
                owner.change(id, Change::Cancel).map(drop).or_else(|error| {
                    if listing::find(context, id)?.record.status.is_active() {
                        Err(error)
                    } else {
                        Ok(())
                    }
                })
            };
            steps.take(&format!("cancel {id}"), || cancel(&mut owner))?;
        }
    }
    if !steps.is_dry {
        roots.iter().try_for_each(withdraw_from_codex)?;
    }

    let supervisor = Supervisor::usual(context)?;
    match supervisor::system_unit(places)? {
        Some(unit) => note(format_args!(
            "{unit} is the system's; end it with `{}`",
            systemd::command_line("disable --now", &unit)
        )),
        None => steps.take("stop the supervisor", || supervisor.stop())?,
    }
    if supervisor.unit.is_ours() {
        steps.take(&format!("remove {}", shown(&supervisor.unit.path)), || {
            supervisor.unit.uninstall(places)
        })?;
    }
    take_out_entries(steps, &journal)?;
    super::openclaw::undo(context, steps, &journal)?;
    for file in journal.created_files.iter().filter(|it| it.exists()) {
        steps.take(&format!("remove {}", shown(file)), || remove_file(file).map(drop))?;
    }
    for (file, text) in journal.replaced.iter().filter(|(it, _)| it.exists()) {
        steps.take(&format!("put back {}", shown(file)), || write_file(file, text.as_bytes()))?;
    }
    for (name, removed) in &journal.removed_units {
        steps.take(&format!("put back the Python tool's {name}"), || {
            let path = Unit::named(name, places)?.path;
            write_file(&path, removed.text.as_bytes())?;
            fs::set_permissions(path, fs::Permissions::from_mode(removed.mode))?;
            if removed.was_enabled {
                // Its program may have been uninstalled since, so it is not started.
                systemd::systemctl(&["daemon-reload"])
                    .and_then(|_| systemd::systemctl(&["enable", "--quiet", "--", name]))?;
            }
            Ok(())
        })?;
    }
    if !steps.is_dry {
        // Only an empty folder can be removed this way.
        journal.created_folders.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
        journal.discard()?;
    }
    let own = [places.config.clone(), places.state.clone()]
        .into_iter()
        .chain(crate::mail::buses::known(places));
    let of_root = |it: &Context| {
        let drop_folders = drop_folder::known(&it.root, &it.cwd).into_iter();
        Vec::from_iter(
            [it.root.path().to_owned()]
                .into_iter()
                .chain(drop_folders.map(|it| it.path().to_owned())),
        )
    };
    let kept = roots.iter().flat_map(of_root).chain(own).filter(|it| it.exists());
    let has_secrets = fs::read_dir(places.secrets()).is_ok_and(|mut it| it.next().is_some());
    let secrets = has_secrets.then(|| {
        format!(
            "the secrets of sources and gateways stay in {}; `source remove` and `grants revoke` delete them",
            shown(&places.secrets())
        )
    });
    Ok(kept
        .fold(Output::default(), |output, path| {
            output.line(format_args!("kept: {}", path.display()))
        })
        .noting(secrets))
}

fn wakes(context: &Context, wanted: fn(&spool::Record) -> bool) -> Result<Vec<WakeId>> {
    let listing = listing::all(context, false, |record, _| {
        (wanted(&record) && !record.is_foreign()).then_some(record.id)
    })?;
    Ok(listing.items.into_iter().flatten().collect())
}

/// A cancelled wake that Codex has queued would run as soon as its thread is opened.
fn withdraw_from_codex(context: &Context) -> Result<()> {
    let owed = || wakes(context, |it| it.status == Status::Cancelled && it.phase().is_in_flight());
    if context.holder().is_none() && !owed()?.is_empty() {
        let mut pass = Command::new(sibling(DAEMON_PROGRAM)?);
        pass.arg("--once")
            .arg("--wake-root")
            .arg(context.root.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()?;
    }
    if !wait_until(WITHDRAWAL_PATIENCE, || {
        owed().is_ok_and(|it| it.is_empty()) || context.holder().is_none()
    }) || !owed()?.is_empty()
    {
        refuse!(
            "Codex may still have a cancelled wake queued, so the daemon stays; see `codex-wake {} list`, then run this again",
            context.root.flag()
        );
    }
    Ok(())
}

/// Byte for byte if nobody has changed the file since, and else by taking out just our entry.
fn take_out_entries(steps: &Steps, journal: &Journal) -> Result<()> {
    for (path, edit) in &journal.edited {
        let Ok(text) = fs::read_to_string(path) else { continue };
        let is_config = path.ends_with(mcp_entry::FILE);
        let entry = if is_config { "the MCP server" } else { "the hook" };
        steps.take(&format!("take {entry} out of {}", shown(path)), || match &edit.before {
            _ if text != edit.after && is_config => {
                write_file(path, mcp_entry::without_entry(path, &text)?.as_bytes())
            }
            _ if text != edit.after => {
                write_file(path, config::without_hook(path, &text, HOOK_PROGRAM)?.as_bytes())
            }
            Some(before) => write_file(path, before.as_bytes()),
            None => remove_file(&spool::resolve(path)?).map(drop),
        })?;
    }
    Ok(())
}
