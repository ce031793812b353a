//! Identifiers that are safe in a file name, a prompt and a shell command, by construction.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::text::note;
use crate::{Error, Result, Time};

#[derive(Debug, thiserror::Error)]
#[error("`{}` is not {expected}", note(text))]
pub struct InvalidId {
    text: String,
    expected: &'static str,
}

macro_rules! identifier {
    ($name:ident, $is_valid:expr, $expected:literal) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                if $is_valid(text) {
                    return Ok(Self(text.into()));
                }
                Err(InvalidId { text: text.to_owned(), expected: $expected })
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(text: String) -> Result<Self, InvalidId> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

identifier!(WakeId, is_identifier, "a wake id");
identifier!(MessageId, is_identifier, "a message id");
identifier!(ReceiptId, is_identifier, "a receipt id");
identifier!(ThreadId, is_identifier, "a thread id");
identifier!(
    SourceName,
    is_source_name,
    "a source name: up to 64 letters, digits, `_`, `.` and `-`"
);

fn is_source_name(text: &str) -> bool {
    is_identifier(text) && text.len() <= 64 && !text.contains(':')
}

/// The name of a variable that holds a secret. A secret typed in its place is never repeated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SecretName(String);

impl SecretName {
    const GH: &str = "GH_CLI";

    /// Stands for the token that `gh` has.
    pub fn gh() -> Self {
        Self(Self::GH.to_owned())
    }

    pub fn is_gh(&self) -> bool {
        self.0 == Self::GH
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for SecretName {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_name = text.len() <= 128
            && text.starts_with(|c: char| c.is_ascii_uppercase())
            && text.bytes().all(|it| matches!(it, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
        let why = "a secret is given by the name of a variable, in capitals, such as CI_TOKEN";
        is_name.then_some(Self(text)).ok_or(why)
    }
}

impl fmt::Display for SecretName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn is_identifier(text: &str) -> bool {
    text.len() <= 96
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.:-".contains(&byte))
}

impl WakeId {
    pub fn random(now: Time) -> Result<Self> {
        let suffix = random_hex::<2>()?;
        Ok(Self(format!("wake_{}_{suffix}", now.compact()).into()))
    }

    /// The file name is the index: one key can never make two wakes.
    pub fn for_key(key: &str) -> Self {
        Self(format!("wake_{}", &digest(key)[..32]).into())
    }

    pub fn file_name(&self) -> String {
        format!("{self}.json")
    }
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn random_hex<const BYTES: usize>() -> Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::Setting(format!("the kernel gave no random bytes: {error}")))?;
    Ok(hex::encode(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_anything_that_could_leave_a_folder_or_a_line() {
        for text in ["", "..", "../x", "a/b", "-f", "a b", "a\nb", "$(x)", "é"] {
            assert!(text.parse::<WakeId>().is_err(), "{text:?}");
        }
        assert!("w".repeat(97).parse::<WakeId>().is_err());
    }

    #[test]
    fn random_ids_carry_the_creation_time() {
        let id = WakeId::random(Time::from_millis(1_791_191_643_999).unwrap()).unwrap();
        assert!(id.as_str().starts_with("wake_20261005_091403_"), "{id}");
        assert_eq!(id.as_str().len(), 25);
    }
}
