//! Publishing a batch on one channel, and telling which of it a queue has taken.
//!
//! RabbitMQ confirms an unroutable message too, after returning it. The client hands each returned
//! message to whichever confirmation comes next, which may be another message's. So a confirmation
//! alone proves nothing: a record is durable once the whole batch is confirmed, and nothing that
//! came back looks like it. If the channel fails first, a return may have gone unseen, and none is.

use std::collections::HashSet;
use std::sync::Arc;

use lapin::options::BasicPublishOptions;
use lapin::types::ShortString;
use lapin::{Channel, Confirmation};
use postroom_model::Record;

use super::message;
use crate::Error;
use crate::pipeline::{Answer, Blame};

pub(super) struct Publisher<'a> {
    pub(super) channel: &'a Channel,
    pub(super) exchange: &'a ShortString,
    pub(super) frame_bytes: usize,
}

impl Publisher<'_> {
    /// Answers for the records at the places in `batch`. After an error, the channel is closed.
    pub(super) async fn publish(
        &self,
        batch: &[usize],
        records: &[Arc<Record>],
        answers: &mut [Option<Answer>],
    ) -> lapin::Result<()> {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let (mut sent, mut writes) = (Vec::new(), Vec::new());
        for &index in batch {
            let record = &records[index];
            let properties = message::properties(record, self.frame_bytes);
            match message::routing_key(&record.topic).and_then(|key| Ok((key, properties?))) {
                Err(reason) => answers[index] = Some(Answer::Rejected(reason)),
                Ok((key, properties)) => {
                    sent.push((index, (key.clone(), properties.message_id().clone())));
                    let (exchange, body) = (self.exchange.clone(), record.value.as_deref());
                    let body = body.unwrap_or_default();
                    writes
                        .push(self.channel.basic_publish(exchange, key, options, body, properties));
                }
            }
        }

        let (mut returned, mut verdicts) = (HashSet::new(), Vec::new());
        // In order, because the first error is the broker's, and later ones only say "closed".
        for write in futures_util::future::join_all(writes).await {
            let confirmation = write?.await?;
            verdicts.push(matches!(confirmation, Confirmation::Ack(_)));
            returned.extend(confirmation.take_message().map(|message| {
                (message.delivery.routing_key, message.delivery.properties.message_id().clone())
            }));
        }
        for ((index, likeness), is_taken) in sent.into_iter().zip(verdicts) {
            answers[index] = Some(match (returned.contains(&likeness), is_taken) {
                (false, true) => Answer::Durable,
                (true, _) => Answer::Failed(Blame::Topic, self.unroutable(likeness.0.as_str())),
                (false, false) => Answer::Failed(Blame::Topic, refused(likeness.0.as_str())),
            });
        }
        Ok(())
    }

    fn unroutable(&self, key: &str) -> Error {
        let exchange = self.exchange.as_str();
        Error::failed(format!("no queue is bound to exchange {exchange:?} for routing key {key:?}"))
            .with_fix("bind a durable queue; until then these events wait")
    }
}

fn refused(key: &str) -> Error {
    Error::outage(format!("a queue for routing key {key:?} did not take a record"))
        .with_fix("check whether the queue is full or down")
}
