//! Writes the answers of the hot paths straight into one buffer.

use std::{io::Write, ops::Range};

use base64::{prelude::BASE64_STANDARD, write::EncoderWriter};
use serde::Serialize;
use sortyard_model::{Delivery, Message, Stored, Timestamp};

/// The escaper reserves six bytes for each that it is given, so long text goes in pieces.
const PIECE: usize = 8 << 10;

const INFALLIBLE: &str = "writing to memory does not fail";

/// Compact JSON, which never holds a line break.
pub(crate) struct Json {
    pub bytes: Vec<u8>,
    /// The last two times and where they stand, since the messages of a batch mostly share theirs.
    times: [Option<(Timestamp, Range<usize>)>; 2],
}

impl Json {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { bytes: Vec::with_capacity(capacity), times: [None, None] }
    }

    /// With room for these messages, unless they need much escaping.
    pub fn for_messages<'a>(messages: impl Iterator<Item = &'a Message>) -> Self {
        let (sum, longest) = messages
            .map(|message| message.body.len() + message.headers.size())
            .fold((0, 0), |(sum, longest), size| (sum + size + size / 3 + 384, size.max(longest)));
        Self::with_capacity(64 + sum + 6 * longest.min(PIECE))
    }

    pub fn raw(&mut self, json: &str) -> &mut Self {
        self.bytes.extend_from_slice(json.as_bytes());
        self
    }

    pub fn text(&mut self, mut text: &str) -> &mut Self {
        let mut piece;
        (piece, text) = text.split_at(text.floor_char_boundary(PIECE));
        json_escape_simd::escape_into(piece, &mut self.bytes);
        while !text.is_empty() {
            (piece, text) = text.split_at(text.floor_char_boundary(PIECE));
            // Each piece comes in quotes. The last one's closing quote goes, and its last byte covers the opening one.
            let seam = self.bytes.len() - 2;
            let last = self.bytes[seam];
            self.bytes.truncate(seam);
            json_escape_simd::escape_into(piece, &mut self.bytes);
            self.bytes[seam] = last;
        }
        self
    }

    fn text_or_null(&mut self, text: Option<&str>) -> &mut Self {
        match text {
            Some(text) => self.text(text),
            None => self.raw("null"),
        }
    }

    pub fn value(&mut self, value: &impl Serialize) -> &mut Self {
        serde_json::to_writer(&mut self.bytes, value).expect(INFALLIBLE);
        self
    }

    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        write: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.raw("[").joined(items, write).raw("]")
    }

    pub fn delivery(&mut self, delivery: &Delivery) -> &mut Self {
        self.message(&delivery.message, |json| {
            json.raw(",\"receipt\":").text(&delivery.receipt);
            json.raw(",\"lease_expires_at\":").time(delivery.lease_expires_at);
            json.raw(",\"attempt\":").value(&delivery.attempt);
        })
    }

    pub fn stored(&mut self, stored: &Stored) -> &mut Self {
        self.message(&stored.message, |json| {
            json.raw(",\"uid\":").text(&stored.message.uid.to_text());
            json.raw(",\"state\":").text(stored.state.into());
            json.raw(",\"attempts\":").value(&stored.attempts);
            json.raw(",\"last_error\":").value(&stored.last_error);
            json.raw(",\"due_at\":").value(&stored.due_at);
            json.raw(",\"expires_at\":").value(&stored.expires_at);
            json.raw(",\"lease_expires_at\":").value(&stored.lease_expires_at);
        })
    }

    /// `more` writes further members, each with a comma in front.
    pub fn message(&mut self, message: &Message, more: impl FnOnce(&mut Self)) -> &mut Self {
        more(self.raw("{\"id\":").text(&message.id));
        self.raw(",\"exchange\":").text(&message.exchange);
        self.raw(",\"key\":").text(&message.key);
        self.raw(",\"headers\":{")
            .joined(message.headers.iter(), |json, (name, value)| json.text(name).raw(":").text(value));
        self.raw("},\"content_type\":").text_or_null(message.content_type.as_deref());
        self.raw(",\"priority\":").value(&message.priority);
        self.raw(",\"order_key\":").text_or_null(message.order_key.as_deref());
        self.raw(",\"published_at\":").time(message.published_at);
        self.raw(",\"deaths\":").list(&message.deaths, Self::value);
        match simdutf8::basic::from_utf8(&message.body) {
            Ok(text) => self.raw(",\"body\":").text(text).raw("}"),
            Err(_) => self.raw(",\"body_base64\":\"").base64(&message.body).raw("\"}"),
        }
    }

    fn joined<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.bytes.push(b',');
            }
            write(self, item);
        }
        self
    }

    fn base64(&mut self, bytes: &[u8]) -> &mut Self {
        let mut encoder = EncoderWriter::new(&mut self.bytes, &BASE64_STANDARD);
        encoder.write_all(bytes).and_then(|()| encoder.finish().map(drop)).expect(INFALLIBLE);
        drop(encoder);
        self
    }

    fn time(&mut self, time: Timestamp) -> &mut Self {
        let start = self.bytes.len();
        match self.times.iter().flatten().find(|(known, _)| *known == time) {
            Some((_, place)) => self.bytes.extend_from_within(place.clone()),
            None => write!(self.bytes, "\"{time}\"").expect(INFALLIBLE),
        }
        self.times = [self.times[1].take(), Some((time, start..self.bytes.len()))];
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_of_any_length_reads_back() {
        let mut random = fastrand::Rng::with_seed(0);
        for length in (0..70).chain(PIECE - 3..PIECE + 3).chain([5 * PIECE]) {
            let text: String =
                (0..length).map(|_| random.choice(['a', 'b', '"', '\\', '\0', '\n', 'é', '🦀']).unwrap()).collect();
            let mut json = Json::with_capacity(0);
            assert_eq!(serde_json::from_slice::<String>(&json.text(&text).bytes).unwrap(), text);
        }
    }
}
