//! Codex's TUI in a tmux pane, driven as a person would.

use std::path::Path;
use std::process::Command;
use std::thread;

use crate::{Lab, Output, Reply, Request, Run, Thread, wait_until};

pub struct Tui<'lab> {
    lab: &'lab Lab,
    pane: String,
}

impl<'lab> Tui<'lab> {
    pub(crate) fn start(lab: &'lab Lab, cwd: &Path) -> Self {
        let pane = tmux(lab)
            .args(["new-session", "-dP", "-F#{pane_id}", "-x120", "-y40", "-c"])
            .arg(cwd)
            .args(["env", "codex"])
            .run()
            .success();
        let pane = pane.trim().to_owned();
        let tui = Tui { lab, pane };
        // The footer names the model once the thread has started.
        tui.wait_for_text("GPT-5.5 default");
        tui
    }

    pub fn screen(&self) -> String {
        self.on_pane("capture-pane", &["-p"]).success()
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        let what = format!("{text:?} on the screen");
        wait_until(&what, || self.screen().contains(text));
    }

    /// Presses a key, named as tmux names it.
    pub fn press(&self, key: &str) {
        self.on_pane("send-keys", &[key]).success();
    }

    /// Puts text into the composer without sending it.
    pub fn paste(&self, text: &str) {
        // The space keeps tmux from taking a final `;`, and Codex from completing a final `$word`.
        let text = format!("{text} ");
        tmux(self.lab).args(["set-buffer", &text]).run().success();
        self.on_pane("paste-buffer", &["-dp"]).success();
    }

    /// Sends a prompt that gets `reply`, and waits until the model has it.
    #[track_caller]
    pub fn start_turn(&self, reply: &Reply) -> (Thread<'lab>, Request) {
        let model = self.lab.model();
        let (earlier, prompt) = (model.requests().len(), reply.prompt());
        self.paste(&prompt);
        self.press("Enter");
        let request = model.wait_for(&prompt, earlier, |request| request.prompt == prompt);
        (Thread::new(self.lab, request.thread.clone()), request)
    }

    /// Has the agent run a shell command in a turn of its own.
    #[track_caller]
    pub fn run(&self, command: &str) -> (Thread<'lab>, Output) {
        let (thread, opening) = self.start_turn(&Reply::Run(command.into()));
        let output = thread.output_of(&opening);
        (thread, output)
    }

    fn on_pane(&self, action: &str, args: &[&str]) -> Output {
        let mut tmux = tmux(self.lab);
        tmux.args([action, "-t", &self.pane]).args(args).run()
    }
}

impl Drop for Tui<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let screen = self.on_pane("capture-pane", &["-p"]).stdout;
            eprintln!("--- pane {}", self.pane);
            for line in screen.lines().filter(|line| !line.is_empty()) {
                eprintln!("{line}");
            }
        }
    }
}

/// The default socket is in `/tmp`, which is the lab's own.
fn tmux(lab: &Lab) -> Command {
    let mut command = lab.command("tmux");
    command.args(["-u", "-f", "/dev/null"]);
    command
}
