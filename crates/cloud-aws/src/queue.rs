//! The SQS queue to which EventBridge and lifecycle hooks send their messages about instances.

use crate::clients::{AwsError, Clients};
use crate::messages::notices_in;
use aws_sdk_sqs::types::{DeleteMessageBatchRequestEntry, Message};
use bellows_model::InterruptionNotice;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::sync::OnceCell;

/// SQS's longest poll, and its most messages for one answer.
pub(crate) const LONG_POLL: Duration = Duration::from_secs(20);
const MAX_MESSAGES: i32 = 10;

/// If a leader dies with a message in hand, the next gets it this much later. Storing a notice takes far less.
const VISIBILITY_TIMEOUT_SECONDS: i32 = 10;

/// `--interruption-queue` and `--aws-lifecycle-hook`.
#[derive(Debug)]
pub struct InterruptionQueue {
    name_or_url: String,
    /// The one hook that Bellows drains for and completes.
    pub(crate) lifecycle_hook: Option<String>,
    url: OnceCell<String>,
    /// The receipt handles of the messages that were last returned.
    unacknowledged: Mutex<Vec<String>>,
}

impl InterruptionQueue {
    pub fn new(name_or_url: String, lifecycle_hook: Option<String>) -> Self {
        Self { name_or_url, lifecycle_hook, url: OnceCell::new(), unacknowledged: Mutex::default() }
    }

    /// Deletes the messages of the last call, and waits for the next.
    pub(crate) async fn receive(&self, clients: &Arc<Clients>) -> Result<Vec<InterruptionNotice>, AwsError> {
        let url = self.url.get_or_try_init(|| self.find_url(clients)).await?;
        let handles = self.swap_unacknowledged(Vec::new());
        if !handles.is_empty() {
            // In the background, so that a slow deletion delays no warning.
            tokio::spawn(delete_messages(clients.clone(), url.clone(), handles));
        }
        let request = clients.sqs.receive_message().queue_url(url).max_number_of_messages(MAX_MESSAGES);
        let request =
            request.wait_time_seconds(LONG_POLL.as_secs() as i32).visibility_timeout(VISIBILITY_TIMEOUT_SECONDS);
        let answer = clients.call("sqs:ReceiveMessage", request.send()).await?;
        let messages = answer.messages();
        self.swap_unacknowledged(messages.iter().filter_map(|message| message.receipt_handle.clone()).collect());
        Ok(messages.iter().flat_map(|message| self.read(message)).collect())
    }

    fn swap_unacknowledged(&self, handles: Vec<String>) -> Vec<String> {
        std::mem::replace(&mut self.unacknowledged.lock().unwrap_or_else(PoisonError::into_inner), handles)
    }

    async fn find_url(&self, clients: &Clients) -> Result<String, AwsError> {
        const ACTION: &str = "sqs:GetQueueUrl";
        if self.name_or_url.contains("://") {
            return Ok(self.name_or_url.clone());
        }
        let answer = clients.look_up(ACTION, clients.sqs.get_queue_url().queue_name(&self.name_or_url).send()).await?;
        answer.queue_url.ok_or_else(|| AwsError::missing(ACTION, &self.name_or_url))
    }

    /// A message that cannot be read is deleted like any other, since it would only come again.
    fn read(&self, message: &Message) -> Vec<InterruptionNotice> {
        notices_in(message.body().unwrap_or_default(), self.lifecycle_hook.as_deref()).unwrap_or_else(|cause| {
            tracing::warn!(id = message.message_id(), cause, "ignoring a malformed message of the interruption queue");
            Vec::new()
        })
    }
}

async fn delete_messages(clients: Arc<Clients>, url: String, handles: Vec<String>) {
    let entries = handles.into_iter().enumerate().filter_map(|(position, handle)| {
        DeleteMessageBatchRequestEntry::builder().id(position.to_string()).receipt_handle(handle).build().ok()
    });
    let request = clients.sqs.delete_message_batch().queue_url(url).set_entries(Some(entries.collect()));
    // IAM knows the batch call by the name of the single one.
    let answer = clients.look_up("sqs:DeleteMessage", request.send()).await;
    clients.optional(answer, "the interruption queue's messages come again until they expire");
}
