//! What was built, stored and scripted with each release. The files in `tests/released` are never rewritten.

use crate::check_with;

#[test]
fn each_releases_commands_fields_and_flags_still_work() {
    check_with("tests/released/check.py", &[]).unwrap_or_else(|faults| panic!("{faults}"));
}
