//! SQS, as far as the interruption queue needs it. A message is delivered once.

use std::time::Duration;

use serde_json::{Value, json};

use super::Account;
use crate::cluster::SharedState;

/// A long poll lasts twenty seconds.
const LOOKS: u32 = 400;
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

impl Account {
    pub fn warn_of_spot_interruption(&mut self, instance: &str) {
        let detail = json!({"instance-id": instance, "instance-action": "terminate"});
        let event =
            json!({"source": "aws.ec2", "detail-type": "EC2 Spot Instance Interruption Warning", "detail": detail});
        self.queue.push(event.to_string());
    }
}

pub async fn answer(state: &SharedState, action: &str) -> Value {
    match action {
        "GetQueueUrl" => json!({"QueueUrl": "https://queue.invalid/interruptions"}),
        "ReceiveMessage" => {
            for _ in 0..LOOKS {
                if let Some(body) = state.lock().account.queue.pop() {
                    return json!({"Messages": [{"MessageId": "1", "ReceiptHandle": "1", "Body": body}]});
                }
                tokio::time::sleep(BETWEEN_LOOKS).await;
            }
            json!({})
        }
        _ => json!({}),
    }
}
