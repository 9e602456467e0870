//! The built-in `move-review` module.

plimsoll_sdk::export!(plimsoll_builtin::MoveReviewPolicy: MoveReview, SettingsSchema);
