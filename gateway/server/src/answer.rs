//! What a handler gives back.

use std::io;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream::BoxStream};
use http::{HeaderValue, header::CONTENT_TYPE};
use serde::Serialize;
use sortyard_model::{Reservation, Result};

pub(crate) const JSON: &str = "application/json";

pub(crate) type Response = http::Response<Body>;

pub(crate) enum Body {
    Whole(Bytes),
    /// An error aborts the response, so that the client cannot take it for complete.
    Stream(BoxStream<'static, io::Result<Bytes>>),
}

pub(crate) fn json(document: &impl Serialize) -> Result<Response> {
    Ok(bytes(JSON, serde_json::to_vec(document).expect("a document's keys are text")))
}

pub(crate) fn bytes(content_type: &'static str, bytes: impl Into<Bytes>) -> Response {
    typed(content_type, Body::Whole(bytes.into()))
}

pub(crate) fn stream(
    content_type: &'static str,
    chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
) -> Response {
    typed(content_type, Body::Stream(chunks.boxed()))
}

fn typed(content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Bytes that stay charged to the budget until the last of them has been written.
pub(crate) fn charged(bytes: Vec<u8>, mut reservation: Reservation) -> Bytes {
    reservation.cover(bytes.len());
    keeping(bytes, reservation)
}

/// Bytes that keep `guard` alive for as long as they are.
pub(crate) fn keeping(bytes: impl AsRef<[u8]> + Send + 'static, guard: impl Send + 'static) -> Bytes {
    struct Keeping<B, G>(B, G);

    impl<B: AsRef<[u8]>, G> AsRef<[u8]> for Keeping<B, G> {
        fn as_ref(&self) -> &[u8] {
            self.0.as_ref()
        }
    }

    Bytes::from_owner(Keeping(bytes, guard))
}
