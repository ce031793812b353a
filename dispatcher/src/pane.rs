//! Delivery by paste, for a TUI that runs its own server and so would see its queue only every ten
//! seconds. Any doubt sends the wake through the queue instead: a paste is only ever a short cut.

pub mod screen;
pub mod tmux;

use std::collections::{HashMap, VecDeque};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ipc::codex::{
    CodexReport, CodexTask, Errand, Glimpse, Goal, PaneHint, PaneId, PaneRefusal, Paste, Progress,
};
use ipc::{FromWorker, ToWorker};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use spool::prompt::ID_MARKER;
use spool::text::note;
use spool::{Route, ThreadId, Time};

use self::screen::{Rule, Screen};
use self::tmux::{Pane, Tmux};
use crate::owner::{Owners, Process, lock_file};
use crate::{Link, Result, rollout};

const TMUX_PATIENCE: Duration = Duration::from_secs(1);
/// How long Codex may take to draw a paste, or to take it.
const DRAWING: Duration = Duration::from_millis(700);
/// Codex moves its cursor about while it draws, and shows a turn for a moment after its end.
const REDRAWING: Duration = Duration::from_millis(400);
const GLANCE: Duration = Duration::from_millis(8);
const ENTER_TRIES: usize = 4;
/// Until the screen and the rollout are sure to show the turn that our last paste began.
const AFTER_PASTE: Duration = Duration::from_secs(2);
/// A person who pressed a key this recently may have another on its way.
const TYPING_SECONDS: i64 = 2;
/// Codex shows a longer paste as a placeholder, which we could not check.
const LONGEST_PASTE: usize = 900;

pub struct Typist {
    pub codex_home: PathBuf,
    pub tmux: Option<PathBuf>,
    pub last_paste: HashMap<ThreadId, Instant>,
}

/// Runs until the broker ends.
pub fn serve(broker: &Link, mut typist: Typist) -> Result<()> {
    let mut backlog = VecDeque::new();
    loop {
        // All that has arrived comes first, so that a cancellation overtakes its paste.
        while let Some(message) = broker.try_receive()? {
            match message {
                ToWorker::Start(ticket, task) => backlog.push_back((ticket, task)),
                ToWorker::Stop(ticket) => backlog.retain(|(its, _)| *its != ticket),
                ToWorker::Ping => broker.send(&FromWorker::Pong)?,
            }
        }
        match backlog.pop_front() {
            Some((ticket, task)) => {
                broker.send(&FromWorker::Report(ticket, typist.perform(task)?))?
            }
            None => drop(poll(
                &mut [PollFd::new(broker.as_fd(), PollFlags::POLLIN)],
                PollTimeout::NONE,
            )?),
        }
    }
}

/// The verdict on a live pane: its screen's, unless tmux knows a reason against typing.
pub fn verdict(pane: &Pane, screen: &Screen) -> Rule {
    match (tmux_objection(pane, screen), screen.verdict()) {
        (Some(Rule::CursorElsewhere), rule) if !rule.is_safe() => rule,
        // A transcript that is scrolled up hides every sign of a streaming answer.
        (None, Rule::IdleComposer) if pane.title_spins() => Rule::TurnRunning,
        (objection, rule) => objection.unwrap_or(rule),
    }
}

fn tmux_objection(pane: &Pane, screen: &Screen) -> Option<Rule> {
    let is_in_composer =
        pane.cursor.zip(screen.composer_rows()).is_some_and(|((_, y), rows)| rows.contains(&y));
    [
        (pane.is_dead, Rule::DeadPane),
        (pane.is_in_mode, Rule::PaneInMode),
        (pane.is_input_off, Rule::InputOff),
        (!is_in_composer, Rule::CursorElsewhere),
    ]
    .into_iter()
    .find_map(|(applies, rule)| applies.then_some(rule))
}

fn refusal(pane: Option<PaneId>, reason: impl ToString) -> PaneRefusal {
    PaneRefusal { reason: note(&reason.to_string()), is_ambiguous: false, pane }
}

impl Typist {
    fn perform(&mut self, task: CodexTask) -> Result<CodexReport> {
        let errand = match task {
            CodexTask::Inspect(thread) => {
                let rollout = rollout::find(&self.codex_home, &thread);
                return Ok(CodexReport::Inspected(
                    rollout.as_deref().and_then(rollout::recorded_facts),
                ));
            }
            CodexTask::Deliver(errand) => errand,
            CodexTask::Chore(_) | CodexTask::Gateway(_) => {
                return Err("that task is not for a pane".into());
            }
        };
        let Goal::Paste(hint) = &errand.goal else {
            return Err("the broker asked for more than a paste".into());
        };
        let owners = Owners::read(&self.codex_home);
        let rerouted = |route, why| CodexReport::Progress(Progress::Rerouted(route, Some(why)));
        let Some(codex) = self.owner(&owners, &errand.thread, hint) else {
            return Ok(rerouted(Route::Headless, refusal(None, "no Codex has the thread open")));
        };
        Ok(self
            .deliver(&errand, hint, &owners, &codex)
            .unwrap_or_else(|why| rerouted(Route::Queue, why)))
    }

    fn owner(&self, owners: &Owners, thread: &ThreadId, hint: &PaneHint) -> Option<Process> {
        match (owners.of(thread), hint.client) {
            (Some(pid), _) => Process::of(pid),
            (None, Some((pid, ticks))) if !Owners::are_kept_in(&self.codex_home) => {
                Process::of(pid).filter(|it| it.is_codex() && it.start_ticks() == ticks)
            }
            _ => None,
        }
    }

    /// An error means that no key was sent.
    fn deliver(
        &mut self,
        errand: &Errand,
        hint: &PaneHint,
        owners: &Owners,
        codex: &Process,
    ) -> std::result::Result<CodexReport, PaneRefusal> {
        let (tmux, pane) = self.find_pane(codex, hint)?;
        let refuse = |reason: &dyn ToString| refusal(Some(pane.id), reason.to_string());
        if owners.threads_of(codex.pid()).len() > 1 && !pane.title_names(&errand.thread) {
            let reason =
                "its Codex has several threads open, and nothing proves which one is on screen";
            return Err(PaneRefusal { is_ambiguous: true, ..refuse(&reason) });
        }
        let rollout = rollout::find(&self.codex_home, &errand.thread);
        let facts = (rollout.as_deref().and_then(rollout::recorded_facts))
            .unwrap_or_else(|| rollout::facts(pane.path.clone().into(), None));
        if !errand.reach.admits(&facts) {
            return Ok(CodexReport::OutOfReach(facts));
        }
        self.last_paste.retain(|_, at| at.elapsed() < AFTER_PASTE);
        let lock = lock_file(&self.codex_home, &errand.thread);
        if self.last_paste.contains_key(&errand.thread)
            || rollout.and_then(|it| rollout::is_mid_turn(&it, &lock)) == Some(true)
        {
            return Err(refuse(&Rule::TurnRunning));
        }

        let text = errand.prompt.text();
        let screen = paste(&tmux, pane.id, &text).map_err(|reason| refuse(&reason))?;
        self.last_paste.insert(errand.thread.clone(), Instant::now());
        let marker = format!("{ID_MARKER}{}", errand.prompt.id);
        let glimpse = |screen: &Screen| Glimpse {
            line_count: screen.line_count().try_into().unwrap_or(u32::MAX),
            wake_marker_present: screen.transcript_shows(&marker),
        };
        let after = submit(&tmux, pane.id, codex, &text, &marker).ok().as_ref().map(glimpse);
        Ok(CodexReport::Progress(Progress::Pasted(Paste {
            pane: pane.id,
            before: glimpse(&screen),
            after,
        })))
    }

    /// The pane whose terminal is this Codex's, wherever it has been moved.
    fn find_pane(
        &self,
        codex: &Process,
        hint: &PaneHint,
    ) -> std::result::Result<(Tmux, Pane), PaneRefusal> {
        let terminal =
            codex.terminal().ok_or_else(|| refusal(None, "its Codex has no terminal"))?;
        if !codex.is_in_foreground() {
            return Err(refusal(None, Rule::NoCodex));
        }
        let socket = Tmux::socket_above(codex, hint.socket.as_deref());
        let tmux = Tmux {
            socket: socket.ok_or_else(|| refusal(None, "its Codex does not run in tmux"))?,
            program: self
                .tmux
                .clone()
                .ok_or_else(|| refusal(None, "tmux is not on the daemon's PATH"))?,
            patience: TMUX_PATIENCE,
        };
        let ancestors: Vec<_> = codex.ancestors().map(|it| it.pid()).collect();
        let is_its =
            |pane: &Pane| ancestors.contains(&pane.pid) && pane.terminal() == Some(terminal);
        let pane = tmux.panes().map_err(|error| refusal(None, error))?.into_iter().find(is_its);
        Ok((tmux, pane.ok_or_else(|| refusal(None, "no pane has its Codex's terminal"))?))
    }
}

/// Returns the screen as it was before. An error means that no key was sent.
fn paste(tmux: &Tmux, id: PaneId, text: &str) -> std::result::Result<Screen, String> {
    let started = Instant::now();
    loop {
        let (pane, screen) = tmux.look(id).map_err(|error| error.to_string())?;
        // An earlier attempt may have got as far as the paste. It is never pasted a second time.
        if is_ready_to_submit(&pane, &screen, text) {
            return Ok(screen);
        }
        let passing = match verdict(&pane, &screen) {
            Rule::IdleComposer if is_being_typed_in(&pane) => {
                return Err(Rule::PersonTyping.to_string());
            }
            Rule::IdleComposer if !fits(text, &pane) => {
                return Err("the pane is too small to show the whole prompt".to_owned());
            }
            Rule::IdleComposer => match tmux.paste(&pane, text) {
                Ok(false) => "the pane changed just before the paste".to_owned(),
                // If tmux failed, the text may be in the pane all the same.
                Ok(true) | Err(_) => return Ok(screen),
            },
            rule @ (Rule::CursorElsewhere | Rule::TurnRunning) => rule.to_string(),
            rule => return Err(rule.to_string()),
        };
        if started.elapsed() > REDRAWING {
            return Err(passing);
        }
        sleep(GLANCE);
    }
}

fn is_being_typed_in(pane: &Pane) -> bool {
    Time::now().seconds() - pane.last_key_at <= TYPING_SECONDS
}

fn is_ready_to_submit(pane: &Pane, screen: &Screen, text: &str) -> bool {
    tmux_objection(pane, screen).is_none()
        && !is_being_typed_in(pane)
        && screen.is_ready_to_submit(text)
}

/// A composer that has to scroll cannot be checked before Enter.
fn fits(text: &str, pane: &Pane) -> bool {
    let columns = pane.width.saturating_sub(4).max(1);
    // Wrapping at words can leave half of every row empty.
    let rows =
        |line: &str| if line.len() <= columns { 1 } else { line.len().div_ceil(columns) * 2 - 1 };
    text.len() <= LONGEST_PASTE && text.lines().map(rows).sum::<usize>() + 8 <= pane.height
}

/// Presses Enter only while the composer holds exactly our text. Returns the last screen.
fn submit(tmux: &Tmux, id: PaneId, codex: &Process, text: &str, marker: &str) -> Result<Screen> {
    let wait_until = |wanted: &dyn Fn(&Pane, &Screen) -> bool| {
        let started = Instant::now();
        loop {
            sleep(GLANCE);
            let (pane, screen) = tmux.look(id)?;
            if wanted(&pane, &screen) || started.elapsed() > DRAWING {
                return Ok::<_, crate::Error>((pane, screen));
            }
        }
    };
    let (mut pane, mut screen) =
        wait_until(&|pane, screen| is_ready_to_submit(pane, screen, text))?;
    for _ in 0..ENTER_TRIES {
        let is_still_there = Process::of(codex.pid()).is_some_and(|it| it.is_in_foreground());
        if !is_still_there || !is_ready_to_submit(&pane, &screen, text) {
            break;
        }
        (pane, screen) = match tmux.press_enter(&pane)? {
            true => wait_until(&|_, screen| screen.transcript_shows(marker))?,
            false => wait_until(&|pane, screen| is_ready_to_submit(pane, screen, text))?,
        };
    }
    Ok(screen)
}
