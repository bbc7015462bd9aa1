//! A quorum queue as a program would publish to it: through an AMQP library, with confirms.

use std::rc::Rc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, options::BasicPublishOptions};

use super::{System, rabbitmq::Quorum};
use crate::{
    load::{Publisher, Publishers, Work, block_on},
    usage::Usage,
};

pub struct ThroughLapin(pub Quorum);

impl System for ThroughLapin {
    fn publishers(&self, work: &Work) -> Result<Publishers> {
        block_on(async {
            let connection = Rc::new(Connection::connect(&self.0.vhost.url, ConnectionProperties::default()).await?);
            let channel = connection.create_channel().await?;
            channel.confirm_select(Default::default()).await?;
            let sender = || Sender { _connection: connection.clone(), channel: channel.clone(), work: work.clone() };
            Ok((0..work.connections).map(|_| Box::new(sender()) as Box<dyn Publisher>).collect())
        })
    }

    fn stored(&self) -> Result<Option<u64>> {
        self.0.stored()
    }

    fn usage(&self) -> Usage {
        self.0.usage()
    }
}

struct Sender {
    _connection: Rc<Connection>,
    channel: Channel,
    work: Work,
}

#[async_trait(?Send)]
impl Publisher for Sender {
    async fn publish(&mut self, _: &mut u64) -> Result<u64> {
        let one = async |_| {
            let (options, persistent) = (
                BasicPublishOptions { mandatory: true, immediate: false },
                BasicProperties::default().with_delivery_mode(2),
            );
            let confirm = self
                .channel
                .basic_publish("".into(), "q0".into(), options, self.work.bodies[0].as_bytes(), persistent)
                .await?;
            ensure!(matches!(confirm.await?, Confirmation::Ack(None)), "RabbitMQ refused a message");
            Ok(())
        };
        Ok(futures_util::future::try_join_all((0..self.work.batch).map(one)).await?.len() as u64)
    }
}
