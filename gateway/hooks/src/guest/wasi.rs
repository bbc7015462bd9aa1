//! WASI 0.2 with clocks and random numbers, and no files, sockets or environment.
//!
//! The stock `wasi:io` blocks on the async runtime, which a request's thread cannot do and no deadline could
//! interrupt. In this one output goes to the log, input is at its end, and waiting traps.

use wasmtime::component::{HasSelf, Linker, Resource, ResourceTable};
use wasmtime_wasi::{
    WasiCtx, WasiCtxView, WasiView,
    p2::{
        DynInputStream, DynOutputStream, DynPollable, StreamError, StreamResult,
        bindings::sync::io::{poll, streams},
    },
};

use super::{State, limits::HANDLES, wit::sortyard::plugin::host::Level};
use crate::failure::FailureKind;

type Input = Resource<DynInputStream>;
type Output = Resource<DynOutputStream>;
type Pollable = Resource<DynPollable>;

/// How much of one call's output is kept. It is the end, where an uncaught exception is.
const OUTPUT_BYTES: usize = 16 << 10;
const LAST_WORDS_BYTES: usize = 900;
const RANDOM_BYTES: u64 = 1 << 20;

pub(super) struct Sandbox {
    context: WasiCtx,
    table: ResourceTable,
    output: Vec<u8>,
}

impl Sandbox {
    pub fn new() -> Self {
        let mut builder = WasiCtx::builder();
        builder.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).max_random_size(RANDOM_BYTES);
        let mut table = ResourceTable::new();
        table.set_max_capacity(HANDLES);
        Self { context: builder.build(), table, output: Vec::new() }
    }
}

pub(super) fn add_to_linker(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_sync(linker)?;
    linker.allow_shadowing(true);
    poll::add_to_linker::<_, HasSelf<_>>(linker, |state| state)?;
    streams::add_to_linker::<_, HasSelf<_>>(linker, |state| state)
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.sandbox.context, table: &mut self.sandbox.table }
    }
}

impl State {
    pub(super) fn flush_output(&mut self) {
        if self.sandbox.output.is_empty() {
            return;
        }
        let output = std::mem::take(&mut self.sandbox.output);
        let text = String::from_utf8_lossy(&output);
        text.lines().filter(|line| !line.trim().is_empty()).for_each(|line| self.write_log(Level::Info, line));
        if self.last_words.is_empty() {
            let end = &text[text.ceil_char_boundary(text.len().saturating_sub(LAST_WORDS_BYTES))..];
            self.last_words = end.split_whitespace().collect::<Vec<_>>().join(" ");
        }
    }

    fn close<T: 'static>(&mut self, resource: Resource<T>) -> wasmtime::Result<()> {
        Ok(self.sandbox.table.delete(resource).map(drop)?)
    }
}

fn no_waiting<T>() -> wasmtime::Result<T> {
    Err(FailureKind::Wait.because("it tried to sleep or wait, which a hook cannot do").into())
}

impl poll::Host for State {
    fn poll(&mut self, _: Vec<Pollable>) -> wasmtime::Result<Vec<u32>> {
        no_waiting()
    }
}

impl poll::HostPollable for State {
    fn ready(&mut self, _: Pollable) -> wasmtime::Result<bool> {
        no_waiting()
    }

    fn block(&mut self, _: Pollable) -> wasmtime::Result<()> {
        no_waiting()
    }

    fn drop(&mut self, pollable: Pollable) -> wasmtime::Result<()> {
        poll::HostPollable::drop(&mut self.sandbox.table, pollable)
    }
}

impl streams::Host for State {
    fn convert_stream_error(&mut self, error: StreamError) -> wasmtime::Result<streams::StreamError> {
        streams::Host::convert_stream_error(&mut self.sandbox.table, error)
    }
}

impl streams::HostOutputStream for State {
    fn check_write(&mut self, _: Output) -> StreamResult<u64> {
        Ok(u32::MAX.into())
    }

    fn write(&mut self, _: Output, bytes: Vec<u8>) -> StreamResult<()> {
        let output = &mut self.sandbox.output;
        output.extend(&bytes[bytes.len().saturating_sub(OUTPUT_BYTES)..]);
        output.drain(..output.len().saturating_sub(OUTPUT_BYTES));
        Ok(())
    }

    fn blocking_write_and_flush(&mut self, stream: Output, bytes: Vec<u8>) -> StreamResult<()> {
        self.write(stream, bytes)
    }

    fn flush(&mut self, _: Output) -> StreamResult<()> {
        Ok(())
    }

    fn blocking_flush(&mut self, _: Output) -> StreamResult<()> {
        Ok(())
    }

    fn write_zeroes(&mut self, _: Output, _: u64) -> StreamResult<()> {
        Ok(())
    }

    fn blocking_write_zeroes_and_flush(&mut self, _: Output, _: u64) -> StreamResult<()> {
        Ok(())
    }

    fn splice(&mut self, _: Output, _: Input, _: u64) -> StreamResult<u64> {
        Err(StreamError::Closed)
    }

    fn blocking_splice(&mut self, _: Output, _: Input, _: u64) -> StreamResult<u64> {
        Err(StreamError::Closed)
    }

    fn subscribe(&mut self, stream: Output) -> wasmtime::Result<Pollable> {
        streams::HostOutputStream::subscribe(&mut self.sandbox.table, stream)
    }

    fn drop(&mut self, stream: Output) -> wasmtime::Result<()> {
        self.close(stream)
    }
}

impl streams::HostInputStream for State {
    fn read(&mut self, _: Input, _: u64) -> StreamResult<Vec<u8>> {
        Err(StreamError::Closed)
    }

    fn blocking_read(&mut self, _: Input, _: u64) -> StreamResult<Vec<u8>> {
        Err(StreamError::Closed)
    }

    fn skip(&mut self, _: Input, _: u64) -> StreamResult<u64> {
        Err(StreamError::Closed)
    }

    fn blocking_skip(&mut self, _: Input, _: u64) -> StreamResult<u64> {
        Err(StreamError::Closed)
    }

    fn subscribe(&mut self, stream: Input) -> wasmtime::Result<Pollable> {
        streams::HostInputStream::subscribe(&mut self.sandbox.table, stream)
    }

    fn drop(&mut self, stream: Input) -> wasmtime::Result<()> {
        self.close(stream)
    }
}
