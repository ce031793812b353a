//! Keeps outside text inert in a terminal, a log line or a suggested command.

use std::path::Path;

use crate::limits::NOTE_CHARS;

/// Controls, line separators and the marks that reorder text on screen.
pub fn is_hostile(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with every hostile character spelled as an escape.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if is_hostile(c) {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// The same for a text of several lines, which keeps its line breaks and tabs.
pub fn readable(text: &str) -> String {
    let escape = |c: char| {
        if is_hostile(c) && !"\n\t".contains(c) { printable(&c.to_string()) } else { c.into() }
    };
    text.chars().map(escape).collect()
}

pub fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// Printable and short enough to store.
pub fn note(text: &str) -> String {
    match text.char_indices().nth(NOTE_CHARS) {
        Some((end, _)) => printable(&text[..end]) + "...",
        None => printable(text),
    }
}

/// One shell word, for a command that we suggest.
pub fn quoted(word: &str) -> String {
    // Quoting fails only on NUL, which `printable` has escaped.
    shlex::try_quote(&printable(word)).map(Into::into).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_could_drive_a_terminal() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}ü"), r"a\u{1b}[2J\n\u{9b}\u{202e}ü");
    }

    #[test]
    fn cuts_long_notes_between_characters() {
        assert_eq!(note(&"é".repeat(999)), "é".repeat(NOTE_CHARS) + "...");
    }

    #[test]
    fn a_quoted_word_stays_one_word() {
        let word = "it's $(a) `b` c";
        assert_eq!(shlex::split(&quoted(word)).unwrap(), [word]);
    }
}
