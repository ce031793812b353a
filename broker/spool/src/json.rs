//! JSON as our files and output spell it: keys sorted, indent 2, nothing but printable ASCII.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::OnceLock;

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::text::note;

/// The keys of an object that this version does not know, which are written back as they are.
pub type Unknown = BTreeMap<String, Value>;

/// serde_json refuses nesting beyond 128 levels.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let text = str::from_utf8(bytes).map_err(|error| error.to_string())?;
    serde_json::from_str(text).map_err(|error| explain(&error))
}

/// serde quotes a string that it did not expect, and that may be a prompt.
fn explain(error: &serde_json::Error) -> String {
    let text = error.to_string();
    match (text.split_once("string \""), text.rsplit_once("\", expected ")) {
        (Some((head, _)), Some((_, tail))) => note(&format!("{head}a string, expected {tail}")),
        _ => note(&text),
    }
}

/// With a final newline.
pub fn pretty(value: &impl Serialize) -> String {
    ascii(serde_json::to_string_pretty(&sorted(value)).unwrap_or_default()) + "\n"
}

/// One item for [`array`], so that the items can be rendered apart.
pub fn array_item(pretty: &str) -> String {
    let mut item = String::with_capacity(pretty.len() + pretty.len() / 8);
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', pretty.as_bytes()) {
        item.push_str("\n  ");
        item.push_str(&pretty[start..end]);
        start = end + 1;
    }
    item + ","
}

/// The pieces of the array's text, in order.
pub fn array(mut items: Vec<String>) -> Vec<String> {
    let Some(last) = items.last_mut() else { return vec!["[]\n".to_owned()] };
    last.pop();
    last.push_str("\n]\n");
    items.insert(0, "[".to_owned());
    items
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

/// JSON that is passed on as text, since most readers of a record never look inside it.
#[derive(Clone, Debug, Serialize)]
pub struct Raw(Box<RawValue>);

impl Raw {
    pub fn of(value: &impl Serialize) -> Self {
        Self(to_raw_value(&sorted(value)).unwrap_or_default())
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(self.0.get()).unwrap_or_default()
    }
}

impl PartialEq for Raw {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get() || self.value() == other.value()
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        // Only deep nesting, a bad escape or one of serde_json's own `$` keys can pass as text and
        // fail as a value.
        let text = raw.get().as_bytes();
        if memchr::memchr2_iter(b'[', b'{', text).nth(100).is_some()
            || memchr::memchr2(b'\\', b'$', text).is_some()
        {
            parse::<Value>(text).map_err(de::Error::custom)?;
        }
        Ok(Self(raw))
    }
}

/// A part of a record that never changes: written back as it was read, whether or not we
/// understand it.
#[derive(Clone, Debug)]
pub struct Kept<T> {
    original: Raw,
    understood: OnceLock<Result<T, String>>,
}

impl<T: DeserializeOwned> Kept<T> {
    pub fn get(&self) -> Result<&T, &str> {
        // A value has no repeated keys, and its errors no place in a text that nobody sees.
        let understand = || {
            serde_json::from_str(self.original.0.get())
                .or_else(|_| T::deserialize(self.original.value()))
                .map_err(|error| explain(&error))
        };
        self.understood.get_or_init(understand).as_ref().map_err(String::as_str)
    }

    /// A text field, even of a kind that this version does not know.
    pub fn label(&self, key: &str) -> &str {
        let fields = serde_json::from_str::<BTreeMap<&str, &RawValue>>(self.original.0.get());
        (fields.ok().and_then(|it| serde_json::from_str(it.get(key)?.get()).ok()))
            .unwrap_or("unknown")
    }

    /// The same test as on [`Self::label`], but quick to say no.
    pub fn is_labelled(&self, key: &str, label: &str) -> bool {
        self.original.0.get().contains(label) && self.label(key) == label
    }
}

impl<T> PartialEq for Kept<T> {
    fn eq(&self, other: &Self) -> bool {
        self.original == other.original
    }
}

impl<T: Serialize> From<T> for Kept<T> {
    fn from(value: T) -> Self {
        Self { original: Raw::of(&value), understood: Ok(value).into() }
    }
}

impl<T> Serialize for Kept<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.original.serialize(serializer)
    }
}

impl<'de, T> Deserialize<'de> for Kept<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { original: Raw::deserialize(deserializer)?, understood: OnceLock::new() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_kept_only_if_it_can_be_written_back() {
        let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
        assert!(parse::<Raw>(nested(127).as_bytes()).is_ok_and(|it| it.value().is_array()));
        for text in [&nested(128), r#""\ud800""#, r#"{"$serde_json::private::Number":[]}"#] {
            assert!(parse::<Raw>(text.as_bytes()).is_err(), "{text}");
        }
    }

    #[test]
    fn layout_and_spelling_make_no_difference() {
        let raw = |text: &str| parse::<Raw>(text.as_bytes()).unwrap();
        assert_eq!(raw(r#"{"a": "\u00e9", "b": 1}"#), raw(r#"{"b":1,"a":"é"}"#));
        assert_ne!(raw(r#"{"b":1}"#), raw(r#"{"b":2}"#));
    }

    #[test]
    fn an_error_quotes_no_string() {
        let why = parse::<Vec<u8>>(br#""a \"secret\", expected by none""#).unwrap_err();
        assert!(why.starts_with("invalid type: a string, expected a sequence"), "{why}");
    }
}
