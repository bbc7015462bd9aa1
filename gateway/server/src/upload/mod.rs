//! Reads a request's body within its limit, the memory budget and the client's time.

mod buffer;
mod encoding;

use std::time::Duration;

use buffer::{Buffer, too_large};
use bytes::Bytes;
use encoding::Encoding;
use futures_util::FutureExt;
use http::{HeaderMap, header::CONTENT_ENCODING};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use sortyard_model::{Code, Error, Reservation, Result, Size, Span};
use tokio::time::Instant;

use crate::listen::{STRIDE, wakes};

pub(crate) struct Upload {
    /// `None` once there is nothing more to wait for.
    body: Option<Incoming>,
    timeout: Duration,
}

impl Upload {
    pub fn new(body: Incoming, timeout: Duration) -> Self {
        Self { body: Some(body), timeout }
    }

    pub async fn read(&mut self, headers: &HeaderMap, limit: Size, reservation: &mut Reservation) -> Result<Bytes> {
        let encoding = headers.get(CONTENT_ENCODING).map(|name| Encoding::named(name.as_bytes())).transpose()?;
        let body = self.read_raw(limit, reservation).await?;
        match encoding.flatten() {
            Some(encoding) => Box::pin(encoding.unpack(body, limit, reservation)).await,
            None => Ok(body),
        }
    }

    async fn read_raw(&mut self, limit: Size, reservation: &mut Reservation) -> Result<Bytes> {
        let announced = self.body.as_ref().and_then(|body| body.size_hint().exact());
        if announced.is_some_and(|length| length > limit.0) {
            return Err(too_large(limit));
        }
        let mut buffer = Buffer::new(announced.map_or(limit, Size));
        let mut deadline = None;
        while let Some(chunk) = self.next_chunk(&mut deadline).await? {
            if announced == Some(chunk.len() as u64) {
                self.body = None;
                return reservation.grow(chunk.len()).map(|()| chunk);
            }
            let strides = buffer.length / STRIDE;
            buffer.push(&chunk, reservation)?;
            deadline = deadline.filter(|_| buffer.length / STRIDE == strides);
        }
        Ok(buffer.finish())
    }

    /// Sets a deadline only if it has to wait, since most bodies arrive with their headers.
    async fn next_chunk(&mut self, deadline: &mut Option<Instant>) -> Result<Option<Bytes>> {
        let Some(mut body) = self.body.take().filter(|body| !body.is_end_stream()) else { return Ok(None) };
        let mut frame = wakes::only_if_needed(|| (body.frame().now_or_never(), !body.is_end_stream()));
        if frame.is_none() {
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + self.timeout);
            frame = tokio::time::timeout_at(deadline, body.frame()).await.ok();
        }
        let Some(frame) = frame.ok_or_else(|| too_slow(self.timeout))? else { return Ok(None) };
        let frame = frame.map_err(|cause| Error::invalid(format!("the body was cut short: {cause}")))?;
        self.body = Some(body);
        Ok(Some(frame.into_data().unwrap_or_default()))
    }
}

impl Drop for Upload {
    /// Closing on a client that is still sending would reset the connection before it reads the refusal.
    fn drop(&mut self) {
        if let Some(mut body) = self.body.take().filter(|body| !body.is_end_stream()) {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            tokio::spawn(tokio::time::timeout(self.timeout, discard));
        }
    }
}

fn too_slow(timeout: Duration) -> Error {
    let (stride, timeout) = (Size(STRIDE as u64), Span(timeout));
    Code::Overloaded.because(format!("the body came too slowly: each {stride} must arrive within {timeout}"))
}
