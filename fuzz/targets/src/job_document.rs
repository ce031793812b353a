//! Our walk to a JSON Pointer finds what serde_json's does. The first line is the pointer.

use observers::http::document::{check_pointer, job_end};
use serde_json::Value;
use spool::source::{Endpoint, HttpSource};

pub fn check(text: &str) {
    let Some((pointer, body)) = text.split_once('\n').filter(|it| check_pointer(it.0).is_ok())
    else {
        return;
    };
    let source = HttpSource {
        endpoint: Endpoint { url: String::new(), port: 1 },
        state_pointer: pointer.into(),
        event_id_pointer: Some("/id".into()),
        completed_at_pointer: Some("/at".into()),
        terminal_values: vec!["done".into()],
        selectors: Vec::new(),
        credential_ref: None,
        allow_non_loopback: false,
        request_timeout_seconds: 1,
        max_response_bytes: 1,
    };
    if let (Ok(end), Ok(whole)) =
        (job_end(&source, body.as_bytes()), serde_json::from_str::<Value>(body))
    {
        assert_eq!(end.is_some(), whole.pointer(pointer).unwrap() == "done");
    }
}
