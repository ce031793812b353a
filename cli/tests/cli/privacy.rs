//! Prompts stay private, and users' text stays text.

use crate::support::{World, assert_has};

#[test]
fn files_are_private_whatever_the_umask() {
    let world = World::new();
    world.ok("umask 0
              sandboxed codex-wake file / -- taken
              codex-wake file / -- fired
              codex-waked --once --no-dispatch
              codex-wake cancel $(codex-wake after 1h -- cancelled | cut -d ' ' -f 1)
              sandboxed codex-wake after 1h -- waiting");
    let ours = ".codex/wake .codex-wake ~/.local/state/codex-wake ~/.config/codex-wake /tmp/*";
    let modes = world.ok(&format!("find {ours} ! -type l -printf '%y %m\\n' | sort -u"));
    assert_eq!(modes, "d 700\nf 600\n");
}

#[test]
fn the_log_has_a_line_a_transition_and_no_prompt() {
    let world = World::new();
    let daemon = world.daemon();
    let id = world.armed_by("sandboxed codex-wake file done -- swordfish");
    world.ok("touch done");
    world.wait_fired(&id);
    world.ok(&format!("codex-wake cancel {id}; codex-wake archive {id}"));
    let log = daemon.log();
    let lines = log.lines().filter(|line| line.contains(&id));
    let statuses =
        lines.map(|line| line.split("status=").nth(1).unwrap().split(' ').next().unwrap());
    assert_eq!(Vec::from_iter(statuses), ["pending", "firing", "cancelled", "archived"]);
    assert!(!log.contains("swordfish"), "{log}");
}

#[test]
fn control_characters_reach_no_terminal_and_no_log() {
    let hostile = "a\u{1b}]0;title\u{7}\r\u{9b}2J\u{202e}\u{7f}\nforged";
    let world = World::new();
    let daemon = world.daemon();
    world.write(hostile, "");
    let armed = world.run(&format!("codex-wake file '{hostile}' -- '{hostile}'"));
    let id = armed.stdout.split(' ').next().unwrap();
    assert_eq!(world.wait_in("firing", id)["prompt"], hostile);

    let mut record = world.show(id);
    record["id"] = "wake_forged".into();
    record["status"] = "failed".into();
    record["last_error"] = hostile.into();
    record["predicate"]["type"] = hostile.into();
    record["target"]["transport"] = hostile.into();
    world.write(".codex/wake/failed/wake_forged.json", record.to_string());
    world.write(format!(".codex/wake/pending/{hostile}.json"), hostile);
    daemon.wait_logged("set aside");

    let mut seen = armed.stderr + &daemon.log();
    for command in ["list", "list --json", "status", "show wake_forged", "after \"$HOSTILE\" -- go"]
    {
        let outcome = world.run(&format!("HOSTILE='{hostile}'; codex-wake {command}"));
        seen += &(outcome.stdout + &outcome.stderr);
    }
    assert_has(&seen, "title");
    let is_live = |c: char| c.is_control() && !"\n\t".contains(c) || c == '\u{202e}';
    assert!(!seen.contains(is_live) && !seen.contains("\nforged"), "{seen:?}");
    let root = format!("codex-wake --wake-root '{hostile}' after 1h -- go");
    assert_has(&world.refused(&root), "control character");
}
