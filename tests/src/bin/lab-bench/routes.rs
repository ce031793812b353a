//! The routes other than Codex's shared daemon, and the commands that look at threads.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use codex_wake_tests::{Lab, Reply, Route, Run, Server, Thread, wait_until};
use serde_json::{Value, json};

use crate::measure::{Report, Target, interleave, sample, timed};
use crate::repo::Repo;
use crate::trigger::{Kind, Trigger};

/// The daemon pastes into one thread at most every 2 s.
const BETWEEN_PASTES: Duration = Duration::from_secs(2);
const PANES: usize = 50;
/// Each takes a few hundred megabytes, so the other panes run shells.
const CODEX_PANES: usize = 10;

/// From `start` to the model's request for a prompt that has `text`, once that turn is over.
fn until_requested(
    lab: &Lab,
    thread: &Thread,
    text: &str,
    start: impl FnOnce() -> SystemTime,
) -> Duration {
    let earlier = lab.model().requests().len();
    let started = start();
    let request = lab.model().wait_for(text, earlier, |it| it.prompt.contains(text));
    thread.wait_until_idle();
    request.at.duration_since(started).expect("a request after its cause")
}

fn until_woken(lab: &Lab, thread: &Thread, route: Route) -> Duration {
    let repo = Repo::with_real_thread(lab, thread.id.clone());
    let mut trigger = Trigger::new(Kind::File, &repo.dir);
    let wake = lab.wake(&trigger.arm(&repo));
    let elapsed = until_requested(lab, thread, &wake.id, || trigger.fire());
    let record = wake.wait_until("over", |record| record.outcome().is_some());
    assert_eq!(record.route(), Some(route));
    elapsed
}

fn until_command_is_heard(lab: &Lab, thread: &Thread, program: &str, args: &[&str]) -> Duration {
    until_requested(lab, thread, "from a command", || {
        let started = SystemTime::now();
        lab.command(lab.which(program)).args(args).arg("from a command").run().success();
        started
    })
}

/// Each sample must start a server of its own.
fn wait_until_no_headless_server(lab: &Lab) {
    let mut pgrep = lab.command("pgrep");
    pgrep.args(["--runstates", "R,S,D", "cw-minder"]);
    wait_until("the headless server to end", || pgrep.run().code == Some(1));
}

pub fn to_model_request(lab: &Lab, report: &mut Report) {
    let [closed] = lab.codex().closed_threads();
    let _daemon = lab.daemon();
    let tui = lab.embedded_tui();
    let open = tui.ask(&Reply::Say("hello".into()));

    let mut bare_paste = || {
        tui.wait_for_rule("idle_composer");
        wait_until_no_headless_server(lab);
        until_requested(lab, &open, "bare", || {
            let (started, pane) = (SystemTime::now(), tui.pane.as_str());
            let paste = ["set-buffer", "bare ", ";", "paste-buffer", "-dp", "-t", pane];
            lab.tmux(&[&paste[..], &[";", "send-keys", "-t", pane, "Enter"]].concat());
            started
        })
    };
    let mut paste = || {
        sleep(BETWEEN_PASTES);
        wait_until_no_headless_server(lab);
        until_woken(lab, &open, Route::Pane)
    };
    let [bare_paste, pasted] =
        interleave(7, [("tmux paste with no checks", &mut bare_paste), ("by paste", &mut paste)]);
    report.figure("by paste", pasted.ms(), " ms", Target::must_reach(200.0));
    report.ratio(&pasted, &bare_paste, Target::NONE);

    let mut exec_resume = || {
        wait_until_no_headless_server(lab);
        until_command_is_heard(lab, &closed, "codex", &["exec", "resume", closed.id.as_str()])
    };
    let mut headless = || {
        wait_until_no_headless_server(lab);
        until_woken(lab, &closed, Route::Headless)
    };
    let [exec_resume, headless] = interleave(
        5,
        [("codex exec resume, from npm", &mut exec_resume), ("headless", &mut headless)],
    );
    report.ratio(&headless, &exec_resume, Target::NONE);

    lab.codex().start();
    let name = "by paste, after asking the shared daemon";
    report.figure(name, sample(name, 5, paste).ms(), " ms", Target::must_reach(200.0));

    // Codex's own timer decides this one, so there is no peer and nothing to warm up.
    tui.paste("a draft");
    tui.wait_for_rule("composer_not_empty");
    sample("by the queue of a TUI with a draft", 3, || until_woken(lab, &open, Route::Queue));
    lab.tmux(&["kill-server"]);
    lab.codex().stop();
}

pub fn sessions(lab: &Lab, report: &mut Report) {
    let servers = [Server::Shared, Server::Own].into_iter().cycle().take(CODEX_PANES);
    let tuis = Vec::from_iter(servers.map(|server| lab.tui_from_shell(server, "")));
    tuis.iter().for_each(|tui| drop(tui.ask(&Reply::Say("hello".into()))));
    (CODEX_PANES..PANES).for_each(|_| drop(lab.new_pane(&["bash", "--norc"])));

    let mut list = || {
        let (elapsed, json) = timed(&mut lab.codex_wake(&["sessions", "list", "--json"]));
        let list: Value = serde_json::from_str(&json).expect("JSON");
        let rows = list["sessions"].as_array().expect("rows").iter();
        assert_eq!(rows.filter(|row| row["thread_id"].is_string()).count(), CODEX_PANES);
        elapsed
    };
    let mut list_panes = || {
        let format = "#{pane_id} #{pane_title} #{pane_current_path} #{pane_current_command}";
        timed(lab.command(lab.which("tmux")).args(["list-panes", "-a", "-F", format])).0
    };
    let [list_panes, list] =
        interleave(100, [("tmux list-panes", &mut list_panes), ("sessions list", &mut list)]);
    report.ratio(&list, &list_panes, Target::NONE);
    lab.tmux(&["kill-server"]);
    lab.codex().stop();
}

pub fn bridge(lab: &Lab, report: &mut Report) {
    let thread = lab.codex().new_thread();
    let id = thread.id.as_str();
    let rested = |elapsed| {
        // Codex is still storing the turn when it reports the thread idle.
        sleep(Duration::from_millis(100));
        elapsed
    };
    let mut queue = || {
        let args = ["queue", "--thread", id, "--message"];
        rested(until_command_is_heard(lab, &thread, "codex", &args))
    };
    let mut send =
        || rested(until_command_is_heard(lab, &thread, "codex-wake", &["app", "send", id]));
    let [queue, send] = interleave(
        15,
        [("codex queue, to the model request", &mut queue), ("app send, the same", &mut send)],
    );
    report.ratio(&send, &queue, Target::aim(0.5));

    let mut bare = || {
        let started = SystemTime::now();
        let params = json!({"threadId": id, "limit": 20, "sortDirection": "desc"});
        lab.codex().connect().call::<Value>("thread/items/list", params);
        started.elapsed().expect("a steady clock")
    };
    let mut read = || timed(&mut lab.codex_wake(&["app", "read", id, "--json"])).0;
    let [bare, read] =
        interleave(100, [("bare socket client, 20 items", &mut bare), ("app read", &mut read)]);
    report.excess(&read, &bare, Target::NONE);
    lab.codex().stop();
}
