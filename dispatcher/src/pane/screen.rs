//! Decides from a `capture-pane -p -e` whether Codex shows an idle, empty composer.
//!
//! This is an allowlist of structure and styling. Only the live region at the bottom counts, so no
//! words in the transcript can make a screen safe or unsafe:
//!
//! ```text
//! ◦ Working (3s • esc to interrupt)    a status row, during a turn
//! ─────────────────────────────────
//! › Ask Codex to do anything           the composer: its placeholder is dim, a draft is not
//! ─────────────────────────────────
//!   GPT-5.5 default · ~/repo           the status line, which the user configures and may wrap
//!   ← for agents · ? for shortcuts     the hints, which change with the mode
//! ```

use std::fmt;

use vte::{Params, Parser, Perform};

const PROMPT_MARK: char = '›';
/// A side chat has another, and can look the same in all else.
const PLACEHOLDER: &str = "Ask Codex to do anything";
const NARROWEST: usize = 20;
const MOST_FOOTER_ROWS: usize = 8;
/// What an idle composer offers. Every other mode swaps at least one of these for its own.
const IDLE_HINTS: &[&str] = &["← for agents", "? for shortcuts", "? shortcuts", "enter/esc latest"];
/// Remarks at the right of the hints that change nothing about a paste, with numbers as `#`.
const REMARKS: &[&str] = &[
    "⚠ # warning",
    "⚠ # warnings",
    "⚠ #",
    "f# to view",
    "f#",
    "#% context left",
    "Plan mode",
    "Plan mode (shift+tab to cycle)",
    "^/ for side",
    "NORMAL",
    "INSERT",
];

/// The rule that decided. Only [`Rule::IdleComposer`] is safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    IdleComposer,
    NoComposer,
    ComposerNotEmpty,
    ComposerInactive,
    TurnRunning,
    UnknownHints,
    DeadPane,
    PaneInMode,
    InputOff,
    NoCodex,
    CursorElsewhere,
    PersonTyping,
}

impl Rule {
    pub fn is_safe(self) -> bool {
        self == Self::IdleComposer
    }

    pub fn id(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::IdleComposer => ("idle_composer", "Codex shows an idle, empty composer"),
            Self::NoComposer => {
                ("no_composer", "no composer is in view: a dialog, a picker or another program")
            }
            Self::ComposerNotEmpty => ("composer_not_empty", "the composer holds a draft"),
            Self::ComposerInactive => {
                ("composer_inactive", "the composer is not taking a prompt for its thread")
            }
            Self::TurnRunning => ("turn_running", "a turn is running"),
            Self::UnknownHints => ("unknown_hints", "the footer is not that of an idle composer"),
            Self::DeadPane => ("dead_pane", "the pane's program has ended"),
            Self::PaneInMode => ("pane_in_mode", "tmux has the pane in copy mode or another mode"),
            Self::InputOff => ("input_off", "tmux has the pane's input switched off"),
            Self::NoCodex => ("no_codex", "Codex is not in the pane's foreground"),
            Self::CursorElsewhere => ("cursor_elsewhere", "the cursor is not in the composer"),
            Self::PersonTyping => ("person_typing", "someone has just pressed a key in that pane"),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Style {
    bold: bool,
    dim: bool,
}

#[derive(Debug, Default)]
struct Row(Vec<(char, Style)>);

impl Row {
    fn text(&self) -> String {
        self.0.iter().map(|(c, _)| c).collect()
    }

    fn ink(&self) -> impl Iterator<Item = &(char, Style)> {
        self.0.iter().filter(|(c, _)| !c.is_whitespace())
    }

    fn is_blank(&self) -> bool {
        self.ink().next().is_none()
    }

    /// The width of a horizontal rule that fills the row.
    fn rule_width(&self) -> Option<usize> {
        let width = self.0.iter().take_while(|(c, _)| *c == '─').count();
        (width >= NARROWEST && self.ink().count() == width).then_some(width)
    }

    fn starts_at_margin(&self) -> bool {
        self.0.first().is_some_and(|(c, _)| !c.is_whitespace())
    }

    /// A status row has a dim timer, or was too long to show one. An agent's words are never dim,
    /// and are wrapped rather than cut.
    fn is_status(&self) -> bool {
        let dim: String =
            self.0.iter().map(|(c, style)| if style.dim { *c } else { ' ' }).collect();
        let is_timer = |text: &str| {
            let (elapsed, _) = text.split_once(['•', ')', '…']).unwrap_or_default();
            elapsed.starts_with(|c: char| c.is_ascii_digit())
                && elapsed.chars().all(|c| c.is_ascii_digit() || "hms ".contains(c))
        };
        let is_cut = self.ink().last().is_some_and(|(c, _)| *c == '…');
        self.starts_at_margin() && (is_cut || dim.split('(').skip(1).any(is_timer))
    }

    /// A past prompt, or the dim line that closes a turn. Nothing above one is live.
    fn is_history(&self) -> bool {
        let is_dim = self.ink().all(|(_, style)| style.dim);
        self.text().starts_with(PROMPT_MARK) || is_dim && self.text().starts_with("  Worked for ")
    }
}

#[derive(Debug, Default)]
pub struct Screen {
    rows: Vec<Row>,
}

/// The composer's place, by the rows of the rules around it.
#[derive(Clone, Copy)]
struct Frame {
    top: usize,
    bottom: usize,
}

impl Screen {
    pub fn parse(capture: &[u8]) -> Self {
        let mut reader = Reader::default();
        Parser::new().advance(&mut reader, capture);
        let mut rows = reader.rows;
        rows.push(reader.row);
        while rows.pop_if(|row| row.is_blank()).is_some() {}
        Self { rows }
    }

    pub fn line_count(&self) -> usize {
        self.rows.len()
    }

    fn frame(&self) -> Option<Frame> {
        let last_rule = |rows: &[Row]| rows.iter().rposition(|row| row.rule_width().is_some());
        let bottom = last_rule(&self.rows)?;
        let top = last_rule(&self.rows[..bottom])?;
        let footer = &self.rows[bottom + 1..];
        let is_framed =
            top + 1 < bottom && self.rows[top].rule_width() == self.rows[bottom].rule_width();
        let is_footer =
            footer.len() <= MOST_FOOTER_ROWS && !footer.iter().any(Row::starts_at_margin);
        (is_framed && is_footer).then_some(Frame { top, bottom })
    }

    pub fn verdict(&self) -> Rule {
        let Some(frame) = self.frame() else { return Rule::NoComposer };
        let composer = &self.rows[frame.top + 1..frame.bottom];
        let is_placeholder =
            |row: &Row| row.ink().count() > 1 && row.ink().skip(1).all(|(_, it)| it.dim);
        let hints = self.rows[frame.bottom + 1..].last().map(Row::text).unwrap_or_default();
        match composer {
            _ if !self.is_active(frame) => Rule::ComposerInactive,
            [row] if is_placeholder(row) => match () {
                () if !PLACEHOLDER
                    .starts_with(row.text().trim_start_matches(PROMPT_MARK).trim()) =>
                {
                    Rule::ComposerInactive
                }
                () if self.shows_status(frame) || hints.contains("to interrupt") => {
                    Rule::TurnRunning
                }
                () if are_idle_hints(&hints) => Rule::IdleComposer,
                () => Rule::UnknownHints,
            },
            _ => Rule::ComposerNotEmpty,
        }
    }

    /// Shell mode has another mark, and a composer that is out of use has dim rules.
    fn is_active(&self, frame: Frame) -> bool {
        let mark = (PROMPT_MARK, Style { bold: true, dim: false });
        self.rows[frame.top + 1].0.first() == Some(&mark)
            && !self.rows[frame.top].ink().any(|(_, style)| style.dim)
    }

    fn shows_status(&self, frame: Frame) -> bool {
        self.rows[..frame.top].iter().rev().take_while(|row| !row.is_history()).any(Row::is_status)
    }

    /// The rows of the composer, counted from the top of the pane.
    pub fn composer_rows(&self) -> Option<std::ops::Range<usize>> {
        self.frame().map(|frame| frame.top + 1..frame.bottom)
    }

    /// Whether Enter would now submit exactly `text`, and start a turn of its own.
    pub fn is_ready_to_submit(&self, text: &str) -> bool {
        self.frame().is_some_and(|frame| {
            let typed = self.rows[frame.top + 1..frame.bottom].iter().flat_map(Row::ink).skip(1);
            // Under a draft, the hints only appear to say that it would steer or queue.
            let mentions =
                |words| self.rows[frame.bottom + 1..].iter().any(|it| it.text().contains(words));
            self.is_active(frame)
                && typed.map(|(c, _)| *c).eq(without_blanks(text))
                && !self.shows_status(frame)
                && !["to interrupt", "to queue", "search"].into_iter().any(mentions)
        })
    }

    /// Whether the transcript shows `words`, however they were wrapped.
    pub fn transcript_shows(&self, words: &str) -> bool {
        let end = self.frame().map_or(self.rows.len(), |frame| frame.top);
        let shown: String = self.rows[..end].iter().flat_map(Row::ink).map(|(c, _)| c).collect();
        shown.contains(&without_blanks(words).collect::<String>())
    }
}

fn without_blanks(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|c| !c.is_whitespace())
}

fn are_idle_hints(row: &str) -> bool {
    // In a narrow pane, only one space is left before the warnings.
    let row = row.replace('⚠', "  ⚠");
    let mut parts =
        row.split(" · ").flat_map(|it| it.split("  ")).map(str::trim).filter(|it| !it.is_empty());
    let is_remark = |part: &str| {
        let mut shape: Vec<_> =
            part.chars().map(|c| if c.is_ascii_digit() { '#' } else { c }).collect();
        shape.dedup_by(|a, b| *a == '#' && *b == '#');
        REMARKS.contains(&String::from_iter(shape).as_str())
    };
    parts.next().is_some_and(|first| IDLE_HINTS.contains(&first))
        && parts.all(|part| IDLE_HINTS.contains(&part) || is_remark(part))
}

/// A capture carries its styling from one row into the next.
#[derive(Default)]
struct Reader {
    rows: Vec<Row>,
    row: Row,
    style: Style,
}

impl Perform for Reader {
    fn print(&mut self, c: char) {
        self.row.0.push((if c.is_whitespace() { ' ' } else { c }, self.style));
    }

    fn execute(&mut self, byte: u8) {
        if byte == b'\n' {
            self.rows.push(std::mem::take(&mut self.row));
        }
    }

    fn csi_dispatch(&mut self, params: &Params, _: &[u8], _: bool, action: char) {
        let mut params = params.iter().filter(|_| action == 'm');
        while let Some(param) = params.next() {
            match param {
                [0 | 22] => self.style = Style::default(),
                [1] => self.style.bold = true,
                [2] => self.style.dim = true,
                // A colour: 5 and an index, or 2 and three channels.
                [38 | 48 | 58] => drop(match params.next() {
                    Some([2]) => params.nth(2),
                    _ => params.next(),
                }),
                _ => {}
            }
        }
    }
}
