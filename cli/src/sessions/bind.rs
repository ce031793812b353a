//! Says which pane shows which thread, and on what evidence.

use std::collections::BTreeSet;
use std::path::Path;

use dispatcher::codex::protocol::Status;
use dispatcher::owner::Process;
use dispatcher::pane::tmux::{Pane, is_spinner};

use super::{Activity, Attachment, Binding, Evidence, Owner, Session};

/// Attaches panes to threads, and adds a row for each pane that has none.
pub fn attach(sessions: &mut Vec<Session>, panes: &[Pane], tuis: &[Process], socket: &Path) {
    let mut pane_rows = Vec::new();
    let mut accounted_for = BTreeSet::new();
    for pane in panes {
        let client = pane.client(tuis);
        let (matches, evidence) = client
            .map_or((Vec::new(), Evidence::NoUniqueCodexClient), |it| matches(sessions, pane, it));
        let attachment = |evidence| attachment(pane, client, socket, evidence);
        if let [only] = matches[..] {
            let session = &mut sessions[only];
            session.attachments.push(attachment(evidence));
            if evidence != Evidence::MetadataMatched {
                session.binding_status = Binding::Proven;
            } else if session.binding_status != Binding::Proven {
                session.binding_status = Binding::MetadataMatched;
            }
            accounted_for.extend(client.map(Process::pid));
            // A rollout does not say that its turn waits, but the TUI's title does.
            if session.activity == Activity::Working
                && is_embedded(session)
                && pane.title.contains("Action Required")
            {
                session.set_status(Status::Active {
                    active_flags: vec!["waitingOnApproval".to_owned()],
                });
            }
            continue;
        }
        pane_rows.push(Session {
            name: Some(pane.title.clone()),
            cwd: Some(pane.path.clone().into()),
            source: "tmux".into(),
            activity: if client.is_some() { Activity::Unknown } else { Activity::Gone },
            binding_status: match (client, matches.len()) {
                (None, _) => Binding::NotCodex,
                (Some(_), 0) => Binding::Candidate,
                (Some(_), _) => Binding::Ambiguous,
            },
            attachments: vec![attachment(client.map_or(evidence, |_| Evidence::ProcessGeneration))],
            candidates: Some(
                matches.iter().filter_map(|it| sessions[*it].thread_id.clone()).collect(),
            ),
            ..Session::unknown()
        });
    }
    mark_departed(sessions, tuis, &accounted_for);
    sessions.extend(pane_rows);
}

fn is_embedded(session: &Session) -> bool {
    matches!(session.owner, Some(Owner::Process { .. }))
}

fn is_held_by(session: &Session, process: &Process) -> bool {
    session.owner == Some(Owner::Process { pid: process.pid() })
}

/// The threads that the pane may be showing, by the strongest evidence that finds any.
fn matches(sessions: &[Session], pane: &Pane, client: &Process) -> (Vec<usize>, Evidence) {
    let held: Vec<_> =
        (0..sessions.len()).filter(|it| is_held_by(&sessions[*it], client)).collect();
    if held.len() == 1 {
        return (held, Evidence::WriterLock);
    }
    // A TUI shows its own threads if it has any, and else the shared daemon's.
    let is_possible =
        |it: &usize| if held.is_empty() { !is_embedded(&sessions[*it]) } else { held.contains(it) };
    let those = |fits: &dyn Fn(&Session) -> bool| -> Vec<_> {
        (0..sessions.len()).filter(is_possible).filter(|it| fits(&sessions[*it])).collect()
    };
    let named = those(&|it| it.thread_id.as_ref().is_some_and(|id| pane.title_names(id)));
    if !named.is_empty() {
        return (named, Evidence::TitleThreadId);
    }
    let title = thread_name(&pane.title);
    let alike = those(&|it| {
        it.name.as_deref() == Some(title) && it.cwd.as_deref() == Some(pane.path.as_ref())
    });
    (if alike.is_empty() { held } else { alike }, Evidence::MetadataMatched)
}

/// A title is `[spinner or request] name | project`.
fn thread_name(title: &str) -> &str {
    let title = title.trim().trim_start_matches(is_spinner);
    let title = title.split_once("Action Required | ").map_or(title, |(_, rest)| rest);
    title.split(" | ").next().unwrap_or(title).trim()
}

/// The shared daemon keeps a thread for a minute after its TUI has exited.
fn mark_departed(sessions: &mut [Session], tuis: &[Process], accounted_for: &BTreeSet<i32>) {
    let is_free = |tui: &&Process| {
        tui.is_in_foreground()
            && !accounted_for.contains(&tui.pid())
            && !sessions.iter().any(|it| is_held_by(it, tui))
    };
    let has_free_tui = tuis.iter().any(|tui| is_free(&tui));
    for session in sessions.iter_mut().filter(|it| it.attachments.is_empty()) {
        if session.is_of_tui && session.activity == Activity::Idle && !has_free_tui {
            session.activity = Activity::Gone;
            session.warnings.push("no TUI shows this thread: its own has exited or is suspended");
        } else if tuis.iter().any(|tui| is_held_by(session, tui) && !tui.is_in_foreground()) {
            session.activity = Activity::Gone;
            session.warnings.push("its TUI is suspended; `fg` brings it back");
        }
    }
}

fn attachment(
    pane: &Pane,
    client: Option<&Process>,
    socket: &Path,
    evidence: Evidence,
) -> Attachment {
    let Pane { session_id, session_name, window_id, window_index, window_name, .. } = pane.clone();
    Attachment {
        session_id,
        session_name,
        window_id,
        window_index,
        window_name,
        pane_id: pane.id.to_string(),
        pane_index: pane.index.clone(),
        pane_title: pane.title.clone(),
        pane_current_path: pane.path.clone(),
        pane_tty: pane.tty.clone(),
        socket: socket.to_owned(),
        client_pid: client.map(Process::pid),
        client_start_time_ticks: client.map(Process::start_ticks),
        evidence,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_title_gives_its_threads_name_in_every_state() {
        for title in [
            "Fix it | repo",
            "⠏ Fix it | repo",
            "[ . ] Action Required | Fix it | repo",
            " Fix it ",
        ] {
            assert_eq!(super::thread_name(title), "Fix it");
        }
    }
}
