//! A source's URL, a `Link` header, a credential file and a stored definition.
#![no_main]

use observers::net::address::{Reach, endpoint, pin};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(endpoint) = endpoint(text) {
        let pinned = pin(&endpoint, Reach::Loopback, |_| Ok(Vec::new())).unwrap_or_default();
        assert!(pinned.iter().all(|it| it.ip().is_loopback() && it.port() == endpoint.port));
    }
    if let Some(url) = observers::github::next_link(text) {
        assert!(text.contains(&format!("<{url}>")));
    }
    if let Some(value) = observers::secrets::assigned(text, "TOKEN") {
        assert!(!value.contains(['\r', '\n']));
    }
    codex_wake_fuzz::reread_json::<spool::source::Source>(text.as_bytes());
});
