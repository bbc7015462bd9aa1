//! Compressed bodies. The limit and the budget hold for what comes out.

use std::io::Read;

use brotli_decompressor::BrotliDecoderParameter;
use bytes::{Buf, Bytes};
use sortyard_model::{Error, Reservation, Result, Size};
use tokio::sync::Semaphore;

use super::Buffer;

/// A decoder's window is outside the budget, so few run at once.
static UNPACKING: Semaphore = Semaphore::const_new(4);

#[derive(Clone, Copy, Debug)]
pub(super) enum Encoding {
    Gzip,
    Deflate,
    Zstd,
    Brotli,
}

impl Encoding {
    pub fn named(name: &[u8]) -> Result<Option<Self>> {
        match &name.to_ascii_lowercase()[..] {
            b"" | b"identity" => Ok(None),
            b"gzip" | b"x-gzip" => Ok(Some(Self::Gzip)),
            b"deflate" => Ok(Some(Self::Deflate)),
            b"zstd" => Ok(Some(Self::Zstd)),
            b"br" => Ok(Some(Self::Brotli)),
            _ => Err(Error::invalid("Content-Encoding must be one of gzip, deflate, zstd and br")),
        }
    }

    pub async fn unpack(self, packed: Bytes, limit: Size, reservation: &mut Reservation) -> Result<Bytes> {
        let turn = UNPACKING.acquire().await;
        let mut lent = reservation.take();
        let unpack = move || {
            let _turn = turn;
            (self.decode(packed, limit, &mut lent), lent)
        };
        let unpacked;
        (unpacked, *reservation) = tokio::task::spawn_blocking(unpack).await.map_err(|_| self.damaged("unreadable"))?;
        unpacked
    }

    fn decode(self, packed: Bytes, limit: Size, reservation: &mut Reservation) -> Result<Bytes> {
        let mut decoder = self.decoder(packed).map_err(|cause| self.damaged(cause))?;
        let (mut buffer, mut chunk) = (Buffer::new(limit), [0; 32 << 10]);
        loop {
            match decoder.read(&mut chunk).map_err(|cause| self.damaged(cause))? {
                0 => return Ok(buffer.finish()),
                length => buffer.push(&chunk[..length], reservation)?,
            }
        }
    }

    fn decoder(self, packed: Bytes) -> std::io::Result<Box<dyn Read>> {
        let packed = packed.reader();
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            Self::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
            Self::Brotli => {
                let mut decoder = brotli_decompressor::Decompressor::new(packed, 32 << 10);
                // RFC 7932 allows a window of 16 MiB. The extension's 1 GiB would be filled before any limit applied.
                decoder.set_parameter(BrotliDecoderParameter::BROTLI_DECODER_PARAM_LARGE_WINDOW, 0);
                Box::new(decoder)
            }
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(packed)?;
                // 8 MiB, the most that RFC 9659 allows in HTTP.
                decoder.window_log_max(23)?;
                Box::new(decoder)
            }
        })
    }

    fn damaged(self, cause: impl std::fmt::Display) -> Error {
        Error::invalid(format!("the body is not valid {self:?}, as Content-Encoding says: {cause}"))
    }
}
