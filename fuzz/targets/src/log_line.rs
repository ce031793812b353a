//! Searching many lines at once finds what searching them one by one does. The first line is the pattern.

use observers::lines::Pattern;

pub fn check(bytes: &[u8]) {
    let mut lines = bytes.split_inclusive(|it| *it == b'\n');
    let Some(Ok(text)) = lines.next().map(str::from_utf8) else { return };
    let Ok(mut pattern) = Pattern::new(text.trim_end_matches('\n')) else { return };
    let expected = lines.find_map(|it| pattern.first_line(it));
    assert_eq!(pattern.first_line(&bytes[text.len()..]), expected);
    pattern.use_lanes();
    assert_eq!(pattern.first_line(&bytes[text.len()..]), expected);
}
