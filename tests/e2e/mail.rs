//! Mail between agents in their default sandboxes.

use std::cell::Cell;

use codex_wake_tests::{
    Lab, Reply, Request, Role, Run, Thread, Tripwire, Tui, mail_to, message_id, wait_until,
};
use serde_json::{Value, json};

/// With the hook and the tools, and no daemon.
fn set_up(lab: &Lab) {
    lab.sh("codex-wake setup; codex-wake supervisor stop");
    lab.codex().trust_hooks();
}

fn two_threads(lab: &Lab) -> ([Thread<'_>; 2], Vec<String>) {
    set_up(lab);
    let threads = [(); 2].map(|()| lab.codex().new_thread());
    let capabilities = lab.open_bus(&threads.each_ref().map(|it| it.id.as_str()));
    (threads, capabilities)
}

fn notices(lab: &Lab) -> Vec<Request> {
    lab.model().requests().into_iter().filter(Request::is_wake).collect()
}

/// As an agent with full access can, in the middle of a turn too.
fn messages(lab: &Lab, thread: &Thread, capability: &str, args: &[&str]) -> Value {
    let mut command = lab.codex_wake(&["messages", "--capability", capability]);
    command.args(args).env("CODEX_THREAD_ID", &thread.id).run().json()
}

fn exchange_between_tuis(lab: &Lab, tuis: [Tui; 2]) {
    let threads = tuis.each_ref().map(|tui| tui.ask(&Reply::Say("hello".into())));
    let daemon = Cell::new(Some(lab.daemon()));
    lab.open_bus(&threads.each_ref().map(|it| it.id.as_str()));
    let call = |thread: &Thread, tool: &str, arguments| {
        let tui = &tuis[usize::from(thread.id == threads[1].id)];
        thread.output_of(&tui.start_turn(&Reply::Tool(tool.into(), arguments)).1).stdout
    };
    lab.exchange_mail(threads.each_ref(), call, |reply| reply());
    lab.exchange_mail(threads.each_ref(), call, |reply| {
        daemon.take().unwrap().crash();
        reply();
        daemon.set(Some(lab.daemon()));
    });
}

#[test]
fn one_tui_asks_another_and_is_resumed_by_the_reply_also_across_a_crash() {
    Lab::test(|lab| {
        set_up(lab);
        exchange_between_tuis(lab, [lab.tui(), lab.tui()]);
    });
}

#[test]
fn tuis_with_their_own_servers_take_part_too() {
    Lab::test(|lab| {
        set_up(lab);
        exchange_between_tuis(lab, [lab.embedded_tui(), lab.embedded_tui()]);
    });
}

#[test]
fn a_tool_acts_only_as_its_caller_and_the_sandboxed_command_names_the_tools() {
    Lab::test(|lab| {
        let ([asker, helper], capabilities) = two_threads(lab);
        let id = message_id(&asker.call_tool("send_mail", mail_to(&helper)));
        assert!(
            asker.call_tool("list_mail", json!({"folder": "peers"})).contains(helper.id.as_str())
        );
        assert!(
            asker
                .call_tool("ack_mail", json!({"id": id, "outcome": "accepted"}))
                .contains("only its recipient")
        );
        assert!(
            lab.codex()
                .new_thread()
                .call_tool("read_mail", json!({"id": id}))
                .contains("a2a enroll")
        );
        let refused =
            helper.run(&format!("codex-wake messages --capability {} read {id}", capabilities[1]));
        assert!(refused.code == Some(8) && refused.stdout.contains("read_mail"), "{refused:?}");

        assert!(asker.call_tool("cancel_mail", json!({"id": id})).contains("cancelled"));
        lab.daemon().wait_until_quiet();
        helper.drain();
        assert_eq!(notices(lab).len(), 0);
    });
}

#[test]
fn a_busy_thread_gets_one_notice_for_all_its_mail_and_none_for_what_it_has_read() {
    Lab::test(|lab| {
        let ([asker, helper], capabilities) = two_threads(lab);
        let daemon = lab.daemon();
        let send = || message_id(&asker.call_tool("send_mail", mail_to(&helper)));
        let queued = || codex_wake_tests::wait_for("a queued notice", || helper.queue().pop());

        helper.start_turn(&Reply::Hold("busy".into()));
        let read = send();
        queued();
        messages(lab, &helper, &capabilities[1], &["read", &read]);
        wait_until("the notice to be withdrawn", || helper.queue().is_empty());

        let (first, first_notice) = (send(), queued());
        let later = [send(), send()];
        wait_until("one notice for all three", || {
            helper
                .queue()
                .iter()
                .any(|it| *it != first_notice && lab.wake(it).show().stdout.contains("3 messages"))
        });
        lab.model().release();
        let notice = lab.model().wait_for("a notice", 0, Request::is_wake).context.concat();
        assert!(
            later.iter().chain([&first]).all(|it| notice.contains(it)) && !notice.contains(&read)
        );
        daemon.wait_until_quiet();
        helper.drain();
        assert_eq!(notices(lab).len(), 1);
    });
}

#[test]
fn a_full_inbox_gives_one_notice_though_the_notifier_can_make_no_scratch_file() {
    Lab::test(|lab| {
        let ([asker, helper], capabilities) = two_threads(lab);
        lab.a2a(&["limits", "--sends-per-minute", "1000"]);
        lab.sh(&format!(
            "head -c 3000 /dev/zero | tr '\\0' x > body; for key in {{1..100}}; do CODEX_THREAD_ID={} \
             codex-wake messages send --capability {} --to {} --body-file body --idempotency-key $key; done",
            asker.id, capabilities[0], helper.id
        ));

        let _daemon = lab.daemon();

        let states = || lab.a2a(&["doctor"])["mailbox"]["states"]["notification"].take();
        wait_until("all are announced", || states() == json!({"submitted": 100}));
        helper.drain();
        assert_eq!(notices(lab).len(), 1);
    });
}

#[test]
fn a_paused_bus_gives_no_turn_and_with_no_daemon_dispatch_gives_one() {
    Lab::test(|lab| {
        let ([asker, helper], _) = two_threads(lab);
        lab.a2a(&["pause"]);
        let daemon = lab.daemon();
        assert!(asker.call_tool("send_mail", mail_to(&helper)).contains("the bus is paused"));
        daemon.wait_until_quiet();
        daemon.stop();
        assert_eq!(lab.a2a(&["dispatch"])["dispatch"]["status"], "paused");
        helper.drain();
        assert_eq!(notices(lab).len(), 0);

        lab.a2a(&["resume"]);
        let key = "--operator-capability ~/.local/state/codex-wake/a2a/local/operator.json";
        let worker =
            format!("codex-wake a2a worker {key} --duration 2 --interval 0.1 --max-dispatches 1");
        lab.sh(&format!("{worker} & {worker}; wait $!"));
        helper.drain();
        assert_eq!(notices(lab).len(), 1);
        assert_eq!(
            lab.a2a(&["doctor"])["mailbox"]["states"]["notification"],
            json!({"submitted": 1})
        );
    });
}

#[test]
fn a_notice_arrives_once_whichever_process_is_killed_at_whichever_step() {
    Lab::test(|lab| {
        let ([asker, helper], capabilities) = two_threads(lab);
        lab.a2a(&["limits", "--sends-per-minute", "99", "--notices-per-hour", "99"]);
        let mut sent = 0;
        for (role, syscall) in
            [(Role::Notifier, "fsync"), (Role::Notifier, "sendto"), (Role::Broker, "fsync")]
        {
            for nth in 1.. {
                let daemon = lab.daemon_with(&["--ack-timeout", "1"]);
                daemon.wait_until_quiet();
                let tripwire = Tripwire::set(lab, daemon.pid_of(role), syscall, nth);
                sent += 1;
                let (to, key) = (helper.id.as_str(), sent.to_string());
                let send =
                    ["send", "--to", to, "--body-file", "/etc/passwd", "--idempotency-key", &key];
                messages(lab, &asker, &capabilities[0], &send);
                let states = || lab.a2a(&["doctor"])["mailbox"]["states"]["notification"].take();
                wait_until("it to be submitted", || states() == json!({"submitted": sent}));
                daemon.wait_until_quiet();
                let was_killed = tripwire.remove();
                daemon.stop();
                helper.drain();
                assert_eq!(notices(lab).len(), sent, "{role:?} at {syscall} {nth}");
                assert!(was_killed || nth > 1);
                if !was_killed {
                    break;
                }
            }
        }
    });
}

#[test]
fn a_running_daemon_and_running_tools_neither_keep_a_recovery_out_nor_go_on_with_the_old_store() {
    Lab::test(|lab| {
        let (threads, _) = two_threads(lab);
        let _daemon = lab.daemon();
        let exchange = || {
            lab.exchange_mail(
                threads.each_ref(),
                |it, tool, arguments| it.call_tool(tool, arguments),
                |reply| reply(),
            )
        };
        exchange();
        let manual = include_str!("../../docs/upkeep.md")
            .split("```")
            .filter_map(|it| it.strip_prefix("sh\n"));
        let delegate = format!("a2a delegate-receipts --thread {}", threads[0].id);
        lab.sh(&String::from_iter(manual.chain([&*delegate])));
        exchange();
    });
}

#[test]
fn the_mail_workers_are_refused_only_the_observers_writes() {
    Lab::test(|lab| {
        let (threads, _) = two_threads(lab);
        lab.a2a(&["enroll", ".", "--no-notify"]);
        lab.sh("codex-wake grants revoke $(codex-wake grants list | grep mail | cut -f1)");
        let daemon = lab.daemon();
        let failed = daemon.failed_calls(lab, || {
            lab.a2a(&["enroll", ".", "--notify"]);
            lab.exchange_mail(
                threads.each_ref(),
                |it, tool, arguments| it.call_tool(tool, arguments),
                |reply| reply(),
            );
        });
        let refused = |role: &str| {
            let is_refusal = |it: &&str| it.contains("ENOSYS") || it.contains("EACCES");
            // SQLite can do without these: the owner is right, it has made nothing in the folder, and a reader needs no salt.
            let is_needless = |it: &&str| {
                it.contains(" fchown(")
                    || it.contains("mailbox> openat(AT_FDCWD, \"/dev/urandom")
                    || it.contains("a2a/local\", O_RDONLY")
            };
            Vec::from_iter(
                failed
                    .lines()
                    .filter(|it| it.contains(role))
                    .filter(is_refusal)
                    .filter(|it| !is_needless(it)),
            )
        };
        assert_eq!(refused("<cw-notifier>"), [""; 0]);
        let writes = refused("<cw-mailbox>");
        assert!(!writes.is_empty() && writes.iter().all(|it| it.contains("O_RDWR")), "{writes:#?}");
    });
}
