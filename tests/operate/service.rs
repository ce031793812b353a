//! A unit for one repository.

use std::path::Path;

use codex_wake_tests::{Lab, Output, Route, Run, wait_until};

use crate::{INSTALL, assert_has, main_process, monitor, under_systemd};

fn run_in(lab: &Lab, repo: &Path, args: &[&str]) -> Output {
    lab.codex_wake(args).current_dir(repo).run()
}

/// Returns the unit's name.
#[track_caller]
fn install(lab: &Lab, repo: &Path, flags: &[&str]) -> String {
    let output = run_in(lab, repo, &[&["service", "install"], flags].concat()).success();
    output.lines().next().unwrap().rsplit(' ').next().unwrap().to_owned()
}

#[test]
#[ignore = "needs root and cgroup2"]
fn from_installing_to_uninstalling() {
    under_systemd(|lab| {
        let [thread] = lab.codex().closed_threads();
        let unit = install(lab, &lab.repo(), &["--no-dispatch"]);
        let first = main_process(lab, &unit);
        assert_has(&lab.sh("codex-wake service status"), "active=active\nenabled=enabled\n");
        assert_has(&lab.sh("codex-wake service status"), "dispatch=disabled\n");
        let wake = lab.arm(&thread.id, &["after", "1ms"]);

        assert_eq!(install(lab, &lab.repo(), &[]), unit);
        assert!(!first.is_alive());
        assert_eq!(monitor(lab)["monitor_source"], "repo_service");
        wake.assert_arrives_once(&thread, Route::Headless);
        wait_until("the journal to have it", || {
            lab.sh("codex-wake service logs").contains(&wake.id)
        });

        lab.sh("codex-wake service stop");
        assert_has(&lab.sh("codex-wake service status"), "active=inactive\nenabled=disabled\n");
        lab.sh(monitor(lab)["next_action"].as_str().unwrap());
        assert_eq!(monitor(lab)["monitor_ready"], true);

        lab.sh("codex-wake service uninstall");
        assert_eq!(lab.sh("find ~/.config/systemd ! -type d"), "");
        assert_eq!(monitor(lab)["next_action"], "codex-wake setup");
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn repositories_of_one_name_get_a_unit_each() {
    under_systemd(|lab| {
        let repos = [lab.repo(), lab.new_repo("home/repo")];
        let units = repos.each_ref().map(|repo| install(lab, repo, &[]));
        assert_ne!(units[0], units[1]);
        lab.sh("codex-wake service uninstall");
        run_in(lab, &repos[1], &["monitor", "check"]).success();
        assert_eq!(lab.unit_property("codex-wake-headless.socket", "ActiveState"), "active");
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn paths_stay_paths() {
    under_systemd(|lab| {
        let name = r#"a b %h 'c' "d" $HOME; é\"#;
        let (repo, programs) = (lab.new_repo(name), lab.home().join(name));
        let log = lab.home().join("100% of 'it'.log");
        lab.sh(INSTALL);
        std::fs::rename(lab.home().join(".local/bin"), &programs).unwrap();
        let mut install = lab.command(programs.join("codex-wake"));
        install.args(["service", "install", "--log-path"]).arg(&log).current_dir(&repo);
        install.run().success();

        let report = run_in(lab, &repo, &["monitor", "check", "--json"]).json();
        assert_eq!([&report["monitor_ready"], &report["service"]["matches_wake_root"]], [true; 2]);
        assert_has(&std::fs::read_to_string(log).unwrap(), " ready root=");
        assert_has(&run_in(lab, &repo, &["service", "logs"]).success(), " ready root=");

        // The headless unit names the same programs.
        lab.systemctl(&["start", "codex-wake-headless.service"]);
        let state = || lab.unit_property("codex-wake-headless.service", "ActiveState");
        wait_until("it to end", || state() != "active");
        assert_eq!(state(), "inactive");
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn a_deleted_repository_is_not_made_again() {
    under_systemd(|lab| {
        let repo = lab.new_repo("brief");
        let unit = install(lab, &repo, &[]);
        lab.sh(&format!(
            "systemctl --user stop {unit}; rm -rf ../brief; systemctl --user start {unit}"
        ));
        assert!(!repo.exists());
    });
}
