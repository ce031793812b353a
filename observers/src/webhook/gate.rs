//! Judges a delivery. Nothing of it is parsed before its signature has been verified.

use std::collections::VecDeque;
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use hyper::StatusCode;
use ipc::source::Secret;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use spool::Time;

pub const LEAST_SECRET_BYTES: usize = 16;
/// A signature does not age, so the run's own time bounds how long a replay must be recognised.
const OLDEST: Duration = Duration::from_secs(900);
const FURTHEST_AHEAD: Duration = Duration::from_secs(30);
/// Only verified deliveries count, so that a stranger cannot use it up.
const MOST_A_MINUTE: usize = 120;

pub struct Delivery<'a> {
    pub signature: &'a str,
    pub event: &'a str,
    pub id: &'a str,
    pub body: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Accepted,
    Duplicate,
    /// A ping, or a run that is not over.
    Ignored,
    Malformed,
    BadSignature,
    WrongEvent,
    NotFound,
    WrongMethod,
    Conflict,
    TooLarge,
    Stale,
    TooMany,
    Busy,
}

impl Verdict {
    pub fn answer(self) -> (StatusCode, &'static str) {
        match self {
            Self::Accepted => (StatusCode::OK, "ACCEPTED"),
            Self::Duplicate => (StatusCode::OK, "DUPLICATE"),
            Self::Ignored => (StatusCode::OK, "IGNORED"),
            Self::Malformed => (StatusCode::BAD_REQUEST, "MALFORMED"),
            Self::BadSignature => (StatusCode::UNAUTHORIZED, "BAD_SIGNATURE"),
            Self::WrongEvent => (StatusCode::FORBIDDEN, "WRONG_EVENT"),
            Self::NotFound => (StatusCode::NOT_FOUND, "NOT_FOUND"),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "WRONG_METHOD"),
            Self::Conflict => (StatusCode::CONFLICT, "CONFLICT"),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "TOO_LARGE"),
            Self::Stale => (StatusCode::UNPROCESSABLE_ENTITY, "STALE"),
            Self::TooMany => (StatusCode::TOO_MANY_REQUESTS, "TOO_MANY"),
            Self::Busy => (StatusCode::SERVICE_UNAVAILABLE, "BUSY"),
        }
    }
}

#[derive(Deserialize)]
struct Payload {
    action: String,
    workflow_run: PayloadRun,
}

#[derive(Deserialize)]
struct PayloadRun {
    updated_at: Time,
}

struct Seen {
    at: Time,
    id: String,
    body: [u8; 32],
}

pub struct Gate {
    /// The present one, and then the previous one.
    secrets: Vec<Secret>,
    previous_until: Option<i64>,
    seen: VecDeque<Seen>,
}

impl Gate {
    pub fn new(secrets: Vec<Secret>, previous_until: Option<i64>) -> Result<Self, String> {
        if secrets.iter().any(|it| it.reveal().len() < LEAST_SECRET_BYTES) {
            return Err(format!("a secret of its has fewer than {LEAST_SECRET_BYTES} bytes"));
        }
        Ok(Self { secrets, previous_until, seen: VecDeque::new() })
    }

    pub fn judge(&mut self, delivery: &Delivery, now: Time) -> Verdict {
        match delivery.event {
            _ if !self.is_signed(delivery, now) => return Verdict::BadSignature,
            "workflow_run" => {}
            "ping" => return Verdict::Ignored,
            _ => return Verdict::WrongEvent,
        }
        let is_id = delivery.id.len() == 36
            && delivery.id.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-');
        match serde_json::from_slice::<Payload>(delivery.body).ok().filter(|_| is_id) {
            None => Verdict::Malformed,
            Some(payload) if payload.action != "completed" => Verdict::Ignored,
            Some(Payload { workflow_run: PayloadRun { updated_at }, .. })
                if now.since(updated_at) > OLDEST || updated_at.since(now) > FURTHEST_AHEAD =>
            {
                Verdict::Stale
            }
            Some(_) => self.admit(delivery, now),
        }
    }

    /// `verify_slice` compares in constant time.
    fn is_signed(&self, delivery: &Delivery, now: Time) -> bool {
        let Some(Ok(signature)) = delivery.signature.strip_prefix("sha256=").map(hex::decode)
        else {
            return false;
        };
        let usable = if self.previous_until.is_some_and(|it| now.seconds() >= it) { 1 } else { 2 };
        self.secrets.iter().take(usable).any(|secret| {
            Hmac::<Sha256>::new_from_slice(secret.reveal().as_bytes())
                .is_ok_and(|mac| mac.chain_update(delivery.body).verify_slice(&signature).is_ok())
        })
    }

    /// The id is not signed, so a replay is known by its body.
    fn admit(&mut self, delivery: &Delivery, now: Time) -> Verdict {
        let body = Sha256::digest(delivery.body).into();
        self.seen.retain(|it| now.since(it.at) <= OLDEST + FURTHEST_AHEAD);
        let recent = self.seen.iter().filter(|it| now.since(it.at).as_secs() < 60).count();
        if self.seen.iter().any(|it| it.body == body) {
            Verdict::Duplicate
        } else if self.seen.iter().any(|it| it.id == delivery.id) {
            Verdict::Conflict
        } else if recent >= MOST_A_MINUTE {
            Verdict::TooMany
        } else {
            self.seen.push_back(Seen { at: now, id: delivery.id.to_owned(), body });
            Verdict::Accepted
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example in GitHub's guide to validating deliveries.
    const SECRET: &str = "It's a Secret to Everybody";
    const PING: Delivery = Delivery {
        signature: "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
        event: "ping",
        id: "",
        body: b"Hello, World!",
    };

    fn gate(secrets: &[&str], previous_until: Option<i64>) -> Gate {
        Gate::new(secrets.iter().map(|it| Secret::new(it).unwrap()).collect(), previous_until)
            .unwrap()
    }

    fn at(seconds: i64) -> Time {
        Time::from_millis(seconds * 1000).unwrap()
    }

    #[test]
    fn the_published_signature_verifies_and_no_part_of_it_does() {
        assert_eq!(gate(&[SECRET], None).judge(&PING, at(0)), Verdict::Ignored);
        for length in 0..PING.signature.len() {
            let cut = Delivery { signature: &PING.signature[..length], ..PING };
            assert_eq!(gate(&[SECRET], None).judge(&cut, at(0)), Verdict::BadSignature);
        }
    }

    #[test]
    fn the_previous_secret_counts_until_its_time() {
        let mut gate = gate(&["the secret that follows it", SECRET], Some(100));
        assert_eq!(gate.judge(&PING, at(99)), Verdict::Ignored);
        assert_eq!(gate.judge(&PING, at(100)), Verdict::BadSignature);
    }

    #[test]
    fn deliveries_are_limited_by_the_minute_and_then_forgotten() {
        let mut gate = gate(&[SECRET], None);
        let mut admit = |number: usize, seconds| {
            let text = number.to_string();
            gate.admit(&Delivery { id: &text, body: text.as_bytes(), ..PING }, at(seconds))
        };
        assert!((0..MOST_A_MINUTE).all(|number| admit(number, 0) == Verdict::Accepted));
        assert_eq!(admit(999, 59), Verdict::TooMany);
        assert_eq!(admit(999, 60), Verdict::Accepted);
        assert_eq!(admit(0, 930), Verdict::Duplicate);
        assert_eq!(admit(0, 931), Verdict::Accepted);
    }
}
