//! Random histories of a bus, against a model of its rules that shares no code with it.

use std::collections::HashSet;
use std::time::Duration;

use codex_wake_mailbox::{
    Acknowledgement, Addressed, Admission, Code, Draft, Folder, Message, Notification, Outcome,
    State,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use spool::MessageId;
use spool::mail::NoticeEnd;

use crate::support::{AGENTS, Bus, draft, to};

const HOPS: u32 = 2;
const SECRET_WORDS: &str = "body of";
type Verdict<T> = Result<T, Code>;
type Wanted = (Outcome, bool);

#[derive(Clone, Debug)]
enum Step {
    Send {
        from: usize,
        to: usize,
        key: u8,
        is_brief: bool,
    },
    /// `by` counts from the message's recipient, and is mostly 0.
    Reply {
        by: usize,
        of: Index,
        key: u8,
        wanted: Option<Wanted>,
    },
    Read {
        by: usize,
        of: Index,
    },
    Acknowledge {
        by: usize,
        of: Index,
        wanted: Wanted,
    },
    Cancel {
        by: usize,
        of: Index,
    },
    Rotate(usize),
    Revoke(usize),
    Pause(bool),
    Wait,
    Notify(Option<(Index, NoticeEnd)>),
}

#[derive(Clone, Debug, PartialEq)]
struct Intent {
    to: usize,
    parent: Option<usize>,
    is_brief: bool,
    wanted: Option<Wanted>,
}

#[derive(Clone, Debug)]
struct Mail {
    id: MessageId,
    from: usize,
    key: u8,
    intent: Intent,
    hops: u32,
    expires: f64,
    is_cancelled: bool,
    is_read: bool,
    state: State,
    claim: Option<u32>,
    /// Each acknowledgement, with whether it had evidence.
    acknowledged: Vec<Wanted>,
}

struct Model {
    bus: Bus,
    mail: Vec<Mail>,
    generations: [u32; AGENTS],
    revoked: [bool; AGENTS],
    is_paused: bool,
    /// Messages that must never be in a notice again.
    announced: HashSet<MessageId>,
}

fn ensure(holds: bool, code: Code) -> Verdict<()> {
    if holds { Ok(()) } else { Err(code) }
}

fn acknowledgement((outcome, has_evidence): Wanted) -> Acknowledgement {
    Acknowledgement { outcome, evidence: has_evidence.then(|| "evidence".into()) }
}

impl Mail {
    /// Returns whether it is newly claimed.
    fn acknowledge(&mut self, wanted: Wanted, generation: u32, now: f64) -> Verdict<bool> {
        let (state, is_mine) =
            (State::from(wanted.0), self.claim.is_none_or(|it| it == generation));
        if state == self.state || state == State::Accepted && self.claim.is_some() {
            ensure(is_mine, Code::ClaimFenced)?;
            return ensure(self.acknowledged.contains(&wanted), Code::ReceiptConflict)
                .map(|()| false);
        }
        let is_open = [State::Unread, State::Received, State::Accepted].contains(&self.state);
        ensure(is_open, Code::TerminalConflict)?;
        match wanted.0 {
            Outcome::Accepted => {
                ensure(!self.is_cancelled && now < self.expires, Code::NotProcessable)?
            }
            Outcome::Completed | Outcome::Failed => {
                ensure(self.claim.is_some(), Code::ClaimRequired)?
            }
            Outcome::Declined => {}
        }
        ensure(is_mine, Code::ClaimFenced)?;
        self.state = state;
        self.acknowledged.push(wanted);
        self.claim = self.claim.or((state == State::Accepted).then_some(generation));
        Ok(state == State::Accepted)
    }
}

impl Model {
    fn check_party(&self, who: usize, mail: &Mail) -> Verdict<()> {
        ensure(
            !self.revoked[who] && [mail.from, mail.intent.to].contains(&who),
            Code::AuthorizationDenied,
        )
    }

    /// The message that this key has admitted before, or else the parent as it will be.
    fn admit(
        &self,
        from: usize,
        key: u8,
        intent: &Intent,
    ) -> Verdict<Result<MessageId, Option<Mail>>> {
        let mut parent = intent.parent.map(|it| self.mail[it].clone());
        let may_reply = parent.as_ref().is_none_or(|it| it.intent.to == from);
        ensure(!self.revoked[from] && may_reply, Code::AuthorizationDenied)?;
        if let Some(earlier) = self.mail.iter().find(|it| (it.from, it.key) == (from, key)) {
            ensure(earlier.intent == *intent, Code::IdempotencyConflict)?;
            return Ok(Ok(earlier.id.clone()));
        }
        ensure(!self.revoked[intent.to], Code::AuthorizationDenied)?;
        ensure(intent.to != from, Code::SelfSendDenied)?;
        ensure(parent.as_ref().is_none_or(|it| it.hops < HOPS), Code::LineageLimit)?;
        if let Some((parent, wanted)) = parent.as_mut().zip(intent.wanted) {
            parent.acknowledge(wanted, self.generations[from], self.bus.now.get())?;
        }
        Ok(Err(parent))
    }

    fn send(&mut self, from: usize, key: u8, intent: Intent) {
        let addressed = intent.parent.map_or(to(intent.to), |it| {
            Addressed::Reply(self.mail[it].id.clone(), intent.wanted.map(acknowledgement))
        });
        let ttl = Duration::from_secs(if intent.is_brief { 5 } else { 5000 });
        let draft = Draft { ttl, ..draft(addressed, &key.to_string()) };
        let sent = self.bus.try_agent(from).and_then(|it| it.send(&draft)).map_err(|it| it.code);
        let expected = self.admit(from, key, &intent);
        assert_eq!(sent.as_ref().err(), expected.as_ref().err());
        let (Ok(sent), Ok(expected)) = (sent, expected) else { return };
        assert_eq!(sent.deduplicated.then(|| sent.message.id()), expected.as_ref().ok());
        let Err(parent) = expected else { return };
        let hops = parent.as_ref().map_or(0, |it| it.hops + 1);
        if let Some((index, parent)) = intent.parent.zip(parent) {
            let conversation = self.bus.message(&parent.id).envelope.conversation_id;
            assert_eq!(sent.message.envelope.conversation_id, conversation);
            self.mail[index] = parent;
        }
        self.mail.push(Mail {
            id: sent.message.id().clone(),
            expires: self.bus.now.get() + ttl.as_secs_f64(),
            from,
            key,
            intent,
            hops,
            is_cancelled: false,
            is_read: false,
            state: State::Unread,
            claim: None,
            acknowledged: Vec::new(),
        });
    }

    fn read(&mut self, who: usize, index: usize) {
        let (mail, bus) = (&self.mail[index], &self.bus);
        let body = bus.try_agent(who).and_then(|it| it.read(&mail.id)).map(|it| it.body);
        let expected = self.check_party(who, mail).map(|()| format!("{SECRET_WORDS} {}", mail.key));
        assert_eq!(body.map_err(|it| it.code), expected);
        let mail = &mut self.mail[index];
        if expected.is_ok() && who == mail.intent.to {
            (mail.is_read, mail.state) = (true, mail.state.max(State::Received));
        }
    }

    fn acknowledge(&mut self, who: usize, index: usize, wanted: Wanted) {
        let (mail, agent) = (&mut self.mail[index], self.bus.try_agent(who));
        let result = agent.and_then(|it| it.acknowledge(&mail.id, &acknowledgement(wanted)));
        let expected =
            ensure(!self.revoked[who] && who == mail.intent.to, Code::AuthorizationDenied)
                .and_then(|()| mail.acknowledge(wanted, self.generations[who], self.bus.now.get()));
        assert_eq!(result.map(|it| it.1.claimed).map_err(|it| it.code), expected);
    }

    fn cancel(&mut self, who: usize, index: usize) {
        let (mail, now) = (&mut self.mail[index], self.bus.now.get());
        let notification = self.bus.message(&mail.id).state.notification;
        let expected = || {
            ensure(!self.revoked[who] && who == mail.from, Code::AuthorizationDenied)?;
            if mail.is_cancelled {
                return Ok(true);
            }
            ensure(notification != Notification::Uncertain, Code::EffectUncertain)?;
            let is_told =
                [Notification::Dispatching, Notification::Submitted].contains(&notification);
            ensure(!is_told && mail.state == State::Unread, Code::TooLate)?;
            ensure(now < mail.expires, Code::NotProcessable).map(|()| false)
        };
        let result = self.bus.try_agent(who).and_then(|it| it.cancel(&mail.id));
        assert_eq!(result.as_ref().map(|it| it.deduplicated).map_err(|it| it.code), expected());
        mail.is_cancelled |= result.is_ok();
    }

    fn notify(&mut self, ending: Option<(Index, NoticeEnd)>) {
        let notices = self.bus.notices();
        let threads = HashSet::<_>::from_iter(notices.iter().map(|it| &it.thread));
        assert_eq!(threads.len(), notices.len(), "a thread has two open notices");
        for notice in notices.iter().filter(|it| it.is_wanted) {
            let named =
                Vec::from_iter(self.mail.iter().filter(|it| notice.messages.contains(&it.id)));
            assert!(!self.is_paused && named.iter().map(|it| &it.id).eq(&notice.messages));
            for mail in named {
                assert_eq!(notice.thread.as_str(), format!("thread-{}", mail.intent.to));
                assert!(
                    mail.state == State::Unread
                        && !mail.is_cancelled
                        && self.bus.now.get() < mail.expires
                );
                assert!(
                    !self.announced.contains(&mail.id)
                        && !self.revoked[mail.from]
                        && !self.revoked[mail.intent.to]
                );
            }
        }
        if let Some((index, end)) = ending.filter(|_| !notices.is_empty()) {
            let notice = index.get(&notices);
            self.bus.end_notice(&notice.id, end);
            self.announced
                .extend(notice.messages.iter().filter(|_| end != NoticeEnd::Withdrawn).cloned());
        }
    }

    fn take(&mut self, step: Step) {
        let pick = |by: usize, of: Index| {
            let index = of.index(self.mail.len());
            ((self.mail[index].intent.to + by) % AGENTS, index)
        };
        match step {
            Step::Send { from, to, key, is_brief } => {
                self.send(from, key, Intent { to, parent: None, is_brief, wanted: None });
            }
            Step::Rotate(who) => {
                self.bus.rotate(who);
                (self.generations[who], self.revoked[who]) = (self.generations[who] + 1, false);
            }
            Step::Revoke(who) => {
                let was_active = !std::mem::replace(&mut self.revoked[who], true);
                assert_eq!(self.bus.operator().revoke(&self.bus.actor_id(who)).is_ok(), was_active);
            }
            Step::Pause(is_paused) => {
                self.bus.operator().set_paused(is_paused).unwrap();
                self.is_paused = is_paused;
            }
            Step::Wait => self.bus.wait(3.0),
            Step::Notify(ending) => self.notify(ending),
            _ if self.mail.is_empty() => {}
            Step::Reply { by, of, key, wanted } => {
                let (from, index) = pick(by, of);
                self.send(
                    from,
                    key,
                    Intent {
                        to: self.mail[index].from,
                        parent: Some(index),
                        is_brief: false,
                        wanted,
                    },
                );
            }
            Step::Read { by, of } => {
                let (who, index) = pick(by, of);
                self.read(who, index);
            }
            Step::Acknowledge { by, of, wanted } => {
                let (who, index) = pick(by, of);
                self.acknowledge(who, index, wanted);
            }
            Step::Cancel { by, of } => {
                let (who, index) = pick(by, of);
                self.cancel(who, index);
            }
        }
    }

    fn inbox(&self, who: usize) -> Vec<Message> {
        let (agent, mut all, mut cursor) = (self.bus.agent(who), Vec::new(), Some(0));
        while let Some(at) = cursor {
            let page = agent.list(Folder::Inbox, at, 2).unwrap();
            assert!(!spool::json::line(&page).contains(SECRET_WORDS));
            all.extend(page.messages);
            cursor = page.next_cursor;
        }
        all
    }

    fn compare(&self, who: usize) {
        let (inbox, expected) =
            (self.inbox(who), self.mail.iter().filter(|it| it.intent.to == who));
        assert_eq!(inbox.len(), expected.clone().count());
        for ((message, mail), sequence) in inbox.iter().zip(expected).zip(1..) {
            let admission = match mail.expires <= self.bus.now.get() {
                _ if mail.is_cancelled => Admission::Cancelled,
                true => Admission::Expired,
                false => Admission::Accepted,
            };
            assert_eq!(
                (message.id(), message.recipient_sequence, message.envelope.hop_count),
                (&mail.id, sequence, mail.hops)
            );
            assert_eq!((message.state.admission, message.state.recipient), (admission, mail.state));
            let count = |kind| message.receipts.iter().filter(|it| it.kind == kind).count();
            assert_eq!(
                [count("admitted"), count("received"), count("accepted")],
                [1, mail.is_read.into(), mail.claim.iter().len()]
            );
            assert!(count("notification_submitted") <= usize::from(!mail.is_cancelled));
        }
    }
}

fn step() -> impl Strategy<Value = Step> {
    use NoticeEnd::{Failed, Submitted, Uncertain, Withdrawn};
    let (by, of, key) = (|| prop_oneof![6 => Just(0), 1 => 0..AGENTS], any::<Index>, || 0..20u8);
    let outcomes = [
        Outcome::Accepted,
        Outcome::Accepted,
        Outcome::Completed,
        Outcome::Declined,
        Outcome::Failed,
    ];
    let wanted = || (select(outcomes.to_vec()), prop::bool::weighted(0.2));
    let ending = (of(), select(vec![Submitted, Withdrawn, Failed, Uncertain]));
    prop_oneof![
        5 => (0..AGENTS, 0..AGENTS, key(), any::<bool>()).prop_map(|(from, to, key, is_brief)| Step::Send { from, to, key, is_brief }),
        5 => (by(), of(), key(), prop::option::of(wanted())).prop_map(|(by, of, key, wanted)| Step::Reply { by, of, key, wanted }),
        2 => (by(), of()).prop_map(|(by, of)| Step::Read { by, of }),
        6 => (by(), of(), wanted()).prop_map(|(by, of, wanted)| Step::Acknowledge { by, of, wanted }),
        4 => (0..AGENTS, of()).prop_map(|(by, of)| Step::Cancel { by, of }),
        3 => (0..AGENTS).prop_map(Step::Rotate),
        1 => (0..AGENTS).prop_map(Step::Revoke),
        1 => prop::bool::weighted(0.3).prop_map(Step::Pause),
        2 => Just(Step::Wait),
        5 => prop::option::of(ending).prop_map(Step::Notify),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_history_follows_the_rules(steps in prop::collection::vec(step(), 80)) {
        let mut model = Model {
            bus: Bus::with(|it| it.hops = HOPS),
            mail: Vec::new(),
            generations: [1; AGENTS],
            revoked: [false; AGENTS],
            is_paused: false,
            announced: HashSet::new(),
        };
        for (step, who) in steps.into_iter().zip((0..AGENTS).cycle()) {
            model.take(step);
            if !model.revoked[who] {
                model.compare(who);
            }
        }
    }
}
