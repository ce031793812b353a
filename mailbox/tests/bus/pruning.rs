use codex_wake_mailbox::upkeep::pruning::{Counts, Preview, Pruning};
use codex_wake_mailbox::{Addressed, Code, Folder, Outcome};
use serde_json::json;
use spool::mail::NoticeEnd;

use crate::support::{Bus, DAY, draft, outcome, refusal, to};

impl Bus {
    fn preview(&self, pruning: Pruning) -> Preview {
        self.operator().prune(pruning, 0, 100, None).unwrap()
    }

    fn prune_all(&self, pruning: Pruning) -> [u64; 3] {
        let Counts { pruned, compacted, retired } =
            self.operator().prune_all(pruning, &|_, _, _| ()).unwrap();
        [pruned, compacted, retired]
    }
}

#[test]
fn only_what_the_same_fingerprint_previewed_is_removed() {
    let bus = Bus::new();
    let [declined, expired] = ["a", "b"].map(|key| bus.send(0, to(1), key));
    bus.agent(1).acknowledge(&declined, &outcome(Outcome::Declined)).unwrap();
    bus.wait(30.0 * DAY - 1.0);
    assert!(bus.preview(Pruning::Retention).candidates.is_empty());
    bus.wait(1.0);
    let early = bus.preview(Pruning::Retention);
    assert_eq!(early.eligible, std::slice::from_ref(&declined));

    let apply = |pruning, limit, it: &Preview| {
        bus.operator().prune(pruning, 0, limit, Some(&it.fingerprint))
    };
    assert_eq!(refusal(apply(Pruning::Retention, 99, &early)), Code::RetentionPreviewStale);
    assert_eq!(refusal(apply(Pruning::Compact, 100, &early)), Code::RetentionPreviewStale);
    bus.wait(DAY);
    assert_eq!(refusal(apply(Pruning::Retention, 100, &early)), Code::RetentionPreviewStale);
    assert!(bus.message(&declined).body_retained);

    assert_eq!(
        apply(Pruning::Retention, 100, &bus.preview(Pruning::Retention)).unwrap().counts.pruned,
        2
    );
    assert_eq!(refusal(bus.agent(1).read(&expired)), Code::BodyUnavailable);
    assert!(bus.message(&expired).envelope.subject.is_some());
}

#[test]
fn nothing_that_is_pinned_goes() {
    let bus = Bus::new();
    bus.send(0, to(2), "uncertain");
    bus.end_notice(&bus.notices()[0].id, NoticeEnd::Uncertain);
    let [claimed, answered] = ["claimed", "answered"].map(|key| bus.send(0, to(1), key));
    bus.agent(1).acknowledge(&claimed, &outcome(Outcome::Accepted)).unwrap();
    bus.wait(200.0 * DAY);
    bus.send(1, Addressed::Reply(answered, None), "late");

    let pins = |pruning| {
        Vec::from_iter(bus.preview(pruning).candidates.iter().map(|it| json!(it)["pins"].take()))
    };
    let uncertain = json!(["uncertain_notification", "active_conversation"]);
    assert_eq!(pins(Pruning::Retention), [uncertain.clone(), json!(["active_conversation"])]);
    assert_eq!(
        pins(Pruning::Compact),
        [uncertain, json!(["active_conversation", "retained_reply"])]
    );
    assert_eq!([Pruning::Retention, Pruning::Compact].map(|it| bus.prune_all(it)), [[0; 3]; 2]);
    assert!(bus.message(&claimed).body_retained);
}

#[test]
fn a_used_key_never_admits_a_second_message_and_a_bus_has_no_lifetime_cap() {
    let bus = Bus::with(|it| it.retained_messages = 150);
    let ids = Vec::from_iter((0..149).map(|it| bus.send(0, to(1), &it.to_string())));
    bus.send(1, Addressed::Reply(ids[0].clone(), None), "reply");
    assert_eq!(refusal(bus.agent(0).send(&draft(to(1), "new"))), Code::Capacity);

    bus.wait(31.0 * DAY);
    assert_eq!(bus.prune_all(Pruning::Compact), [0, 149, 0]);
    assert_eq!(bus.message(&ids[1]).envelope.subject, None);
    assert_eq!(bus.send(0, to(1), "1"), ids[1]);
    let reply = draft(Addressed::Reply(ids[1].clone(), None), "late");
    assert_eq!(refusal(bus.agent(1).send(&reply)), Code::MessageCompacted);

    bus.wait(60.0 * DAY);
    assert_eq!(refusal(bus.agent(0).send(&draft(to(1), "1"))), Code::IdempotencyHorizon);
    assert_eq!(bus.prune_all(Pruning::Compact), [0, 1, 150]);
    assert!(bus.agent(1).list(Folder::Inbox, 0, 100).unwrap().messages.is_empty());
    assert_eq!(refusal(bus.agent(0).send(&draft(to(1), "1"))), Code::IdempotencyHorizon);
    assert_eq!(bus.message(&bus.send(0, to(1), "new")).recipient_sequence, 150);
    assert_eq!(bus.store().health().unwrap().capacity_records, 1);
}
