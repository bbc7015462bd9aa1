use std::io::{self, Write};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use sortyard_model::Result;
use tokio::sync::mpsc;

use crate::{
    answer::{self, Response},
    call::Call,
    listen::STRIDE,
};

pub(crate) const TAR: &str = "application/x-tar";

/// A failure before the first byte is an error answer; a later one aborts the body.
pub(crate) async fn stream(call: Call) -> Result<Response> {
    let (sender, mut chunks) = mpsc::channel::<Result<Bytes>>(4);
    let backend = call.pipeline().backend().clone();
    tokio::spawn(async move {
        let outcome = backend.backup(Box::new(Pipe(sender.clone()))).await;
        // An empty chunk marks the end, so that nothing but success can end the body cleanly.
        let _ = sender.send(outcome.map(|()| Bytes::new())).await;
    });
    let first = chunks.recv().await.transpose()?;
    let rest = stream::poll_fn(move |context| chunks.poll_recv(context));
    Ok(answer::stream(TAR, up_to_the_end(stream::iter(first.map(Ok)).chain(rest))))
}

/// Ends in an error unless it reaches the empty chunk.
fn up_to_the_end(chunks: impl Stream<Item = Result<Bytes>>) -> impl Stream<Item = io::Result<Bytes>> {
    chunks
        .map(|chunk| chunk.inspect_err(|error| tracing::error!(%error, "a backup failed")).map_err(io::Error::other))
        .chain(stream::iter([Err(io::Error::other("the backup stopped"))]))
        .take_while(|chunk| std::future::ready(!chunk.as_ref().is_ok_and(Bytes::is_empty)))
}

struct Pipe(mpsc::Sender<Result<Bytes>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(STRIDE)];
        if !piece.is_empty() {
            self.0.blocking_send(Ok(Bytes::copy_from_slice(piece))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::TryStreamExt;
    use sortyard_model::Error;

    use super::*;

    #[tokio::test]
    async fn only_a_finished_backup_ends_cleanly() {
        let body = |last: Option<Result<Bytes>>| {
            up_to_the_end(stream::iter([Ok(Bytes::from("tar"))].into_iter().chain(last))).try_collect::<Vec<_>>()
        };
        assert_eq!(body(Some(Ok(Bytes::new()))).await.unwrap(), ["tar"]);
        assert!(body(Some(Err(Error::invalid("a segment is unreadable")))).await.is_err());
        assert!(body(None).await.is_err());
    }
}
