use spool::{Arming, Origin, Predicate, ThreadTarget, Time, Transport};

use super::*;

fn record(drop_dir: Option<&str>, edit: impl FnOnce(&mut ThreadTarget)) -> Record {
    let mut target = ThreadTarget::new(Transport::queue(), "thread".parse().unwrap());
    target.codex_home = Some("/home/example/.codex".into());
    edit(&mut target);
    let (id, now) = ("wake_1".parse().unwrap(), Time::now());
    let arming = Arming::new(
        id,
        now,
        "/srv/repo".into(),
        target.into(),
        Predicate::due(now),
        "go on".into(),
    );
    Record::new(arming, drop_dir.map(|dir| Origin::new(dir.as_ref())))
}

fn with<T>(root: &str, grants: &[Grant], ask: impl FnOnce(Authority) -> T) -> T {
    ask(Authority {
        root: &Root::at(root.as_ref()).unwrap(),
        grants: &grants.iter().cloned().collect(),
        codex_home: "/home/example/.codex".as_ref(),
    })
}

const ROOT: &str = "/srv/repo/.codex/wake";

fn lacks(root: &str, grants: &[Grant], record: &Record, cwd: &str, sandboxed: bool) -> Vec<Lack> {
    let facts = ThreadFacts { cwd: cwd.into(), sandboxed: Some(sandboxed) };
    let holds = with(root, grants, |it| it.holds(record, Some(&facts)));
    holds.iter().map(|hold| hold.needs).collect()
}

#[test]
fn authority_follows_from_where_the_author_could_write() {
    for (drop_dir, cwd, sandboxed, admitted) in [
        (None, "/srv/repo/sub", false, true),
        (None, "/srv/repo-two", true, false),
        (None, "/srv", true, false),
        (Some("/srv/repo"), "/srv/repo/sub", true, true),
        (Some("/srv/repo"), "/srv/repo", false, false),
        (Some("/srv/repo/sub"), "/srv/repo", true, false),
        (Some("/"), "/srv/other", true, false),
    ] {
        let lacks = lacks(ROOT, &[], &record(drop_dir, |_| ()), cwd, sandboxed);
        assert_eq!(lacks.is_empty(), admitted, "{drop_dir:?} {cwd} {sandboxed}");
    }
}

#[test]
fn a_root_that_sandboxes_can_write_reaches_no_full_access_thread() {
    let (root, record) = ("/tmp/example/.codex/wake", record(None, |_| ()));
    assert_eq!(lacks(root, &[], &record, "/tmp/example", true), []);
    assert_eq!(lacks(root, &[], &record, "/tmp/example", false), [Lack::Thread]);
}

#[test]
fn a_grant_serves_one_root_and_one_value() {
    let named = |path: &str| record(None, |target| target.codex_cmd = Some(path.into()));
    let record = named("/usr/bin/codex");
    let grants = [with(ROOT, &[], |it| it.grant_for(&record, Lack::Program)).unwrap()];
    assert_eq!(lacks(ROOT, &[], &record, "/srv/repo", true), [Lack::Program]);
    assert_eq!(lacks(ROOT, &grants, &record, "/srv/repo", true), []);
    assert_eq!(lacks(ROOT, &grants, &named("/bin/sh"), "/srv/repo", true), [Lack::Program]);
    assert_eq!(lacks("/srv/b/.codex/wake", &grants, &record, "/srv/b", true), [Lack::Program]);
}

#[test]
fn a_thread_grant_is_no_use_to_a_sandbox() {
    let grant = with(ROOT, &[], |it| it.grant_for(&record(None, |_| ()), Lack::Thread));
    let (grants, dropped) = ([grant.unwrap()], record(Some("/srv/repo"), |_| ()));
    assert_eq!(lacks(ROOT, &grants, &record(None, |_| ()), "/other", false), []);
    assert_eq!(lacks(ROOT, &grants, &dropped, "/other", true), [Lack::Thread]);
}

#[test]
fn a_grant_to_a_sandbox_covers_only_the_words_that_were_shown() {
    let mut dropped = record(Some("/srv/repo"), |_| ());
    let grants = [with(ROOT, &[], |it| it.grant_for(&dropped, Lack::Thread)).unwrap()];
    assert_eq!(lacks(ROOT, &grants, &dropped, "/srv/repo", false), []);
    dropped.prompt = "something else".into();
    assert_eq!(lacks(ROOT, &grants, &dropped, "/srv/repo", false), [Lack::Thread]);
}

#[test]
fn another_codex_home_gets_no_dispatcher_until_it_is_granted() {
    let record = record(None, |target| target.codex_home = Some("/srv/codex".into()));
    assert_eq!(with(ROOT, &[], |it| it.entry(&record)), None);
    let grant = with(ROOT, &[], |it| it.grant_for(&record, Lack::CodexHome)).unwrap();
    let expected = Entry { home: Some(grant.id()), program: None };
    assert_eq!(with(ROOT, &[grant], |it| it.entry(&record)), Some(expected));
}
