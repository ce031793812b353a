//! What `a2a`, `messages` and the mail tools share.

pub mod buses;
pub mod receipts;
pub mod threads;

use std::io::{self, Write};

use mailbox::{Code, Fault, SCHEMA_VERSION};
use serde::Serialize;
use serde_json::{Value, json};

use self::threads::Unselected;
use crate::error::{Error, Result};
use crate::output::Output;

/// One line of JSON. `fields` is an object.
pub fn line(success: bool, fields: impl Serialize) -> String {
    let mut object = json!(fields);
    (object["schema_version"], object["success"]) = (SCHEMA_VERSION.into(), success.into());
    spool::json::line(&object) + "\n"
}

pub fn success(fields: impl Serialize) -> Result<Output> {
    Ok(Output::verbatim(line(true, fields)))
}

/// For a command that reports as it goes.
pub fn emit(fields: impl Serialize) -> io::Result<()> {
    io::stdout().write_all(line(true, fields).as_bytes())
}

/// Why a command has failed, in the terms of its output.
pub enum Failure {
    Fault(Fault),
    Unselected(Unselected),
}

impl Failure {
    /// An error that is not the bus's gets the code `usual`.
    pub fn of(error: Error, usual: Code) -> Self {
        match error.downcast::<Fault>().map_err(|it| it.downcast::<Unselected>()) {
            Ok(fault) => Self::Fault(*fault),
            Err(Ok(unselected)) => Self::Unselected(*unselected),
            Err(Err(other)) => Self::Fault(usual.with(other)),
        }
    }

    pub fn error(&self) -> Value {
        match self {
            Self::Fault(it) => json!({"code": it.code, "message": it.message}),
            Self::Unselected(Unselected { selector, failure }) => json!({
                "code": "selection_error", "message": failure.message, "selector": selector,
                "candidates": failure.candidates, "exit_code": failure.code,
            }),
        }
    }

    pub fn fault(&self) -> Option<&Fault> {
        match self {
            Self::Fault(it) => Some(it),
            Self::Unselected(_) => None,
        }
    }

    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Unselected(it) => it.failure.code,
            Self::Fault(Fault {
                code: Code::AuthorizationDenied | Code::CrossRootDenied, ..
            }) => 7,
            Self::Fault(_) => 8,
        }
    }
}
