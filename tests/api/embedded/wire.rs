//! HTTP/1.1 by hand, for what a client library will not do: stall, and choose every header.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
};

use sortyard_harness::{Answer, Client, PATIENCE};

pub struct Wire(BufReader<TcpStream>);

impl Wire {
    pub fn to(client: &Client) -> Self {
        let stream = TcpStream::connect(client.address()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    /// Sends the head of a POST that announces `length` bytes.
    pub fn post(client: &Client, path: &str, length: usize) -> Self {
        let mut wire = Self::to(client);
        wire.send(format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"));
        wire
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    pub fn answer(&mut self) -> Answer {
        let mut lines = self.0.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let status = lines.next().expect("an answer").split(' ').nth(1).unwrap().parse().unwrap();
        let header =
            |line: String| line.split_once(": ").map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let mut answer = Answer { status, headers: lines.filter_map(header).collect(), body: Vec::new() };
        answer.body.resize(answer.header("content-length").map_or(0, |length| length.parse().unwrap()), 0);
        self.0.read_exact(&mut answer.body).unwrap();
        answer
    }

    /// Reads until the gateway closes the connection.
    pub fn rest(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        let ended = self.0.read_to_end(&mut rest).map_err(|error| error.kind());
        assert!(matches!(ended, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{ended:?}");
        rest
    }
}
