//! What the demo sends. All that it prints of hooks and answers comes from the gateway.

use std::sync::mpsc::Receiver;

use anyhow::{Context, Result, ensure};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::decisions;
use crate::terminal::print;

const SMALL: &str = r#"{"order_id": "A-1", "amount": 25}"#;
const INVALID: &str = r#"{"order_id": "A-2", "amount": -5}"#;
const VALUABLE: &str = r#"{"order_id": "A-3", "amount": 4200}"#;
/// The queue's two attempts, and the one more that the plugin gives a valuable order.
const ATTEMPTS: usize = 3;

pub struct Story<'a> {
    client: Client,
    url: &'a str,
    decisions: &'a Receiver<String>,
}

impl<'a> Story<'a> {
    pub fn new(url: &'a str, decisions: &'a Receiver<String>) -> Result<Self> {
        Ok(Self { client: Client::builder().no_proxy().build()?, url, decisions })
    }

    pub async fn tell(&self) -> Result<()> {
        print("Orders enter at the exchange \"orders\" and wait in the queue \"billing\", which allows 2 attempts.")?;
        print("The WASM plugin \"order-rules\" decides at five steps.")?;
        self.publish("1. An order", SMALL).await?;
        self.publish("2. The same order again", SMALL).await?;
        self.publish("3. An invalid order", INVALID).await?;
        self.publish("4. A valuable order", VALUABLE).await?;

        print("\n5. A worker bills the first order")?;
        self.work("ack", json!({})).await?;
        print("\n6. It fails on the valuable one until that is exhausted")?;
        for _ in 0..ATTEMPTS {
            self.work("nack", json!({ "error": "card declined" })).await?;
        }
        self.show_dead_letter().await
    }

    async fn publish(&self, title: &str, order: &'static str) -> Result<()> {
        print(format_args!("\n{title}: {order}"))?;
        let (status, answer) = self.send(self.post("exchanges/orders/messages?key=order.created").body(order)).await?;
        let text = |member: &str| answer[member].as_str().unwrap_or_default();
        match text("status") {
            "" => print(format_args!("   {status} {}", text("detail"))),
            "queued" => print(format_args!("   {status} queued in {}", answer["queues"])),
            other => print(format_args!("   {status} {other}")),
        }
    }

    async fn work(&self, action: &str, mut settlement: Value) -> Result<()> {
        let (_, received) = self.send(self.post("queues/billing/receive?wait=30s")).await?;
        let message = received["messages"].get(0).context("the queue gave no message")?;
        let body = message["body"].as_str().unwrap_or_default();
        print(format_args!("   attempt {} of {body}: {action}", message["attempt"]))?;
        settlement["receipts"] = json!([message["receipt"]]);
        let (status, answer) = self.send(self.post(&format!("queues/billing/{action}")).json(&settlement)).await?;
        ensure!(status == 200, "the {action} failed: {answer}");
        Ok(())
    }

    async fn show_dead_letter(&self) -> Result<()> {
        let (_, dead) =
            self.send(self.client.get(format!("{}/v1/queues/billing/messages?state=dead", self.url))).await?;
        let note = dead["messages"][0]["deaths"][0]["note"].as_str().context("the order was not parked")?;
        print(format_args!("   parked as a dead letter, with the note: {note}"))
    }

    fn post(&self, path: &str) -> RequestBuilder {
        self.client.post(format!("{}/v1/{path}", self.url))
    }

    /// Prints the decisions that the request caused.
    async fn send(&self, request: RequestBuilder) -> Result<(u16, Value)> {
        let response = request.send().await?;
        self.decisions.try_iter().try_for_each(|decision| decisions::print(&decision))?;
        Ok((response.status().as_u16(), response.json().await?))
    }
}
