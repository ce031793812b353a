//! Reads a job's state out of its document. Only the way to each pointer is taken apart, so a large
//! document costs no tree of values.

use std::collections::HashMap;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use spool::source::{HttpSource, JobEnd};
use spool::{Time, digest};

pub const POINTER_BYTES: usize = 512;
const EVENT_ID_BYTES: usize = 256;

/// As RFC 6901 has it, but never the whole document, which is no string.
pub fn check_pointer(pointer: &str) -> Result<(), &'static str> {
    if !pointer.starts_with('/') {
        Err("a JSON Pointer begins with `/`, as in /status")
    } else if pointer.len() > POINTER_BYTES {
        Err("a JSON Pointer has 512 bytes at most")
    } else if pointer.split('~').skip(1).any(|rest| !rest.starts_with(['0', '1'])) {
        Err("in a JSON Pointer, `~` is written ~0 and `/` is written ~1")
    } else {
        Ok(())
    }
}

/// `None` while the job goes on, or the document is about another. An error quotes none of it.
pub fn job_end(source: &HttpSource, body: &[u8]) -> Result<Option<JobEnd>, String> {
    let document: &RawValue =
        serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
            .ok()
            .filter(|it: &&RawValue| it.get().starts_with('{'))
            .ok_or("its answer is not a JSON object")?;
    let text = |pointer: &str| {
        Ok::<_, String>(
            find(document, pointer)?.and_then(|it| serde_json::from_str::<String>(it.get()).ok()),
        )
    };
    for (pointer, wanted) in &source.selectors {
        if text(pointer)?.as_ref() != Some(wanted) {
            return Ok(None);
        }
    }
    let state = text(&source.state_pointer)?
        .ok_or_else(|| format!("its answer has no string at {}", source.state_pointer))?;
    if !source.terminal_values.contains(&state) {
        return Ok(None);
    }
    let event_id = match &source.event_id_pointer {
        None => digest(&source.endpoint.url),
        Some(pointer) => {
            let number = find(document, pointer)?
                .map(RawValue::get)
                .filter(|it| it.bytes().all(|it| it.is_ascii_digit()));
            (text(pointer)?.or(number.map(str::to_owned)))
                .filter(|it| (1..=EVENT_ID_BYTES).contains(&it.len()))
                .ok_or_else(|| {
                    format!("its answer has no id of 1 to {EVENT_ID_BYTES} bytes at {pointer}")
                })?
        }
    };
    let mut completed_at = None;
    if let Some(pointer) = &source.completed_at_pointer
        && let Some(value) = find(document, pointer)?.filter(|it| it.get() != "null")
    {
        let time = serde_json::from_str::<Time>(value.get());
        completed_at = Some(
            time.map_err(|_| format!("its answer has no time with a zone at {pointer}"))?
                .to_string(),
        );
    }
    Ok(Some(JobEnd { state, event_id, completed_at }))
}

fn find<'a>(document: &'a RawValue, pointer: &str) -> Result<Option<&'a RawValue>, String> {
    let mut at = Some(document);
    for token in pointer.split('/').skip(1) {
        let Some(text) = at.map(RawValue::get) else { break };
        at = if text.starts_with('{') {
            let Members(members) = serde_json::from_str(text).map_err(|_| {
                format!("its answer repeats or garbles a key on the way to {pointer}")
            })?;
            members.get(&token.replace("~1", "/").replace("~0", "~")).copied()
        } else {
            let index = token.parse::<usize>().ok().filter(|it| it.to_string() == token);
            index.and_then(|index| serde_json::from_str::<Vec<_>>(text).ok()?.get(index).copied())
        };
    }
    Ok(at)
}

/// An object that says each thing once.
#[derive(Default)]
struct Members<'a>(HashMap<String, &'a RawValue>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<Map: MapAccess<'de>>(mut self, mut map: Map) -> Result<Self, Map::Error> {
        while let Some((key, value)) = map.next_entry()? {
            if self.0.insert(key, value).is_some() {
                return Err(de::Error::custom("a key is repeated"));
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pointers_follow_rfc_6901() {
        let document =
            serde_json::from_str(r#"{"a/b": {"~": [0, {"": "x"}]}, "~1": 2, "s": "0"}"#).unwrap();
        let at = |pointer| find(document, pointer).unwrap().map(RawValue::get);
        assert_eq!(at("/a~1b/~0/1/"), Some(r#""x""#));
        assert_eq!(at("/~01"), Some("2"));
        for pointer in ["/a~1b/~0/01", "/a~1b/~0/+1", "/a~1b/~0/-", "/a~1b/~0/2", "/s/0", "/no/way"]
        {
            assert_eq!(at(pointer), None, "{pointer}");
        }
        for pointer in ["", "status", "/a~2", "/a~"] {
            assert!(check_pointer(pointer).is_err(), "{pointer}");
        }
    }
}
