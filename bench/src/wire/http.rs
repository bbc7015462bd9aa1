use anyhow::{Result, ensure};
use async_trait::async_trait;

use super::Wire;
use crate::{load::Publisher, payload::Rotation};

/// `headers` is whole lines.
pub fn request(method: &str, path: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let head =
        format!("{method} {path} HTTP/1.1\r\nhost: localhost\r\n{headers}content-length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

/// The body of what has to be a 200.
pub async fn call<'a>(wire: &'a mut Wire, request: &[u8]) -> Result<&'a [u8]> {
    wire.send(request).await?;
    let (status, body) = answer(wire).await?;
    ensure!(status == 200, "{status}: {}", String::from_utf8_lossy(body));
    Ok(body)
}

/// A body without a length is left unread.
pub async fn answer(wire: &mut Wire) -> Result<(u16, &[u8])> {
    let mut head = None;
    let bytes = wire.answer(|bytes| {
        if head.is_none() && !bytes.is_empty() {
            head = parse_head(bytes)?;
        }
        Ok(head.map(|(_, start, length)| start + length))
    });
    let bytes = bytes.await?;
    let (status, start, _) = head.expect("an answer has a head");
    Ok((status, &bytes[start..]))
}

/// The status, and the body's start and length.
fn parse_head(bytes: &[u8]) -> Result<Option<(u16, usize, usize)>> {
    let mut headers = [httparse::EMPTY_HEADER; 24];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = response.parse(bytes)? else { return Ok(None) };
    let length = response.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
    let length = length.map_or(Ok(0), |header| String::from_utf8_lossy(header.value).parse())?;
    Ok(Some((response.code.unwrap_or_default(), start, length)))
}

/// Each 200 acknowledges a whole batch.
pub struct Poster {
    pub wire: Wire,
    pub requests: Rotation,
    pub batch: usize,
}

#[async_trait(?Send)]
impl Publisher for Poster {
    async fn publish(&mut self, stamp: &mut u64) -> Result<u64> {
        call(&mut self.wire, self.requests.stamped(stamp)).await.map(|_| self.batch as u64)
    }
}
