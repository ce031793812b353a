//! What the units score, and that their directives are in force.

use std::fs;
use std::path::Path;

use codex_wake_tests::{Lab, Output, Route, Run, UserNamespaces};

use crate::{SUPERVISOR, assert_has, main_process, under_systemd};

const SYSTEM_TEMPLATE: &str = include_str!("../../systemd/codex-wake@.service");

fn exposure(lab: &Lab, scope: &str, unit: &Path) -> f32 {
    let mut analyze = lab.command("systemd-analyze");
    let report = analyze.args([scope, "security", "--offline=true"]).arg(unit).run().success();
    let overall = report.lines().find(|line| line.contains("Overall exposure")).expect(&report);
    eprintln!("{overall}");
    overall.rsplit(": ").next().unwrap().split(' ').next().unwrap().parse().unwrap()
}

fn supervisors_exposure(lab: &Lab) -> f32 {
    exposure(lab, "--user", lab.unit_property(SUPERVISOR, "FragmentPath").as_ref())
}

/// Runs a command in a copy of the supervisor's unit.
fn in_the_unit(lab: &Lab, command: &str) -> Output {
    let folder = lab.home().join(".config/systemd/user");
    let unit = fs::read_to_string(folder.join(SUPERVISOR)).unwrap();
    let instead = format!("[Service]\nType=oneshot\nRestart=no\nExecStart=\nExecStart={command}\n");
    fs::write(folder.join("probe.service"), unit + &instead).unwrap();
    lab.systemctl(&["daemon-reload"]);
    lab.command("systemctl").args(["--user", "start", "probe.service"]).run()
}

#[track_caller]
fn assert_fenced_in(lab: &Lab) {
    in_the_unit(lab, "bash -c true").success();
    // Codex's sandbox begins with a user namespace. `ip` needs a netlink socket.
    for forbidden in ["unshare --user true", "/bin/ip link"] {
        lab.sh(forbidden);
        assert_ne!(in_the_unit(lab, forbidden).code, Some(0), "{forbidden}");
    }
}

#[test]
#[ignore = "needs root and cgroup2"]
fn the_user_unit() {
    under_systemd(|lab| {
        assert_has(&lab.sh("codex-wake supervisor install"), "hardening=full\n");
        assert!(supervisors_exposure(lab) <= 2.5);
        assert_fenced_in(lab);
        let keeper = main_process(lab, SUPERVISOR).pid;
        assert_eq!(lab.sh(&format!("xargs </proc/{keeper}/uid_map")), "4242 4242 1\n");
        assert_eq!(
            lab.sh("systemd-analyze --user verify ~/.config/systemd/user/codex-wake-* 2>&1"),
            ""
        );
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn the_user_unit_without_namespaces() {
    Lab::test_under_systemd(UserNamespaces::Denied, |lab| {
        assert_has(&lab.sh("codex-wake supervisor install"), "hardening=without namespaces");
        assert!(supervisors_exposure(lab) <= 6.2);
        assert_fenced_in(lab);
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn the_system_template() {
    under_systemd(|lab| {
        let unit = lab.path("codex-wake@lab.service");
        fs::write(&unit, SYSTEM_TEMPLATE).unwrap();
        assert!(exposure(lab, "--system", &unit) <= 2.0);
    });
}

/// The lab has no system manager, so the user's runs them, less the directives that name a user.
#[test]
#[ignore = "needs root and cgroup2"]
fn the_system_templates_work_together() {
    under_systemd(|lab| {
        let [thread] = lab.codex().closed_threads();
        let folder = lab.home().join(".config/systemd/user");
        let path = lab.sh("echo -n $PATH");
        fs::create_dir_all(&folder).unwrap();
        for (name, text, instead) in [
            ("codex-wake@.service", SYSTEM_TEMPLATE, "PrivateUsers=yes".to_owned()),
            (
                "codex-wake-headless@.service",
                include_str!("../../systemd/codex-wake-headless@.service"),
                format!(r#"Environment="PATH={path}""#),
            ),
            (
                "codex-wake-headless@.socket",
                include_str!("../../systemd/codex-wake-headless@.socket"),
                String::new(),
            ),
        ] {
            let text = text
                .replace("SocketUser=%i", "")
                .replace("/usr/bin", lab.path("bin").to_str().unwrap());
            fs::write(folder.join(name), text.replace("/run/", "%t/").replace("User=%i", &instead))
                .unwrap();
        }
        lab.systemctl(&["start", "codex-wake@lab"]);

        assert_has(
            &lab.sh("codex-wake setup"),
            "the system's codex-wake@lab.service is the supervisor",
        );
        assert!(!folder.join(SUPERVISOR).exists());
        lab.arm(&thread.id, &["after", "1ms"]).assert_arrives_once(&thread, Route::Headless);
        assert_has(
            &lab.sh("codex-wake setup --undo 2>&1"),
            "`sudo systemctl disable --now codex-wake@lab",
        );
    });
}
