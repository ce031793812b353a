//! The operator's files: whatever they say, no wake gets more than they grant.

use mailbox::authority::Authority;
use policy::grants::{Grant, Grants};
use policy::limits::Limits;
use policy::registry::{Area, Enrolment};
use spool::openclaw::Gateway;
use spool::source::Source;
use spool::{Record, Root, json};

use crate::reread::{TIMER, reread_json};

pub fn check(bytes: &[u8]) {
    reread_json::<Limits>(bytes);
    reread_json::<Area>(bytes);
    reread_json::<Gateway>(bytes);
    reread_json::<Source>(bytes);
    reread_json::<Enrolment>(bytes).map(|it| it.root());
    if let Some(file) = reread_json::<Authority>(bytes).filter(|it| it.check().is_ok()) {
        assert!(file.entries().all(|it| it.bus_root.is_absolute()));
    }
    let Some(grant) = reread_json::<Grant>(bytes) else { return };
    let root = Root::at("/nowhere/.codex/wake".as_ref()).unwrap();
    let record: Record = json::parse(TIMER.as_bytes()).unwrap();
    let holds = |grants: &Grants| {
        policy::authority::Authority { root: &root, grants, codex_home: "/home".as_ref() }
            .holds(&record, None)
    };
    let is_for_another = grant.wake_root != root.path();
    grant.allows.to_string();
    let (with, without) = (holds(&Grants::from_iter([grant])), holds(&Grants::default()));
    assert!(with == without || !is_for_another);
}
