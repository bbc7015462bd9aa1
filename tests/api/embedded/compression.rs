use std::io::Write;

use flate2::{
    Compression,
    write::{GzEncoder, ZlibEncoder},
};
use sortyard_harness::{Answer, Ask, Gateway};

use crate::any_backend::bodies;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

fn send(gateway: &Gateway, encoding: &str, body: Vec<u8>) -> Answer {
    gateway.request("POST", "/v1/queues/q/messages").header("Content-Encoding", encoding).body(body).ask()
}

#[test]
fn a_compressed_body_is_stored_unpacked() {
    let gateway = Gateway::start("[queues.q]\nkeep_headers = ['content-*']");
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    for (encoding, packed) in [
        ("GZIP", [gzip(b"hel"), gzip(b"lo")].concat()),
        ("deflate", zlib.write_all(b"hello").and_then(|()| zlib.finish()).unwrap()),
        ("zstd", zstd::encode_all(&b"hello"[..], 1).unwrap()),
        ("br", b"\x0b\x02\x80hello\x03".to_vec()),
        ("identity", b"hello".to_vec()),
    ] {
        if encoding != "identity" {
            send(&gateway, encoding, packed[..packed.len() - 2].to_vec()).fails(400, "invalid");
        }
        send(&gateway, encoding, packed).ok();
        let messages = gateway.receive("q", "max=10");
        assert_eq!(bodies(&messages), ["hello"], "{encoding}");
        assert_eq!(messages[0]["headers"], serde_json::json!({}));
    }
    assert!(send(&gateway, "compress", b"hello".to_vec()).fails(400, "invalid").contains("gzip"));
}

#[test]
fn the_limit_is_on_the_unpacked_size() {
    let gateway = Gateway::start("limits.body = '1MiB'\n[queues.q]");
    let mebibyte = gzip(&vec![0; 1 << 20]);
    send(&gateway, "gzip", mebibyte.clone()).ok();
    send(&gateway, "gzip", [mebibyte.clone(), gzip(b"1")].concat()).fails(413, "too_large");
    send(&gateway, "gzip", mebibyte.repeat(100)).fails(413, "too_large");
    assert_eq!(gateway.metric("sortyard_buffered_bytes", &[]), 0.0);
}

#[test]
fn brotli_with_a_large_window_is_refused() {
    let gateway = Gateway::start("[queues.q]");
    // The mark of a large window, 30 bits for its size, then "hello" as it is.
    let packed = b"\x11\x1e\x08\x00\x02hello\x03".to_vec();
    let mut unpacked = Vec::new();
    brotli_decompressor::BrotliDecompress(&mut &packed[..], &mut unpacked).unwrap();
    assert_eq!(unpacked, b"hello");
    send(&gateway, "br", packed).fails(400, "invalid");
}
