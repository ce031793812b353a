//! tmux and another process's threads send no news, so this compares snapshots.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use serde::Serialize;
use spool::{ThreadId, Time, json};

use super::{Common, Filters, Listing, failed};
use crate::context::Context;
use crate::duration;
use crate::error::Result;
use crate::output::Output;
use crate::sessions::{Attachment, Failure, Selector, Session, Snapshot, observe};

#[derive(clap::Args)]
pub struct Args {
    /// Only this session's thread, wherever it goes
    #[arg(value_name = "REF")]
    selector: Option<String>,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    filters: Filters,
    /// From 1 to 60
    #[arg(long, default_value = "5", value_name = "SECONDS", value_parser = duration::seconds_within::<1, 60>)]
    interval: Duration,
    /// At most 1h
    #[arg(long, default_value = "5m", value_parser = duration::seconds_within::<0, 3600>)]
    duration: Duration,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Event<'a> {
    Initial(&'a Listing<'a>),
    SourceUnavailable(SourceChange<'a>),
    SourceRecovered(SourceChange<'a>),
    SessionAdded(Change<'a>),
    SessionRemoved(Change<'a>),
    StatusChanged(Change<'a>),
    AttachmentChanged(Change<'a>),
    Summary { observations: u32, pinned_thread_id: Option<&'a ThreadId>, complete: bool },
}

#[derive(Serialize)]
struct SourceChange<'a> {
    source: &'static str,
    observed_at: Time,
    snapshot: &'a Listing<'a>,
}

#[derive(Serialize)]
struct Change<'a> {
    identity: String,
    observed_at: Time,
    session: &'a Session,
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    let stop = crate::changes::catch_interruptions()?;
    let end = Instant::now() + args.duration;

    let mut last = observe(context, &args.common.sources);
    let pin =
        |text| Ok::<_, Failure>(last.resolve(&Selector::parse(text)?, true)?.thread_id.clone());
    let pinned = match args.selector.as_deref().map(pin).transpose() {
        Ok(pinned) => pinned.flatten(),
        Err(failure) => {
            return Ok(failed(
                &failure,
                args.selector.as_deref().unwrap_or_default(),
                Some(&last),
                true,
            ));
        }
    };
    let is_wanted = |it: &Session| pinned.is_none() || it.thread_id == pinned;
    let print = |event: &Event| writeln!(io::stdout(), "{}", json::line(event)).is_ok();

    let (mut observations, mut is_heard) =
        (1, print(&Event::Initial(&args.filters.apply(&last, is_wanted))));
    while is_heard && Instant::now() < end {
        let wait = args.interval.min(end.saturating_duration_since(Instant::now()));
        if ppoll(&mut [PollFd::new(stop.as_fd(), PollFlags::POLLIN)], Some(wait.into()), None)? > 0
        {
            break;
        }
        let next = observe(context, &args.common.sources);
        is_heard =
            changes(&args.filters.apply(&last, is_wanted), &args.filters.apply(&next, is_wanted))
                .iter()
                .all(print);
        (last, observations) = (next, observations + 1);
    }
    print(&Event::Summary {
        observations,
        pinned_thread_id: pinned.as_ref(),
        complete: last.complete,
    });
    Ok(Output::default().exiting(if last.complete { 0 } else { Failure::SOURCE_DOWN }))
}

fn changes<'a>(before: &'a Listing<'a>, after: &'a Listing<'a>) -> Vec<Event<'a>> {
    let observed_at = after.snapshot.observed_at;
    let down = |it: &Snapshot| {
        [("app_server", it.sources.app_server.is_down()), ("tmux", it.sources.tmux.is_down())]
    };
    let mut events = Vec::new();
    for ((source, was_down), (_, is_down)) in
        down(before.snapshot).into_iter().zip(down(after.snapshot))
    {
        let change = SourceChange { source, observed_at, snapshot: after };
        match (was_down, is_down) {
            (false, true) => events.push(Event::SourceUnavailable(change)),
            (true, false) => events.push(Event::SourceRecovered(change)),
            _ => {}
        }
    }
    // A session that is missing from a partial list has not gone.
    if [before, after].iter().any(|it| it.truncated || !it.snapshot.complete) {
        return events;
    }
    let by_identity =
        |it: &'a Listing| BTreeMap::from_iter(it.sessions.iter().map(|it| (it.identity(), *it)));
    let change =
        |session: &'a Session| Change { identity: session.identity(), observed_at, session };
    // A title's spinner moves all the time.
    let places = |it: &Session| {
        Vec::from_iter(
            it.attachments.iter().map(|it| Attachment { pane_title: String::new(), ..it.clone() }),
        )
    };
    let mut earlier = by_identity(before);
    for (identity, session) in by_identity(after) {
        let Some(was) = earlier.remove(&identity) else {
            events.push(Event::SessionAdded(change(session)));
            continue;
        };
        if (&was.provider_status, was.activity) != (&session.provider_status, session.activity) {
            events.push(Event::StatusChanged(change(session)));
        }
        if (was.binding_status, places(was)) != (session.binding_status, places(session)) {
            events.push(Event::AttachmentChanged(change(session)));
        }
    }
    events.extend(earlier.into_values().map(|session| Event::SessionRemoved(change(session))));
    events
}
