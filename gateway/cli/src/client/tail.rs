//! `sortyard tail`

use anyhow::{Context, Result, bail};
use reqwest::Method;

use super::{Common, Entry, message::Message};
use crate::terminal::{self, safe, safe_json};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    entry: Entry,
    /// End after this many messages
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    #[command(flatten)]
    common: Common,
}

pub async fn run(Args { entry, count, common }: Args) -> Result<()> {
    let api = common.api()?;
    let mut response = api.send(entry.request(&api, Method::GET, "tail")).await?;
    terminal::note(format_args!("Watching {}. Nothing is taken from it.", entry.node()));
    let (mut events, mut shown) = (Events::default(), 0);
    while let Some(chunk) = response.chunk().await.context("the connection to the gateway broke")? {
        for Event { name, data } in events.feed(&chunk) {
            if name != "message" {
                terminal::note(format_args!("({name}: {data})"));
                continue;
            }
            print(&data, common.json)?;
            shown += 1;
            if Some(shown) == count {
                return Ok(());
            }
        }
    }
    bail!("the gateway ended the stream")
}

fn print(json: &str, as_json: bool) -> Result<()> {
    if as_json {
        return terminal::print(safe_json(json));
    }
    let message = Message::read(json)?;
    let key = if message.key.is_empty() { "-" } else { &message.key };
    terminal::print(safe(&format!("{}  {}  {key}  {}", message.published_at, message.id, message.text())))
}

#[derive(Debug, Default, PartialEq)]
struct Event {
    name: String,
    data: String,
}

/// Cuts the gateway's server-sent events out of the chunks in which they arrive.
#[derive(Default)]
struct Events {
    line: Vec<u8>,
    event: Event,
}

impl Events {
    fn feed(&mut self, chunk: &[u8]) -> Vec<Event> {
        let mut events = Vec::new();
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(piece);
            if !piece.ends_with(b"\n") {
                break;
            }
            match String::from_utf8_lossy(&self.line).trim_end().split_once(':') {
                Some(("event", name)) => self.event.name = name.trim_start().into(),
                Some(("data", data)) => self.event.data.push_str(data.trim_start()),
                Some(_) => {}
                None => events.extend(Some(std::mem::take(&mut self.event)).filter(|it| !it.data.is_empty())),
            }
            self.line.clear();
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_wherever_the_chunks_end() {
        let stream = ": alive\n\nevent: message\nid: 1\ndata: {\"body\":\"é\"}\n\n".as_bytes();
        for size in 1..stream.len() {
            let mut events = Events::default();
            let found: Vec<_> = stream.chunks(size).flat_map(|chunk| events.feed(chunk)).collect();
            assert_eq!(found, [Event { name: "message".into(), data: "{\"body\":\"é\"}".into() }]);
        }
    }
}
