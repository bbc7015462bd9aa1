//! Finds connections that have gone idle or stopped reading, with counters in place of a timer for each request.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use hyper::body::{Frame, SizeHint};

use crate::answer::{self, Body};

/// A client must send or take this much within each timeout.
pub(crate) const STRIDE: usize = 256 << 10;

/// An answer up to this size holds too little to be worth watching.
const SMALL: usize = 256;

#[derive(Default)]
pub(super) struct Progress {
    begun: AtomicUsize,
    ended: AtomicUsize,
    /// Counts the checks.
    round: AtomicUsize,
    /// Pieces of answers that are not written yet, by whether they were handed over in an even or an odd round.
    unsent: [AtomicUsize; 2],
}

impl Progress {
    pub fn begin(self: &Arc<Self>) -> Busy {
        self.begun.fetch_add(1, Relaxed);
        Busy(self.clone())
    }

    /// Returns when a piece has waited for a whole round, or no request has been seen for two.
    pub async fn given_up(&self, round: Duration, admitted: bool) -> &'static str {
        let (mut ended, mut idle_rounds) = (0, 0);
        loop {
            tokio::time::sleep(round).await;
            if !admitted {
                return "there are too many connections";
            }
            if self.unsent[(self.round.load(Relaxed) + 1) % 2].load(Relaxed) > 0 {
                return "the client stopped reading";
            }
            self.round.fetch_add(1, Relaxed);
            idle_rounds = if self.begun.load(Relaxed) == ended { idle_rounds + 1 } else { 0 };
            if idle_rounds == 2 {
                return "the client was idle";
            }
            ended = self.ended.load(Relaxed);
        }
    }
}

/// A request, from its headers to the last piece of its answer.
pub(super) struct Busy(Arc<Progress>);

impl Busy {
    /// Over HTTP/2 a client can hold up even the smallest answer, before or after it is handed over.
    pub fn sending(self, body: Body, is_http2: bool) -> Outgoing {
        let (rest, more) = match body {
            Body::Whole(rest) => (rest, None),
            Body::Stream(chunks) => (Bytes::new(), Some(chunks)),
        };
        let is_watched = is_http2 || rest.len() > SMALL || more.is_some();
        Outgoing { rest, more, is_watched, unasked: is_http2.then(|| self.unsent()), busy: self }
    }

    fn unsent(&self) -> Unsent {
        let parity = self.0.round.load(Relaxed) % 2;
        self.0.unsent[parity].fetch_add(1, Relaxed);
        Unsent(self.0.clone(), parity)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
    }
}

struct Unsent(Arc<Progress>, usize);

impl Drop for Unsent {
    fn drop(&mut self) {
        self.0.unsent[self.1].fetch_sub(1, Relaxed);
    }
}

/// An answer's body, handed over one stride at a time.
pub(super) struct Outgoing {
    rest: Bytes,
    more: Option<BoxStream<'static, io::Result<Bytes>>>,
    is_watched: bool,
    /// Until the first piece is asked for.
    unasked: Option<Unsent>,
    busy: Busy,
}

impl hyper::body::Body for Outgoing {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { rest, more, is_watched, unasked, busy } = self.get_mut();
        *unasked = None;
        while rest.is_empty() {
            let Some(chunks) = more else { return Poll::Ready(None) };
            match ready!(chunks.poll_next_unpin(context)).transpose()? {
                Some(chunk) => *rest = chunk,
                None => *more = None,
            }
        }
        // Taking all of it leaves no empty handle behind, which would keep its reservation.
        let piece = if rest.len() <= STRIDE { std::mem::take(rest) } else { rest.split_to(STRIDE) };
        Poll::Ready(Some(Ok(Frame::data(if *is_watched { answer::keeping(piece, busy.unsent()) } else { piece }))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.more.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if self.more.is_some() { SizeHint::default() } else { SizeHint::with_exact(self.rest.len() as u64) }
    }
}
