//! `list`, `status`, `show`, `cancel`, `archive`, `cleanup` and `schema`.

use insta::assert_snapshot;

use crate::support::World;

const ENDING: &str = "
    codex-wake archive wake_20261005_091403_3fa1
    codex-wake cancel wake_20261005_091403_3fa1
    codex-wake cancel wake_20261005_091403_3fa1
    codex-wake cancel wake_20261005_120000_f00d --json
    codex-wake cancel wake_20261005
    codex-wake archive wake_20261005_091403_3fa1
    codex-wake archive wake_20261005_091403_3fa1
    codex-wake archive --all-terminal
    codex-wake archive --all-terminal
    codex-wake cleanup
    codex-wake cleanup --delete
    codex-wake show wake_20260811_194430_9b35
    ls .codex/wake/archive";

#[test]
fn an_empty_root_is_read_without_being_made() {
    let world = World::new();
    assert_snapshot!(world.transcript(
        "codex-wake list
         codex-wake list --json
         codex-wake status
         codex-wake show wake_nowhere
         codex-wake show ../../etc/passwd
         codex-wake cancel wake_nowhere
         codex-wake archive --all-terminal
         codex-wake cleanup --delete"
    ));
    assert!(!world.path(".codex").exists());
}

#[test]
fn lists_and_counts() {
    assert_snapshot!(World::with_fixtures().transcript(
        "codex-wake list
         terminal 'codex-wake list --archived 2>/dev/null'
         codex-wake status
         codex-wake status --json"
    ));
}

#[test]
fn list_as_json_has_whole_records_in_order_of_creation() {
    let mut fixtures = World::fixtures();
    fixtures.sort_by(|a, b| a.0.file_name().cmp(&b.0.file_name()));
    let records: Vec<serde_json::Value> =
        fixtures.iter().map(|(_, text)| serde_json::from_str(text).unwrap()).collect();
    let world = World::with_fixtures();
    assert_eq!(world.json("codex-wake list --archived --json").as_array().unwrap(), &records);
    assert_eq!(world.json("codex-wake list --json").as_array().unwrap(), &records[1..]);
}

#[test]
fn wakes_end_alike_with_and_without_a_daemon() {
    let alone = World::with_fixtures().transcript(ENDING);
    assert_snapshot!(alone);
    let world = World::with_fixtures();
    let _daemon = world.daemon();
    assert_eq!(world.transcript(ENDING), alone);
}

#[test]
fn cleanup_archives_in_a_dry_run_and_deletes_only_when_told() {
    assert_snapshot!(World::with_fixtures().transcript(
        "codex-wake cleanup --older-than 30
         codex-wake cleanup --older-than 36000d --delete
         codex-wake cleanup --json
         codex-wake cleanup --archive-terminal
         ls .codex/wake/archive"
    ));
}

#[test]
fn a_cancelled_wake_never_fires() {
    let world = World::new();
    let _daemon = world.daemon();
    let id = world.arm("file done");
    world.ok(&format!("codex-wake cancel {id}; touch done"));
    world.settle();
    assert_eq!(world.show(&id)["status"], "cancelled");
}

#[test]
fn describes_the_schema() {
    assert_snapshot!(World::new().transcript("codex-wake schema\ncodex-wake schema --json"));
}

#[test]
fn a_usage_error_exits_with_2() {
    let world = World::new();
    for line in ["", "sleep", "archive", "archive wake_1 --all-terminal", "after 1h --jsno -- go"] {
        let outcome = world.run(&format!("codex-wake {line}"));
        assert_eq!((outcome.code, &*outcome.stdout), (2, ""), "{line}");
    }
    let version = format!("codex-wake {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(world.ok("codex-wake --version"), version);
}

#[test]
fn a_closed_pipe_is_no_error_but_a_full_disk_is() {
    let world = World::with_fixtures();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = world.shell("codex-wake status").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
    assert!(world.refused("codex-wake status >/dev/full").contains("No space left"));
}
