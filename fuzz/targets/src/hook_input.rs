//! Markers found in any text make a prompt of four lines that names the same wake.

use codex_wake::hook::Input;
use spool::prompt::Prompt;

pub fn check(text: &str) {
    let input = serde_json::from_str::<Input>(text);
    let Some(prompt) = Prompt::find(input.as_ref().map_or(text, |it| &it.prompt)) else { return };
    let ours = prompt.text();
    assert_eq!(ours.split(char::is_control).count(), 4);
    assert!(prompt.is_all_of(&ours) && !prompt.is_all_of(&format!("{ours} please")));
    assert_eq!(Prompt::find(&ours), Some(prompt));
}
