//! Just enough of each protocol to send prepared bytes and count the answers. General clients spend more CPU
//! than some of the servers do, and here they share the cores.

pub mod amqp;
pub mod http;
pub mod resp;

use anyhow::{Result, ensure};
use bytes::{Buf, BytesMut};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

/// A connection, and what has been read from it.
pub struct Wire {
    stream: Box<dyn Stream>,
    buffer: BytesMut,
    /// The length of the answer that was given out last, which is dropped at the next read.
    taken: usize,
}

pub async fn tcp(port: u16) -> Result<TcpStream> {
    let stream = TcpStream::connect(("127.0.0.1", port)).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

impl Wire {
    pub fn new(stream: impl Stream + 'static) -> Self {
        Self { stream: Box::new(stream), buffer: BytesMut::new(), taken: 0 }
    }

    pub async fn connect(port: u16) -> Result<Self> {
        tcp(port).await.map(Self::new)
    }

    pub async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream.write_all(bytes).await?;
        Ok(self.stream.flush().await?)
    }

    /// Reads until `end` finds where an answer ends, and gives that answer. Dropping the call loses nothing.
    pub async fn answer(&mut self, mut end: impl FnMut(&[u8]) -> Result<Option<usize>>) -> Result<&[u8]> {
        self.buffer.advance(std::mem::take(&mut self.taken));
        loop {
            if let Some(end) = end(&self.buffer)?.filter(|&end| end <= self.buffer.len()) {
                self.taken = end;
                return Ok(&self.buffer[..end]);
            }
            self.buffer.reserve(64 << 10);
            ensure!(self.stream.read_buf(&mut self.buffer).await? > 0, "the server closed the connection");
        }
    }

    /// What [`Self::answer`] gave last.
    pub fn last(&self) -> &[u8] {
        &self.buffer[..self.taken]
    }
}

/// The first line without its end, and where the next starts.
pub fn line(bytes: &[u8]) -> Option<(&[u8], usize)> {
    memchr::memchr(b'\n', bytes).map(|end| (bytes[..end].trim_ascii_end(), end + 1))
}
