//! Markers found in any text make a prompt of four lines that names the same wake.
#![no_main]

use spool::prompt::Prompt;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some(prompt) = Prompt::find(text) else { return };
    let ours = prompt.text();
    assert_eq!(ours.split(char::is_control).count(), 4);
    assert!(prompt.is_all_of(&ours) && !prompt.is_all_of(&format!("{ours} please")));
    assert_eq!(Prompt::find(&ours), Some(prompt));
});
