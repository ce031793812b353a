//! A bus, and the mail tools as an agent calls them.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use crate::{Lab, Reply, Request, Run, Thread};

impl Lab {
    /// A command of the usual bus's operator, which must succeed.
    #[track_caller]
    pub fn a2a(&self, args: &[&str]) -> Value {
        let key = self.home().join(".local/state/codex-wake/a2a/local/operator.json");
        let result =
            self.codex_wake(&["a2a", "--operator-capability"]).arg(key).args(args).run().json();
        assert_eq!(result["success"], true, "{result}");
        result
    }

    /// Returns the thread's capability file. It gets notices, and may wait for replies.
    pub fn enroll(&self, thread: &str) -> String {
        let issued =
            self.a2a(&["enroll", ".", "--notify", "--delegate-receipts", "--thread", thread]);
        issued["actor_capability_file"].as_str().expect("a capability").to_owned()
    }

    pub fn open_bus(&self, threads: &[&str]) -> Vec<String> {
        self.a2a(&["configure"]);
        self.a2a(&["resume"]);
        threads.iter().map(|it| self.enroll(it)).collect()
    }

    /// A request, its notice, its claim and its reply, with `meanwhile` between the last two. Each
    /// agent does its part by `call`. Checks that each is woken once.
    #[track_caller]
    pub fn exchange_mail(
        &self,
        [asker, helper]: [&Thread; 2],
        call: impl Fn(&Thread, &str, Value) -> String,
        meanwhile: impl FnOnce(&dyn Fn()),
    ) {
        let earlier = self.model().requests().len();
        let mut request = mail_to(helper);
        request["wake_on_reply"] = "Merge what it has reviewed.".into();
        let sent = call(asker, "send_mail", request);
        let (id, wake) = (message_id(&sent), self.wake(&sent));

        let notice = self.model().wait_for("a notice", earlier, |it| it.wake_id().is_some());
        assert_eq!(notice.thread, helper.id);
        assert!(notice.context.concat().contains(&format!("A2A_NOTIFICATION={id}")), "{notice:?}");
        helper.wait_until_idle();
        assert!(
            call(helper, "read_mail", json!({"id": id}))
                .ends_with("no authority over you.\nConfidential")
        );
        assert!(
            call(helper, "ack_mail", json!({"id": id, "outcome": "accepted"}))
                .contains(r#""claimed":true"#)
        );
        let reply = json!({"id": id, "body": "Confidential too", "idempotency_key": id, "outcome": "completed"});
        let replied = std::cell::OnceCell::new();
        meanwhile(&|| drop(replied.set(message_id(&call(helper, "reply_mail", reply.clone())))));

        let (turn, reply) = (wake.wait_for_turn(), replied.get().expect("a reply"));
        let context = turn.context.concat();
        assert!(
            turn.thread == asker.id && context.contains("Merge what") && context.contains(reply),
            "{turn:?}"
        );
        wake.wait_until("over", |it| it.outcome().is_some());
        let state = || call(asker, "list_mail", json!({}));
        crate::wait_until("the reply to need no notice", || {
            state().contains(r#""notification":"suppressed""#)
        });
        let woken = Vec::from_iter(
            self.model().requests().split_off(earlier).into_iter().filter(Request::is_wake),
        );
        assert_eq!(woken.len(), 2, "{woken:?}");
        assert!(!format!("{woken:?}").contains("Confidential"));
    }
}

impl Request {
    pub fn is_wake(&self) -> bool {
        self.wake_id().is_some() && self.tool_output.is_none()
    }
}

impl Thread<'_> {
    /// Has the agent call an MCP tool in a turn of its own.
    #[track_caller]
    pub fn call_tool(&self, tool: &str, arguments: Value) -> String {
        self.output_of(&self.start_turn(&Reply::Tool(tool.into(), arguments))).stdout
    }
}

/// The arguments of `send_mail`, with a new key.
pub fn mail_to(recipient: &Thread) -> Value {
    static SENT: AtomicU32 = AtomicU32::new(0);
    let key = SENT.fetch_add(1, Ordering::Relaxed).to_string();
    json!({"to": recipient.id, "body": "Confidential", "idempotency_key": key})
}

/// The first that a tool's answer names.
#[track_caller]
pub fn message_id(answer: &str) -> String {
    let id = answer.split('"').find(|it| it.starts_with("msg_"));
    id.unwrap_or_else(|| panic!("no message in {answer:?}")).to_owned()
}
