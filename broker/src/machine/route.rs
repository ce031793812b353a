//! What a record says of the choice between a pane and the queue. No screen text is ever stored.

use ipc::codex::{Glimpse, PaneRefusal, Paste};
use serde::Serialize;
use serde_json::json;
use spool::text::note;
use spool::{EventKind, Phase, Record, Route, Status, ThreadId, Time, Transport};

#[derive(Serialize)]
struct Selection {
    outcome: Choice,
    thread_id: Option<ThreadId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    captured_pane: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    selected_pane: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    candidate_panes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tmux_resolution_error: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Choice {
    OriginalPane,
    RelocatedPane,
    AppServerFallback,
    AmbiguousMatch,
}

#[derive(Serialize)]
struct Visibility {
    transport: &'static str,
    pane: String,
    checked_at: Time,
    privacy: &'static str,
    pre_capture: Glimpse,
    #[serde(skip_serializing_if = "Option::is_none")]
    post_capture: Option<Glimpse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    post_marker_new: Option<bool>,
    classification: &'static str,
}

impl Selection {
    fn new(record: &Record, outcome: Choice) -> Self {
        let target = record.thread();
        Self {
            outcome,
            thread_id: target.map(|it| it.thread_id.clone()),
            captured_pane: match target.map(|it| &it.transport) {
                Some(Transport::Tmux { pane, .. }) => Some(note(pane)),
                _ => None,
            },
            selected_pane: None,
            candidate_panes: Vec::new(),
            tmux_resolution_error: None,
        }
    }

    fn store(&self, record: &mut Record, message: &str, now: Time) {
        record.log(EventKind::RouteSelected, message, now);
        record.detail_last_event(&json!(self));
        record.other.insert("route_selection".to_owned(), json!(self));
    }
}

pub fn set(record: &mut Record, route: Option<Route>) {
    record.delivery.get_or_insert_default().route = route;
}

pub fn change(record: &mut Record, to: Route, why: Option<PaneRefusal>, now: Time) {
    set(record, Some(to));
    let Some(PaneRefusal { reason, is_ambiguous, pane }) = why else {
        return record.log(EventKind::Requeued, "Another Codex process has its thread", now);
    };
    let choice = if is_ambiguous { Choice::AmbiguousMatch } else { Choice::AppServerFallback };
    let selection = Selection {
        candidate_panes: Vec::from_iter(pane.map(|it| it.to_string())),
        tmux_resolution_error: Some(note(&reason)),
        ..Selection::new(record, choice)
    };
    selection.store(record, &format!("No paste: {}", note(&reason)), now);
}

pub fn reopen(record: &mut Record, now: Time) {
    if record.status == Status::Firing
        && record.phase() == Phase::Waiting
        && record.route().is_some()
    {
        set(record, None);
        record.log(EventKind::Requeued, "Its route is closed for now", now);
    }
}

pub fn pasted(record: &mut Record, paste: &Paste, now: Time) {
    if record.route() != Some(Route::Pane) || record.phase() == Phase::Waiting {
        return;
    }
    let pane = paste.pane.to_string();
    let mut selection = Selection::new(record, Choice::OriginalPane);
    if selection.captured_pane.as_ref().is_some_and(|captured| *captured != pane) {
        selection.outcome = Choice::RelocatedPane;
    }
    selection.selected_pane = Some(pane.clone());
    selection.store(record, &format!("Pasted into pane {pane}"), now);

    let post_marker_new =
        paste.after.map(|it| it.wake_marker_present && !paste.before.wake_marker_present);
    let classification = match post_marker_new {
        Some(true) => "visible_prompt_observed",
        Some(false) => "ack_observed_visibility_unproven",
        None => "visibility_check_failed",
    };
    let visibility = json!(Visibility {
        transport: "tmux",
        pane,
        checked_at: now,
        privacy: "raw_pane_text_not_stored",
        pre_capture: paste.before,
        post_capture: paste.after,
        post_marker_new,
        classification,
    });
    record.log(EventKind::TmuxVisibilityChecked, &format!("Visibility: {classification}"), now);
    record.detail_last_event(&json!({"visibility_result": visibility}));
    record.other.insert("visibility_result".to_owned(), visibility);
}
