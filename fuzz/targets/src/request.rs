//! Any arming that a sandbox can write becomes a pending record that opens.

use crate::reread::reread_json;
use spool::request::{Action, Request, Verdict};
use spool::{Record, Status, json};

pub fn check(bytes: &[u8]) {
    reread_json::<Verdict>(bytes);
    if let Some(Request { action: Action::Arm(arming), .. }) = reread_json(bytes) {
        let stored = json::pretty(&Record::new(*arming, None));
        let record = reread_json::<Record>(stored.as_bytes()).unwrap();
        assert_eq!((record.status, record.attempts), (Status::Pending, 0));
    }
}
