//! The built-in `move-review`.

use plimsoll_builtin::MoveReviewPolicy;
use plimsoll_sdk::move_review::{Replacement, Request, Verdict};
use plimsoll_sdk::{MoveReview, testing};

/// `Err` holds the seconds left to wait, if the move will ever go.
fn review(toll_minutes: u32, request: &Request) -> Result<(), Option<u64>> {
    let policy: MoveReviewPolicy = testing::configured(&format!(r#"{{"tollMinutes": {toll_minutes}}}"#)).unwrap();
    match policy.review(request) {
        Verdict::Go => Ok(()),
        Verdict::Wait(delay) => Err(delay.seconds),
    }
}

#[test]
fn a_move_goes_once_its_waste_has_added_up_to_its_toll() {
    // Five pods at ten cents an hour for half an hour, against a dollar an hour.
    assert_eq!(review(30, &testing::move_request(5, 300)), Err(Some(600)));
    assert_eq!(review(30, &testing::move_request(5, 900)), Ok(()));
    assert_eq!(review(0, &testing::move_request(5, 0)), Ok(()));
}

#[test]
fn a_slow_payback_waits_for_its_cube_and_at_most_a_week() {
    const HOUR: u64 = 3600;
    assert_eq!(review(60, &testing::move_request(5, 1200)), Err(Some(2850)));
    assert_eq!(review(60, &testing::move_request(10, HOUR)), Err(Some(8 * HOUR)));
    assert_eq!(review(60, &testing::move_request(10, 9 * HOUR)), Ok(()));
    assert_eq!(review(60, &testing::move_request(100, 0)), Err(Some(7 * 24 * HOUR)));
}

#[test]
fn a_replacement_and_a_pod_that_moved_lately_add_to_the_toll() {
    let mut replaced = testing::move_request(5, 900);
    let (instance_type, zone, extra) = Default::default();
    replaced.replacements.push(Replacement { instance_type, zone, spot: false, price: 500_000, extra });
    assert_eq!(review(30, &replaced), Err(Some(90)));

    let mut young = testing::move_request(5, 1800);
    young.workloads[0].ages = vec![Some(0); 5];
    let wait = review(60, &young).unwrap_err().unwrap();
    (young.waste_seconds, young.workloads[0].ages) = (Some(1800 + wait), vec![Some(wait); 5]);
    assert!(wait > 1800 && review(60, &young).is_ok(), "{wait}");
}

#[test]
fn waste_with_no_history_is_old_but_must_pay_within_a_day() {
    let unknown = |saving| Request { waste_seconds: None, saving, ..testing::move_request(5, 0) };
    assert_eq!(review(60, &unknown(21_000)), Ok(()));
    assert_eq!(review(60, &unknown(20_000)), Err(None));
}
