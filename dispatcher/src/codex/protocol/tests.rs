use super::*;

#[test]
fn a_request_from_codex_is_not_taken_for_the_reply_with_its_id() {
    let text = r#"{"id":1,"method":"item/commandExecution/requestApproval","params":{}}"#;
    let Incoming::Question(question) = Incoming::parse(text) else { panic!() };
    assert_eq!(question.refusal(), r#"{"id":1,"result":{"decision":"decline"}}"#);
}

#[test]
fn an_agent_that_quotes_the_prompt_has_not_received_it() {
    let started = |kind: &str| {
        let text = "WAKE_TRIGGER_ID=w\nWAKE_TRIGGER_ROOT=/r";
        let item = json!({"type": kind, "text": text, "content": [{"text": text}]});
        let params = json!({"threadId": "t", "turnId": "u", "item": item});
        Incoming::parse(&json!({"method": "item/started", "params": params}).to_string())
    };
    let holds_prompt =
        |it| matches!(it, Incoming::News(_, News::ItemStarted { prompt: Some(_), .. }));
    assert!(holds_prompt(started("userMessage")));
    assert!(!holds_prompt(started("agentMessage")));
}

#[test]
fn only_the_network_and_the_servers_fail_for_a_passing_reason() {
    for (kind, passes) in [
        (json!("serverOverloaded"), true),
        (json!({"responseStreamDisconnected": {"httpStatusCode": null}}), true),
        (json!({"responseTooManyFailedAttempts": {"httpStatusCode": 503}}), true),
        (json!({"httpConnectionFailed": {"httpStatusCode": 401}}), false),
        (json!("usageLimitExceeded"), false),
        (json!(null), false),
    ] {
        assert_eq!(
            Refusal { message: String::new(), kind: kind.clone() }.is_transient(),
            passes,
            "{kind}"
        );
    }
}
