//! Codex's TUI in a tmux pane, driven as a person would.

use std::path::Path;
use std::process::Command;
use std::thread;

use crate::{Lab, Output, Reply, Request, Run, Server, Thread, wait_until};

pub struct Tui<'lab> {
    lab: &'lab Lab,
    server: Server,
    pub pane: String,
}

impl Lab {
    /// Starts `codex --no-daemon` in the repository.
    pub fn embedded_tui(&self) -> Tui<'_> {
        self.tui_from_shell(Server::Own, "")
    }

    /// Starts Codex's TUI with `flags`, from a shell that gets the pane back when Codex ends.
    pub fn tui_from_shell(&self, server: Server, flags: &str) -> Tui<'_> {
        let pane = self.new_pane(&["bash", "--norc"]);
        let no_daemon = if server == Server::Own { "--no-daemon" } else { "" };
        self.tmux(&["send-keys", "-t", &pane, &format!("codex {no_daemon} {flags}"), "Enter"]);
        Tui::once_started(self, server, pane)
    }

    /// Runs a command in a tmux session of its own, and returns the pane's id.
    pub fn new_pane(&self, command: &[&str]) -> String {
        new_pane(self, &self.repo(), command)
    }

    /// The output of a tmux command that must succeed.
    #[track_caller]
    pub fn tmux(&self, args: &[&str]) -> String {
        tmux(self).args(args).run().success().trim_end().to_owned()
    }
}

impl<'lab> Tui<'lab> {
    pub(crate) fn start(lab: &'lab Lab, cwd: &Path) -> Self {
        Tui::once_started(lab, Server::Shared, new_pane(lab, cwd, &["env", "codex"]))
    }

    fn once_started(lab: &'lab Lab, server: Server, pane: String) -> Self {
        let tui = Tui { lab, server, pane };
        // The footer names the model once the thread has started.
        tui.wait_for_text("GPT-5.5 default");
        tui
    }

    pub fn screen(&self) -> String {
        self.on_pane("capture-pane", &["-p"]).success()
    }

    /// A tmux format, such as `#{pane_title}`, as it expands in this pane.
    pub fn display(&self, format: &str) -> String {
        self.lab.tmux(&["display", "-p", "-t", &self.pane, format])
    }

    /// The rule by which `codex-wake pane check` judges the pane.
    pub fn rule(&self) -> String {
        let checked = self.lab.codex_wake(&["pane", "check", &self.pane, "--json"]).run();
        checked.json()["rule"].as_str().expect("a rule").to_owned()
    }

    #[track_caller]
    pub fn wait_for_rule(&self, rule: &str) {
        wait_until(&format!("the pane to be judged {rule}"), || self.rule() == rule);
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

    /// Runs a slash command.
    #[track_caller]
    pub fn command(&self, command: &str) {
        self.paste(command);
        self.wait_for_text(&format!("› {command}"));
        self.press("Enter");
    }

    /// Starts another thread in the same TUI.
    #[track_caller]
    pub fn slash_new(&self) {
        // The TUI hears of a turn's end after the rollout does, and refuses `/new` until then.
        self.wait_for_rule("idle_composer");
        self.command("/new");
        self.wait_for_text("Use current Git worktree");
        self.press("Enter");
        wait_until("an empty transcript", || {
            let screen = self.screen();
            screen.contains("GPT-5.5 default") && !screen.contains("Worked for")
        });
    }

    /// Leaves Codex for the shell that started it.
    #[track_caller]
    pub fn exit(&self) {
        self.command("/quit");
        wait_until("the shell", || self.display("#{pane_current_command}") == "bash");
    }

    /// A whole turn.
    #[track_caller]
    pub fn ask(&self, reply: &Reply) -> Thread<'lab> {
        let (thread, _) = self.start_turn(reply);
        thread.wait_until_idle();
        thread
    }

    /// Sends a prompt that gets `reply`, and waits until the model has it.
    #[track_caller]
    pub fn start_turn(&self, reply: &Reply) -> (Thread<'lab>, Request) {
        let model = self.lab.model();
        let (earlier, prompt) = (model.requests().len(), reply.prompt());
        self.paste(&prompt);
        self.press("Enter");
        let request = model.wait_for(&prompt, earlier, |request| request.prompt == prompt);
        (self.lab.thread(self.server, request.thread.clone()), request)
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

fn new_pane(lab: &Lab, cwd: &Path, command: &[&str]) -> String {
    let mut tmux = tmux(lab);
    tmux.args(["new-session", "-dP", "-F#{pane_id}", "-x120", "-y40", "-c"]).arg(cwd);
    tmux.args(command).run().success().trim().to_owned()
}

/// The default socket is in `/tmp`, which is the lab's own.
fn tmux(lab: &Lab) -> Command {
    let mut command = lab.command("tmux");
    command.args(["-u", "-f", "/dev/null"]);
    command
}
