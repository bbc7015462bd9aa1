//! A hyper server that reads each request and answers 200: the most that HTTP allows on this machine.

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use sortyard_harness::services::{Leash, Scratch, free_port};

use super::System;
use crate::{
    load::{Publishers, Work},
    usage::Usage,
    wire::http,
};

/// It is sent the same requests as sortyard.
const PATH: &str = "/v1/exchanges/in/messages?key=order.created";

#[tokio::main]
pub async fn serve(port: u16) -> Result<()> {
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let answer = async |request: Request<Incoming>| {
            request.collect().await.map(|_| Response::new(Full::new(Bytes::from("{}"))))
        };
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)));
    }
}

pub struct Idle {
    pub port: u16,
    process: Leash,
    _folder: Scratch,
}

impl Idle {
    pub fn start() -> Result<Self> {
        let (port, folder) = (free_port(), Scratch::new());
        let process = super::launch(&std::env::current_exe()?, &["--idle-server", &port.to_string()], &folder, port);
        Ok(Self { port, process, _folder: folder })
    }
}

impl System for Idle {
    fn publishers(&self, work: &Work) -> Result<Publishers> {
        super::posters(self.port, work, |bodies| {
            http::request("POST", PATH, "content-type: application/json\r\n", bodies.join("\n").as_bytes())
        })
    }

    fn stored(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    fn usage(&self) -> Usage {
        Usage::of(self.process.process_group())
    }
}
