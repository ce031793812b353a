use std::time::Duration;

use codex_wake_mailbox::{Addressed, Code, Draft, Folder, Outcome, Settlement};

use crate::support::{Bus, DAY, draft, outcome, refusal, to};

#[test]
fn the_ninth_reply_in_a_row_is_refused_and_all_keep_the_correlation() {
    let bus = Bus::new();
    let recipient = crate::support::identity(1);
    let first =
        Addressed::Thread { recipient, selector: "any".into(), correlation: Some("c".into()) };
    let mut id = bus.send(0, first, "first");
    for hop in 1..=8 {
        id = bus.send(hop % 2, Addressed::Reply(id, None), &hop.to_string());
        assert_eq!(bus.message(&id).envelope.correlation.as_deref(), Some("c"));
    }
    let ninth = bus.agent(1).send(&draft(Addressed::Reply(id, None), "ninth")).err().unwrap();
    assert_eq!(ninth.code, Code::LineageLimit);
    assert!(ninth.receipt.is_some(), "it is audited");
}

#[test]
fn a_sender_has_ten_messages_a_minute_and_a_repeat_is_free() {
    let bus = Bus::new();
    let ids = Vec::from_iter((0..10).map(|it| bus.send(0, to(1), &it.to_string())));
    assert_eq!(refusal(bus.agent(0).send(&draft(to(1), "more"))), Code::RateLimit);
    assert_eq!(bus.send(0, to(1), "3"), ids[3]);
    bus.send(2, to(1), "another sender");
    bus.wait(60.0);
    assert_eq!(bus.message(&bus.send(0, to(1), "more")).recipient_sequence, 12);
}

#[test]
fn a_full_inbox_has_room_again_once_a_message_is_finished_or_expired() {
    let bus = Bus::with(|it| it.open_per_recipient = 2);
    let ids = ["a", "b"].map(|key| bus.send(0, to(1), key));
    assert_eq!(refusal(bus.agent(2).send(&draft(to(1), "c"))), Code::Capacity);
    bus.agent(1).acknowledge(&ids[0], &outcome(Outcome::Declined)).unwrap();
    bus.send(2, to(1), "c");
    assert_eq!(bus.agent(1).list(Folder::Open, 0, 100).unwrap().messages.len(), 2);
    bus.wait(DAY);
    assert_eq!(bus.agent(1).list(Folder::Open, 0, 100).unwrap().messages.len(), 0);
    bus.send(2, to(1), "d");
}

#[test]
fn sizes_are_taken_up_to_their_limits_and_no_further() {
    let bus = Bus::with(|_| ());
    let sized = |more: usize| {
        let usual = |key| draft(to(1), key);
        [
            (
                Draft { body: "é".repeat(16_384) + &"x".repeat(more), ..usual("body") },
                Code::BodyLimit,
            ),
            (
                Draft { subject: Some("é".repeat(200 + more)), ..usual("subject") },
                Code::InvalidArgument,
            ),
            (draft(to(1), &"é".repeat(200 + more)), Code::InvalidArgument),
            (
                Draft { ttl: Duration::from_secs(7 * 86_400 + more as u64), ..usual("ttl") },
                Code::InvalidArgument,
            ),
        ]
    };
    for ((over, code), (at, _)) in sized(1).into_iter().zip(sized(0)) {
        assert_eq!(refusal(bus.agent(0).send(&over)), code);
        bus.agent(0).send(&at).unwrap();
    }
    bus.operator().set_limits(|it| it.store_bytes = 100_000).unwrap();
    assert_eq!(refusal(bus.agent(0).send(&draft(to(1), "more"))), Code::Capacity);
}

#[test]
fn a_claim_that_a_rotation_has_fenced_can_be_released() {
    let bus = Bus::new();
    let id = bus.send(0, to(1), "k");
    let (held_open, accepted) = (bus.agent(1), outcome(Outcome::Accepted));
    assert!(held_open.acknowledge(&id, &accepted).unwrap().1.claimed);
    bus.rotate(1);
    assert_eq!(refusal(held_open.show(&id)), Code::AuthorizationDenied);
    assert_eq!(refusal(bus.agent(1).acknowledge(&id, &accepted)), Code::ClaimFenced);
    assert_eq!(bus.store().health().unwrap().unsettled, std::slice::from_ref(&id));

    bus.operator().settle(&id, Settlement::ReleaseClaim).unwrap();
    assert!(bus.agent(1).acknowledge(&id, &accepted).unwrap().1.claimed);
    assert_eq!(bus.store().health().unwrap().unsettled, []);
}
