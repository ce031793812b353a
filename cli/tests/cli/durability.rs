//! Nothing is said to be done before all that it rests on is on the disk.

use std::collections::BTreeSet;

use regex_lite::Regex;

use crate::support::{World, wait_until};

const STRACE: &str =
    "strace -qq -y -s 200 -e trace=write,pwrite64,sendto,fsync,/^rename,/^link,/^mkdir";
/// Each is rebuilt, or found again, after a power cut.
const NEED_NOT_LAST: [&str; 5] =
    ["-shm", "/codex-wake/monitors", "/tmp/codex-wake-", "/requests", ".gitignore"];

/// Goes through one process's calls. At each that `is_promise`, no write and no new name may be unsynced.
/// Returns how many promises followed a sync.
#[track_caller]
fn kept_promises(trace: &str, is_promise: impl Fn(&str) -> bool) -> usize {
    let path = Regex::new(r#"<(/[^>]*)>(?:, "([^"]*)")?|"(/[^"]*)""#).unwrap();
    let (mut unsynced, mut has_synced, mut kept) = (BTreeSet::new(), false, 0);
    for line in trace.lines().filter(|it| !it.contains(") = -1")) {
        let paths = Vec::from_iter(path.captures_iter(line));
        let first = || paths.first().and_then(|it| it.get(1)).map(|it| it.as_str().to_owned());
        if is_promise(line) {
            unsynced.retain(|it: &String| !NEED_NOT_LAST.iter().any(|part| it.contains(part)));
            assert!(unsynced.is_empty(), "{unsynced:?} at {line}\n{trace}");
            kept += usize::from(std::mem::take(&mut has_synced));
        } else if line.starts_with("fsync") {
            has_synced = unsynced.remove(&first().unwrap()) || has_synced;
        } else if line.contains("write") && line.find("write") < line.find('(') {
            unsynced
                .extend(first().filter(|it| it.contains("/codex-wake-") && !it.contains("/.tmp")));
        } else if let Some(new) = paths.last().filter(|_| !line.starts_with("sendto")) {
            let name = new.get(2).or(new.get(3)).unwrap().as_str();
            let new = std::path::Path::new(new.get(1).map_or("", |it| it.as_str())).join(name);
            unsynced.insert(new.parent().unwrap().display().to_string());
        }
    }
    kept
}

#[test]
fn a_command_prints_its_result_only_after_its_syncs() {
    let world = World::with_bus();
    world.require("strace", "strace");
    for command in [
        "$UNDER codex-wake after 1h -- first",
        "$UNDER codex-wake cancel --all",
        "$UNDER codex-wake archive --all-terminal",
        "sandboxed $UNDER codex-wake after 1h -- dropped",
        "person $UNDER codex-wake limits --wakes-per-hour 5",
        "ask first",
        "as helper read $(UNDER= as helper inbox | jq -r .messages[0].message_id)",
        "a2a rotate $(jq -r .actor_id $TOP/asker.json)",
        "a2a pause",
        "mkdir -m 700 $HOME/backups; a2a backup --snapshot $HOME/backups/bus",
        "a2a recover-backup --snapshot $HOME/backups/bus --apply --accept-unbacked-state-hold \
         --expected-database-sha256 $(jq -r .database_sha256 $HOME/backups/bus/manifest.json)",
    ] {
        world.ok(&format!("UNDER=\"{STRACE} -o $TOP/trace\"; {command}"));
        assert_eq!(
            kept_promises(&world.ok("cat $TOP/trace"), |it| it.starts_with("write(1<")),
            1,
            "{command}"
        );
    }
}

#[test]
fn the_broker_gives_a_verdict_or_an_errand_only_after_its_syncs() {
    let world = World::new();
    world.require("strace", "strace");
    let daemon = world.daemon_by(&format!("{STRACE} --daemonize -ff -o $TOP/trace codex-waked"));
    let (broker, id) =
        (daemon.role("broker"), world.armed_by("sandboxed codex-wake file done -- go"));
    world.ok("touch done");
    world.wait_fired(&id);
    world.ok(&format!("codex-wake cancel {id}"));
    let trace = || world.ok(&format!("cat $TOP/trace.{}", broker.pid));
    let is_promise =
        |it: &str| it.starts_with("sendto") || it.starts_with("write") && it.contains("verdict");
    wait_until("the arming, the firing and the cancellation are traced", || {
        kept_promises(&trace(), is_promise) >= 3
    });
}
