//! A source's URL, a `Link` header, a credential file and a stored definition.

use observers::net::address::{Reach, endpoint, pin};

pub fn check(text: &str) {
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
}
