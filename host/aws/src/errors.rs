//! Sorts the SDK's errors by what the caller should do next.

use aws_sdk_ec2::error::{DisplayErrorContext, ProvideErrorMetadata, SdkError};
use plimsoll_model::cloud::{Cause, CloudError};

const PASSING: [&str; 10] = [
    "EC2ThrottledException",
    // The next call has fresh credentials.
    "ExpiredToken",
    "ExpiredTokenException",
    "ThrottlingException",
    "RequestLimitExceeded",
    "Throttling",
    "RequestExpired",
    "InternalError",
    "Unavailable",
    "IdempotentCallInProgress",
];

/// Without the kilobytes of encoded detail that end a denial.
pub fn message(text: Option<&str>) -> &str {
    let text = text.unwrap_or("no message");
    text.split_once(" Encoded authorization failure message").map_or(text, |(plain, _)| plain)
}

/// For `map_err`.
pub fn of<E: ProvideErrorMetadata + std::error::Error + 'static>(
    action: &'static str,
) -> impl Fn(SdkError<E>) -> CloudError {
    move |error| {
        let Some(code) = error.code() else {
            // The full context ends in a dump of the whole response.
            let cause = DisplayErrorContext(&error).to_string();
            return CloudError::Retry(format!("{action}: {}", cause.split(" (").next().unwrap_or(&cause)).into());
        };
        let cause = Cause::coded(code, format!("{action}: {code}: {}", message(error.message())));
        let server_fault = error.raw_response().is_some_and(|response| response.status().is_server_error());
        if server_fault || PASSING.contains(&code) { CloudError::Retry(cause) } else { CloudError::Rejected(cause) }
    }
}
