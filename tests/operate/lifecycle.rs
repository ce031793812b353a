//! The supervisor's unit is killed, upgraded, undone, and put in the Python tool's place.

use codex_wake_tests::{Lab, Phase, Reply, Route, Run, Status, Trust, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{
    INSTALL, SUPERVISOR, assert_has, main_process, monitor, under_systemd, wait_until_ready,
};

fn users_files(lab: &Lab) -> String {
    lab.sh(r"find ~/.config ~/.codex/{hooks.json,config.toml} ~/.profile \
                 -printf '%p %y %m %l\n' -type f -exec sha256sum {} + | sort
             git status --porcelain")
}

fn units(lab: &Lab) -> String {
    lab.systemctl(&["list-units", "--no-legend", "codex-wake*"])
        + &lab.sh("systemctl --user list-unit-files --no-legend 'codex-wake*' || true")
}

#[test]
#[ignore = "needs root and cgroup2"]
fn a_killed_daemon_is_not_ready_at_once_and_comes_back() {
    under_systemd(|lab| {
        lab.sh("codex-wake setup");
        let thread = lab.codex().new_thread();
        let wake = lab.arm(&thread.id, &["file", "done"]);
        let refusal = lab.codex_wake(&["monitor", "retire"]).run();
        assert_has(&refusal.stderr, &format!("`systemctl --user stop {SUPERVISOR}`"));
        let (keeper, generation) =
            (main_process(lab, SUPERVISOR), monitor(lab)["generation"].take());

        // With the manager held still, the daemon cannot be back before we have looked.
        let manager = Pid::from_raw(keeper.stat().unwrap().ppid);
        let broker = lab.sh("pgrep -x cw-broker").trim().parse().unwrap();
        let broker = procfs::process::Process::new(broker).unwrap();
        kill(manager, Signal::SIGSTOP).unwrap();
        kill(Pid::from_raw(keeper.pid), Signal::SIGKILL).unwrap();
        wait_until("the broker to end", || !broker.is_alive());
        let report = lab.codex_wake(&["monitor", "check", "--json"]).run();
        assert_eq!(report.code, Some(1));
        assert_eq!(report.json()["reason_code"], "managed_by_systemd");
        lab.sh("touch done");
        kill(manager, Signal::SIGCONT).unwrap();

        wait_until_ready(lab);
        assert_ne!(monitor(lab)["generation"], generation);
        wake.assert_arrives_once(&thread, Route::Daemon);
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn programs_are_replaced_under_a_running_daemon() {
    under_systemd(|lab| {
        lab.sh(&format!("{INSTALL}; codex-wake setup"));
        lab.codex().trust_hooks();
        let thread = lab.codex().new_thread();
        let after = lab.arm(&thread.id, &["file", "b"]);

        // Programs that cannot run show that the old daemon starts nothing by its path.
        lab.sh("cd ~/.local/bin; rm codex-waked codex-wake-worker; install /bin/false codex-waked
                install /bin/false codex-wake-worker; kill -KILL $(pgrep -x cw-broker)");
        lab.arm(&thread.id, &["after", "1s"]).assert_arrives_once(&thread, Route::Daemon);
        lab.sh(INSTALL);

        let doctor = lab.codex_wake(&["doctor"]).run().stderr;
        let problem = doctor.lines().find(|line| line.contains("older build")).expect(&doctor);
        lab.sh(problem.rsplit('`').nth(1).unwrap());
        assert!(!lab.codex_wake(&["doctor"]).run().stderr.contains("older build"));

        let keeper = main_process(lab, SUPERVISOR).pid;
        assert_has(&lab.sh("codex-wake setup"), "nothing is left to do");
        assert_eq!(main_process(lab, SUPERVISOR).pid, keeper);
        assert_eq!(lab.codex().hooks()[0].trust_status, Trust::Trusted);
        lab.sh("touch b");
        after.assert_arrives_once(&thread, Route::Daemon);
        assert_has(&after.wait_for_turn().context.concat(), "carry on");
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn an_upgrade_that_moves_the_programs_behind_their_links() {
    under_systemd(|lab| {
        let [thread] = lab.codex().closed_threads();
        let link = |version| format!("mkdir -p ~/.local/bin; ln -sft ~/.local/bin ~/{version}/*");
        lab.sh(&format!("{INSTALL}; mv ~/.local/bin ~/v1; {}; codex-wake setup", link("v1")));
        lab.sh(&format!("mv ~/v1 ~/v2; {}; systemctl --user restart {SUPERVISOR}", link("v2")));
        lab.arm(&thread.id, &["after", "1ms"]).assert_arrives_once(&thread, Route::Headless);
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn undo_leaves_the_users_files_as_they_were_and_nothing_queued() {
    under_systemd(|lab| {
        let thread = lab.codex().new_thread();
        lab.sh(r#"mkdir -p ~/.config; echo '{ "hooks":{ } }' >~/.codex/hooks.json"#);
        let before = users_files(lab);
        lab.sh("codex-wake setup --dry-run");
        assert_eq!(users_files(lab), before);

        lab.sh("EXTRA=1 codex-wake setup --env EXTRA");
        thread.start_turn(&Reply::Hold("busy".into()));
        let wake = lab.arm(&thread.id, &["after", "1ms"]);
        wake.wait_until("queued", |record| record.phase() == Some(Phase::Sent));
        assert_has(&lab.codex_wake(&["setup", "--undo"]).run().stderr, &wake.id);
        assert_eq!(thread.queue(), [wake.id.as_str()]);

        lab.sh("codex-wake setup --undo --cancel-wakes");
        assert_eq!(thread.queue(), [""; 0]);
        assert_eq!(wake.record().status, Status::Cancelled);
        assert_eq!(users_files(lab), before);
        assert_eq!(units(lab), "");
        assert_eq!(lab.sh("pgrep -l '^cw-|^codex-wake' || true"), "");
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn undo_empties_the_queue_with_the_daemon_stopped() {
    under_systemd(|lab| {
        let thread = lab.codex().new_thread();
        lab.sh("codex-wake setup");
        thread.start_turn(&Reply::Hold("busy".into()));
        let wake = lab.arm(&thread.id, &["after", "1ms"]);
        wake.wait_until("queued", |record| record.phase() == Some(Phase::Sent));

        lab.sh("codex-wake supervisor stop; codex-wake setup --undo --cancel-wakes");
        assert_eq!(thread.queue(), [""; 0]);
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn the_shell_and_the_manager_differ_on_the_users_folders() {
    under_systemd(|lab| {
        lab.sh("systemctl --user set-environment XDG_STATE_HOME=$HOME/var");
        let with_folder = |script: &str| lab.sh(&format!("export XDG_CONFIG_HOME=~/etc; {script}"));
        with_folder("codex-wake setup; codex-wake setup; codex-wake monitor check");
        assert_eq!(lab.unit_property("codex-wake-headless.socket", "ActiveState"), "active");
        with_folder(
            "codex-wake supervisor stop; codex-wake supervisor start; codex-wake monitor check",
        );
        with_folder("codex-wake setup --undo");
        assert_eq!(units(lab), "");
        assert_eq!(lab.sh("find ~ -name 'codex-wake-*.s*'"), "");
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn a_unit_takes_the_place_of_a_detached_daemon_and_of_the_python_tools() {
    under_systemd(|lab| {
        lab.sh(r#"unset XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS; codex-wake setup"#);
        assert_eq!(monitor(lab)["reason_code"], "running");
        lab.sh(r#"mkdir -p ~/python ~/.config/systemd/user
            printf '#!/bin/sh\nexec sleep 600\n' >~/python/codex-waked; chmod +x ~/python/*
            printf '[Service]\nExecStart=%s\n[Install]\nWantedBy=default.target\n' \
                "$HOME/python/codex-waked --wake-root $PWD/.codex/wake --interval 1" \
                >~/.config/systemd/user/codex-wake-repo.service
            systemctl --user enable --now codex-wake-repo"#);
        let python = main_process(lab, "codex-wake-repo");
        assert_has(&lab.codex_wake(&["doctor"]).run().stderr, "`codex-wake setup --take-over`");
        assert_eq!(lab.codex_wake(&["setup"]).run().code, Some(2));

        lab.sh("codex-wake setup --take-over");
        assert!(!python.is_alive());
        assert_eq!(monitor(lab)["health"]["pid"], main_process(lab, SUPERVISOR).pid);

        lab.sh("codex-wake setup --undo");
        assert_eq!(lab.systemctl(&["is-enabled", "codex-wake-repo"]), "enabled");
    });
}
