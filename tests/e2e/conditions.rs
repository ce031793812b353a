//! Log lines, schedules, deadlines, other threads and the hourly cap, armed from the sandbox.

use std::fs;

use codex_wake_tests::{Lab, Reply, Run, Status, Thread, Wake, wait_until};

fn arm<'lab>(lab: &'lab Lab, thread: &Thread, condition: &str) -> Wake<'lab> {
    lab.wake(&thread.run(&format!("codex-wake {condition} -- go on")).success())
}

#[track_caller]
fn assert_told(wake: &Wake, words: &str) {
    let context = wake.wait_for_turn().context.concat();
    assert!(context.contains(words), "{words} is not in {context}");
}

#[test]
fn a_status_line_of_another_thread() {
    Lab::test(|lab| {
        lab.codex().install_hook();
        let _daemon = lab.daemon();
        let [thread, worker] = [(); 2].map(|()| lab.codex().new_thread());
        worker.run("echo 'done: the last task' > status").success();
        let wake = arm(lab, &thread, "log status --match '^(done|blocked):'");

        worker.run("echo working >> status; echo 'blocked: no key' >> status").success();

        assert_told(&wake, r#""line":"blocked: no key""#);
        wake.assert_resumes_once(&thread);
    });
}

#[test]
fn two_ticks_of_a_schedule() {
    Lab::test(|lab| {
        lab.codex().install_hook();
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        let schedule = arm(lab, &thread, "every 1s --count 2");
        schedule.wait_until("over", |record| record.status == Status::Expired);

        for (number, words) in [(1, "ends the schedule"), (2, "It is the last")] {
            let tick = lab.wake(&format!("{}-{number}", schedule.id));
            assert_told(&tick, words);
            tick.assert_resumes_once(&thread);
        }
    });
}

#[test]
fn ticks_do_not_pile_up_behind_a_busy_turn_and_a_cancel_takes_the_queued_one() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        thread.start_turn(&Reply::Hold("busy".into()));
        let schedule = lab.arm(&thread.id, &["every", "1s"]);
        wait_until("two ticks to collapse", || {
            schedule.show().stdout.matches("collapsed").count() >= 2
        });
        assert_eq!(thread.queue(), [format!("{}-1", schedule.id)]);

        schedule.cancel().success();

        assert_eq!(thread.queue(), [""; 0]);
    });
}

#[test]
fn a_deadline() {
    Lab::test(|lab| {
        lab.codex().install_hook();
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        let wake = arm(lab, &thread, "file never --ttl 1s");
        assert_told(&wake, "Deadline passed");
        wake.assert_resumes_once(&thread);
    });
}

#[test]
fn the_first_of_several() {
    Lab::test(|lab| {
        lab.codex().install_hook();
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        let wake = arm(lab, &thread, "any --when 'after 1h' --when 'file done'");
        fs::write(lab.repo().join("done"), "").unwrap();
        assert_told(&wake, r#"Observed: "Condition met: done exists""#);
    });
}

#[test]
fn another_thread_finishes_waits_for_approval_or_is_gone() {
    Lab::test(|lab| {
        lab.codex().install_hook();
        let _daemon = lab.daemon();
        let [thread, other] = [(); 2].map(|()| lab.codex().new_thread());
        let for_other = format!("idle {}", other.id);
        assert_told(&arm(lab, &thread, &for_other), "(it is idle)");

        other.start_turn(&Reply::Hold("working".into()));
        let wake = arm(lab, &thread, &for_other);
        assert_eq!(wake.record().status, Status::Pending);
        lab.model().release();
        assert_told(&wake, "(it has finished its turn)");

        other.start_turn(&Reply::Escalate("true".into()));
        assert_told(&arm(lab, &thread, &for_other), "(it waits for an approval)");

        let tui = lab.embedded_tui();
        let (embedded, _) = tui.start_turn(&Reply::Hold("working".into()));
        let wake = arm(lab, &thread, &format!("idle {}", embedded.id));
        assert_eq!(wake.record().status, Status::Pending);
        let kill = format!("kill -KILL $(pgrep -P {0}) {0}", tui.display("#{pane_pid}"));
        lab.command("sh").args(["-c", &kill]).run();
        assert_told(&wake, "(it is gone");
    });
}

#[test]
fn a_runaway_loop_is_held_back_visibly_until_the_operator_allows_more() {
    Lab::test(|lab| {
        lab.codex_wake(&["limits", "--wakes-per-hour", "3"]).run().success();
        let daemon = lab.daemon();
        let [thread, other] = [(); 2].map(|()| lab.codex().new_thread());
        lab.model().on_wake(|_| Reply::Run("codex-wake after 1ms -- again".into()));
        let turns = || {
            let requests = lab.model().requests().into_iter();
            requests
                .filter(|it| {
                    it.thread == thread.id && it.wake_id().is_some() && it.tool_output.is_none()
                })
                .count()
        };
        let is_held_back = || lab.codex_wake(&["list"]).run().stderr.contains("held back");

        arm(lab, &thread, "after 1ms");
        wait_until("the cap", is_held_back);
        thread.drain();
        daemon.crash();
        let _daemon = lab.daemon();
        lab.model().on_wake(|_| Reply::Say("enough".into()));
        lab.arm(&other.id, &["after", "1ms"]).assert_resumes_once(&other);
        thread.drain();
        assert_eq!((turns(), is_held_back()), (3, true));

        lab.codex_wake(&["limits", "--wakes-per-hour", "4"]).run().success();
        wait_until("one more turn", || turns() == 4);
    });
}

#[test]
fn the_new_observers_are_refused_no_call_that_they_need() {
    Lab::test(|lab| {
        let daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        let failed = daemon.failed_calls(lab, || {
            lab.codex_wake(&["limits", "--resumes-after-limit", "1"]).run().success();
            let log = arm(lab, &thread, "log out --match x");
            fs::write(lab.repo().join("out"), "x\n").unwrap();
            log.assert_resumes_once(&thread);
            let job = lab.wake(&thread.run("codex-wake run -- sleep 0.3").stdout);
            job.wait_until("seen", |record| record.status == Status::Expired);
        });
        let is_ours = |line: &&str| line.contains("<cw-content>") || line.contains("<cw-turns>");
        assert!(failed.lines().any(|line| is_ours(&line)), "{failed}");
        let refused = failed
            .lines()
            .filter(is_ours)
            .filter(|it| it.contains("ENOSYS") || it.contains("EACCES"));
        assert_eq!(Vec::from_iter(refused), [""; 0]);
    });
}
