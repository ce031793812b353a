use codex_wake_mailbox::{Addressed, Code, Delivery, Draft, Notification, Outcome, Settlement};
use spool::MessageId;
use spool::mail::NoticeEnd;

use crate::support::{Bus, DAY, HOUR, draft, outcome, refusal, to};

impl Bus {
    /// Ends each wanted notice so, and each other as withdrawn. Returns the messages of the first kind.
    fn deliver(&self, end: NoticeEnd) -> Vec<Vec<MessageId>> {
        let (wanted, recalled): (Vec<_>, Vec<_>) =
            self.notices().into_iter().partition(|it| it.is_wanted);
        recalled.iter().for_each(|it| self.end_notice(&it.id, NoticeEnd::Withdrawn));
        wanted.iter().for_each(|it| self.end_notice(&it.id, end));
        wanted.into_iter().map(|it| it.messages).collect()
    }

    fn notification(&self, id: &MessageId) -> Notification {
        self.message(id).state.notification
    }
}

#[test]
fn mail_that_stays_unread_is_announced_once_and_all_in_one_notice() {
    let bus = Bus::new();
    let ids = ["a", "b", "c"].map(|key| bus.send(0, to(1), key));
    bus.agent(0).send(&Draft { delivery: Delivery::Inbox, ..draft(to(1), "quiet") }).unwrap();
    assert_eq!(bus.deliver(NoticeEnd::Submitted), [ids]);
    bus.wait(2.0 * HOUR);
    assert_eq!(bus.notices(), []);
}

#[test]
fn a_notice_that_waits_is_replaced_by_one_with_the_later_mail_too() {
    let bus = Bus::new();
    let first = bus.send(0, to(1), "a");
    assert_eq!(bus.notices().len(), 1);
    bus.wait(5.0);
    let second = bus.send(2, to(1), "b");
    assert!(bus.deliver(NoticeEnd::Submitted).is_empty());
    assert_eq!(bus.deliver(NoticeEnd::Submitted), [[first, second]]);
}

#[test]
fn a_pause_recalls_a_notice_and_loses_none() {
    let bus = Bus::new();
    let id = bus.send(0, to(1), "a");
    bus.notices();
    bus.operator().set_paused(true).unwrap();
    assert!(bus.deliver(NoticeEnd::Submitted).is_empty() && bus.notices().is_empty());
    bus.operator().set_paused(false).unwrap();
    assert_eq!(bus.deliver(NoticeEnd::Submitted), [[id]]);
}

#[test]
fn an_uncertain_notice_is_not_repeated_blocks_no_other_and_can_be_settled() {
    let bus = Bus::new();
    let [told_again, dropped, read] = ["a", "b", "c"].map(|key| bus.send(0, to(1), key));
    bus.deliver(NoticeEnd::Uncertain);
    assert_eq!(refusal(bus.agent(0).cancel(&read)), Code::EffectUncertain);
    let later = bus.send(0, to(1), "d");
    assert_eq!(bus.deliver(NoticeEnd::Submitted), [[later]]);
    assert_eq!(bus.store().health().unwrap().unsettled.len(), 3);

    bus.agent(1).read(&read).unwrap();
    bus.operator().settle(&dropped, Settlement::DropNotification).unwrap();
    bus.operator().settle(&told_again, Settlement::Renotify).unwrap();
    assert_eq!(bus.deliver(NoticeEnd::Submitted), [[told_again]]);
    assert_eq!(bus.store().health().unwrap().unsettled, []);
}

#[test]
fn the_daemon_of_another_root_cannot_end_a_notice() {
    let bus = Bus::new();
    let (id, notice) = (bus.send(0, to(1), "a"), bus.notices().remove(0));
    bus.store().end_notice("/other".as_ref(), &notice.id, NoticeEnd::Withdrawn).unwrap();
    assert_eq!(bus.deliver(NoticeEnd::Submitted), [[id]]);
}

#[test]
fn receipts_wake_nobody() {
    let bus = Bus::new();
    let id = bus.send(0, to(1), "a");
    bus.deliver(NoticeEnd::Submitted);
    bus.agent(1).read(&id).unwrap();
    for it in [Outcome::Accepted, Outcome::Completed] {
        bus.agent(1).acknowledge(&id, &outcome(it)).unwrap();
    }
    assert_eq!(bus.notices(), []);
}

#[test]
fn two_agents_that_answer_every_notice_come_to_rest_and_lose_no_mail() {
    let bus = Bus::new();
    let (started, mut last) = (bus.now.get(), bus.send(0, to(1), "first"));
    let mut turns = Vec::new();
    while bus.now.get() < started + 2.0 * DAY {
        if turns.len() == 2 * 60 && bus.notification(&last) == Notification::Pending {
            assert_eq!(bus.notices(), []);
            assert_eq!(bus.store().health().unwrap().unsettled, std::slice::from_ref(&last));
            assert!(bus.agent(0).send(&draft(to(1), "more")).unwrap().unheard.is_some());
        }
        if bus.deliver(NoticeEnd::Submitted).is_empty() {
            bus.wait(HOUR / 2.0);
            continue;
        }
        turns.push(bus.now.get());
        let (who, key) = (turns.len() % 2, turns.len().to_string());
        bus.agent(who).acknowledge(&last, &outcome(Outcome::Declined)).unwrap();
        // They get round the limit on replies by beginning anew.
        let reply = bus.agent(who).send(&draft(Addressed::Reply(last, None), &key));
        last =
            reply.map_or_else(|_| bus.send(who, to(1 - who), &key), |it| it.message.id().clone());
        bus.wait(10.0);
    }
    assert_eq!(turns.len(), 2 * 60);
    assert_eq!(turns.iter().filter(|it| **it < started + HOUR).count(), 2 * 10);
    assert_eq!(bus.notification(&last), Notification::Failed);
    assert!(bus.message(&last).body_retained);
}
