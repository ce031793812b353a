//! JSON as our files and output spell it: keys sorted, indent 2, nothing but printable ASCII.

use std::fmt::Write;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::text::note;

/// The keys of an object that this version does not know, which are written back as they are.
pub type Unknown = std::collections::BTreeMap<String, Value>;

/// serde_json refuses nesting beyond 128 levels.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(bytes).map_err(|error| note(&error.to_string()))
}

/// With a final newline.
pub fn pretty(value: &impl Serialize) -> String {
    ascii(serde_json::to_string_pretty(&sorted(value)).unwrap_or_default()) + "\n"
}

/// One item for [`array`], so that the items can be rendered apart.
pub fn array_item(pretty: &str) -> String {
    let mut item = String::with_capacity(pretty.len() + pretty.len() / 8);
    for line in pretty.lines() {
        item.extend(["\n  ", line]);
    }
    item
}

pub fn array(items: &[String]) -> String {
    let mut text =
        String::with_capacity(items.iter().map(|item| item.len() + 1).sum::<usize>() + 4);
    for item in items {
        text.extend([if text.is_empty() { "[" } else { "," }, item]);
    }
    text + if items.is_empty() { "[]\n" } else { "\n]\n" }
}

pub fn line(value: &impl Serialize) -> String {
    ascii(serde_json::to_string(&sorted(value)).unwrap_or_default())
}

/// Our types have string keys only, and paths are checked for UTF-8 where they enter.
fn sorted(value: &impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_else(|error| Value::String(error.to_string()))
}

/// In JSON text such characters occur only inside strings, where an escape is equivalent.
fn ascii(json: String) -> String {
    if json.is_ascii() && !json.contains('\x7f') {
        return json;
    }
    let mut escaped = String::with_capacity(json.len() * 2);
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => escaped.push(byte.into()),
            _ => drop(write!(escaped, "\\u{unit:04x}")),
        }
    }
    escaped
}

/// A part of a record that never changes: written back as it was read, whether or not we
/// understand it.
#[derive(Clone, Debug)]
pub struct Kept<T> {
    original: Value,
    understood: Result<T, String>,
}

impl<T> Kept<T> {
    pub fn get(&self) -> Result<&T, &str> {
        self.understood.as_ref().map_err(String::as_str)
    }

    /// A text field, even of a kind that this version does not know.
    pub fn label(&self, key: &str) -> &str {
        self.original[key].as_str().unwrap_or("unknown")
    }
}

impl<T> PartialEq for Kept<T> {
    fn eq(&self, other: &Self) -> bool {
        self.original == other.original
    }
}

impl<T: Serialize> From<T> for Kept<T> {
    fn from(value: T) -> Self {
        Self { original: sorted(&value), understood: Ok(value) }
    }
}

impl<T> Serialize for Kept<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.original.serialize(serializer)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Kept<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let original = Value::deserialize(deserializer)?;
        let understood = T::deserialize(&original).map_err(|error| note(&error.to_string()));
        Ok(Self { original, understood })
    }
}
