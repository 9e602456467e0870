//! Reads the EventBridge events that the interruption queue holds.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use aws_sdk_sqs::Client;
use plimsoll_model::cloud::{CloudError, Interruption, InterruptionKind};
use serde_json::Value;
use tokio::sync::{OnceCell, mpsc};

use crate::errors;

/// The longest that SQS holds a call open. A shorter poll asks only some of its servers.
const WAIT_SECONDS: i32 = 20;
const VISIBLE_AGAIN_SECONDS: i32 = 30;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// Calls' worth of messages that may wait to be collected.
const MAX_BATCHES: usize = 50;

type Batch = Result<Vec<Interruption>, CloudError>;

pub struct Queue {
    sqs: Client,
    /// A name, or a URL.
    name: String,
    url: OnceCell<String>,
    /// Polling starts with the first call for messages, so a standby replica takes none from the leader.
    received: Mutex<Option<mpsc::Receiver<Batch>>>,
}

impl Queue {
    pub fn new(sqs: Client, name: String) -> Self {
        Self { sqs, name, url: OnceCell::new(), received: Mutex::default() }
    }

    async fn url(&self) -> Result<&String, CloudError> {
        let find = async || {
            if self.name.contains("://") {
                return Ok(self.name.clone());
            }
            let reply = self.sqs.get_queue_url().queue_name(&self.name).send().await;
            Ok(reply.map_err(errors::of("GetQueueUrl"))?.queue_url.unwrap_or_default())
        };
        self.url.get_or_try_init(find).await
    }

    /// Whether it exists, without taking a message from whoever reads it now.
    pub async fn check(&self) -> Result<(), CloudError> {
        let name = self.name.rsplit('/').next().unwrap_or_default();
        self.sqs.get_queue_url().queue_name(name).send().await.map(drop).map_err(errors::of("GetQueueUrl"))
    }

    pub async fn take(&self) -> Batch {
        let url = self.url().await?;
        let mut received = self.received.lock().unwrap_or_else(PoisonError::into_inner);
        let received = received.get_or_insert_with(|| {
            let (sender, receiver) = mpsc::channel(MAX_BATCHES);
            tokio::spawn(poll(self.sqs.clone(), url.clone(), sender));
            receiver
        });
        let (messages, failures): (Vec<_>, Vec<_>) =
            std::iter::from_fn(|| received.try_recv().ok()).partition(Result::is_ok);
        match failures.into_iter().next_back() {
            Some(failure) if messages.is_empty() => failure,
            _ => Ok(messages.into_iter().flatten().flatten().collect()),
        }
    }

    pub async fn delete(&self, receipt: &str) -> Result<(), CloudError> {
        let call = self.sqs.delete_message().queue_url(self.url().await?).receipt_handle(receipt);
        call.send().await.map(drop).map_err(errors::of("DeleteMessage"))
    }
}

async fn poll(sqs: Client, url: String, sender: mpsc::Sender<Batch>) {
    loop {
        let call = sqs.receive_message().queue_url(&url).max_number_of_messages(10);
        let reply = call.wait_time_seconds(WAIT_SECONDS).visibility_timeout(VISIBLE_AGAIN_SECONDS).send().await;
        let batch = reply.map_err(errors::of("ReceiveMessage")).map(|reply| {
            let messages = reply.messages().iter();
            messages
                .map(|message| read(message.body().unwrap_or_default(), message.receipt_handle().unwrap_or_default()))
                .collect()
        });
        let failed = batch.is_err();
        if sender.send(batch).await.is_err() {
            return;
        }
        if failed {
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}

fn read(body: &str, receipt: &str) -> Interruption {
    let event: Value = serde_json::from_str(body).unwrap_or_else(|error| {
        tracing::warn!(%error, "a message in the interruption queue is not JSON, and is dropped");
        Value::Null
    });
    let (detail, text) = (&event["detail"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
    let kind = match (text(&event["source"]).as_str(), text(&event["detail-type"]).as_str()) {
        ("aws.ec2", "EC2 Spot Instance Interruption Warning") => InterruptionKind::SpotWarning,
        ("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning") => InterruptionKind::ReservationWarning,
        ("aws.ec2", "EC2 Instance Rebalance Recommendation") => InterruptionKind::Rebalance,
        ("aws.ec2", "EC2 Instance State-change Notification") => match text(&detail["state"]).as_str() {
            "stopping" | "stopped" => InterruptionKind::Stopped,
            "shutting-down" | "terminated" => InterruptionKind::Terminated,
            _ => InterruptionKind::Other,
        },
        ("aws.health", "AWS Health Event")
            if detail["service"] == "EC2"
                && detail["eventTypeCategory"] == "scheduledChange"
                && detail["statusCode"] != "closed" =>
        {
            InterruptionKind::ScheduledChange
        }
        _ => InterruptionKind::Other,
    };
    let affected = detail["affectedEntities"].as_array().into_iter().flatten().map(|entity| &entity["entityValue"]);
    let instances = affected.chain([&detail["instance-id"]]).map(text).filter(|id| !id.is_empty()).collect();
    Interruption { kind, instances, receipt: receipt.into(), time: text(&event["time"]).parse().ok() }
}

#[cfg(test)]
mod tests {
    use plimsoll_model::cloud::InterruptionKind::*;
    use serde_json::json;

    #[test]
    fn each_event_is_read_with_its_instances() {
        let own = |state: &str| json!({"instance-id": "i-1", "state": state});
        let health = |category: &str| json!({"service": "EC2", "eventTypeCategory": category, "affectedEntities": [{"entityValue": "i-1"}]});
        let mut closed = health("scheduledChange");
        closed["statusCode"] = "closed".into();
        for (source, name, detail, kind) in [
            ("aws.ec2", "EC2 Spot Instance Interruption Warning", own(""), SpotWarning),
            ("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning", own(""), ReservationWarning),
            ("aws.ec2", "EC2 Instance Rebalance Recommendation", own(""), Rebalance),
            ("aws.ec2", "EC2 Instance State-change Notification", own("stopping"), Stopped),
            ("aws.ec2", "EC2 Instance State-change Notification", own("shutting-down"), Terminated),
            ("aws.ec2", "EC2 Instance State-change Notification", own("running"), Other),
            ("aws.health", "AWS Health Event", health("scheduledChange"), ScheduledChange),
            ("aws.health", "AWS Health Event", health("accountNotification"), Other),
            ("aws.health", "AWS Health Event", closed, Other),
            ("someone.else", "EC2 Spot Instance Interruption Warning", own(""), Other),
        ] {
            let read = super::read(&json!({"source": source, "detail-type": name, "detail": detail}).to_string(), "r");
            assert_eq!((read.kind, read.instances), (kind, vec!["i-1".to_owned()]), "{name}");
        }
        for body in ["", "[1]", "{\"detail\": 3}"] {
            assert_eq!(super::read(body, "r").kind, Other);
        }
    }
}
