//! What the other tests take for granted about the lab and about Codex.

use std::fs;

use codex_wake_tests::{Lab, Run};

#[test]
fn only_loopback_and_the_labs_own_processes_exist() {
    Lab::test(|lab| {
        let devices = procfs::net::dev_status().unwrap();
        let routes = fs::read_to_string("/proc/net/route").unwrap();
        assert!(devices.contains_key("lo"));
        assert_eq!(routes.lines().skip(1).count(), 0, "{routes}");

        let processes = lab.command("ps").args(["-e", "-o", "pid="]).run().success();
        assert_eq!(processes.lines().count(), 3, "init, this test and ps");
    });
}

#[test]
fn the_agents_commands_are_sandboxed() {
    Lab::test(|lab| {
        let tui = lab.tui();
        let (thread, inside) = tui.run("touch inside");
        assert_eq!(inside.code, Some(0));

        for path in [".codex/x", "../outside"] {
            let refused = thread.run(&format!("touch {path}"));
            assert!(refused.stdout.contains("Read-only"), "{refused:?}");
        }
    });
}
