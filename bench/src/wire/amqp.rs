//! AMQP 0-9-1, on channel 1 of one connection.

use anyhow::{Result, bail};

use super::Wire;

pub const ACK: (u16, u16) = (60, 80);
const NACK: (u16, u16) = (60, 120);
const RETURN: (u16, u16) = (60, 50);
const CLOSES: [(u16, u16); 2] = [(10, 50), (20, 40)];
const FRAME_MAX: usize = 128 << 10;

fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &(payload.len() as u32).to_be_bytes(), payload, &[0xCE]].concat()
}

pub fn method((class, id): (u16, u16), arguments: &[&[u8]]) -> Vec<u8> {
    frame(1, u16::from(class != 10), &[&class.to_be_bytes()[..], &id.to_be_bytes(), &arguments.concat()].concat())
}

pub fn short(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

/// Persistent and mandatory.
pub fn publish(exchange: &str, key: &str, body: &[u8]) -> Vec<u8> {
    let header = [&[0, 60, 0, 0][..], &(body.len() as u64).to_be_bytes(), &[0x10, 0, 2]].concat();
    let start = [method((60, 40), &[&[0, 0], &short(exchange), &short(key), &[1]]), frame(2, 1, &header)];
    start.into_iter().chain(body.chunks(FRAME_MAX - 8).map(|piece| frame(3, 1, piece))).collect::<Vec<_>>().concat()
}

pub async fn connect(port: u16, user: &str, password: &str, vhost: &str) -> Result<Wire> {
    let mut wire = Wire::connect(port).await?;
    let login = format!("\0{user}\0{password}");
    ask(&mut wire, b"AMQP\0\0\x09\x01").await?;
    let start = method(
        (10, 11),
        &[&[0; 4], &short("PLAIN"), &(login.len() as u32).to_be_bytes(), login.as_bytes(), &short("en_US")],
    );
    ask(&mut wire, &start).await?;
    wire.send(&method((10, 31), &[&[0, 1], &(FRAME_MAX as u32).to_be_bytes(), &[0, 0]])).await?;
    ask(&mut wire, &method((10, 40), &[&short(vhost), &[0, 0]])).await?;
    ask(&mut wire, &method((20, 10), &[&[0]])).await?;
    Ok(wire)
}

/// Gives the arguments of the one method that answers.
pub async fn ask<'a>(wire: &'a mut Wire, request: &[u8]) -> Result<&'a [u8]> {
    wire.send(request).await?;
    let bytes = wire.answer(|bytes| Ok(frame_length(bytes))).await?;
    Ok(frames(bytes).next().expect("one frame was read")?.1)
}

fn frame_length(bytes: &[u8]) -> Option<usize> {
    Some(8 + u32::from_be_bytes(*bytes.get(3..)?.first_chunk()?) as usize).filter(|&length| length <= bytes.len())
}

/// All the whole frames that have arrived, once there is one.
pub async fn arrived(wire: &mut Wire) -> Result<&[u8]> {
    wire.answer(|bytes| {
        Ok(std::iter::successors(frame_length(bytes), |&end| Some(end + frame_length(&bytes[end..])?)).last())
    })
    .await
}

pub enum Kind {
    Method((u16, u16)),
    Header,
    Body,
}

/// Each frame's kind and what follows that. A refusal is an error.
pub fn frames(mut bytes: &[u8]) -> impl Iterator<Item = Result<(Kind, &[u8])>> {
    std::iter::from_fn(move || {
        let frame;
        (frame, bytes) = bytes.split_at(frame_length(bytes)?);
        Some(read(frame[0], &frame[7..frame.len() - 1]))
    })
}

fn read(kind: u8, payload: &[u8]) -> Result<(Kind, &[u8])> {
    let number = |at: usize| u16::from_be_bytes([payload[at], payload[at + 1]]);
    match kind {
        1 if [NACK, RETURN, CLOSES[0], CLOSES[1]].contains(&(number(0), number(2))) => {
            bail!("RabbitMQ refused: {}", payload.escape_ascii())
        }
        1 => Ok((Kind::Method((number(0), number(2))), &payload[4..])),
        2 => Ok((Kind::Header, &payload[4..])),
        _ => Ok((Kind::Body, payload)),
    }
}

pub fn long(bytes: &[u8]) -> u64 {
    bytes.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}
