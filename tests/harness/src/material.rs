//! What tests give a gateway: plugins, payloads, certificates and the manual's examples.

use std::{
    fs,
    hash::{BuildHasher, RandomState},
    path::PathBuf,
};

use serde_json::Value;

use crate::{repository, tool};

/// One of the examples, as it is shipped.
pub fn built_plugin_path(name: &str) -> PathBuf {
    repository(&format!("plugins/built/{name}.wasm"))
}

pub fn built_plugin(name: &str) -> Vec<u8> {
    fs::read(built_plugin_path(name)).unwrap()
}

/// Real payloads, from the npm package `@octokit/webhooks-examples`, with their events' names.
pub fn github_payloads() -> Vec<(String, Value)> {
    let index = fs::read(tool("node_modules/@octokit/webhooks-examples/api.github.com/index.json")).unwrap();
    let mut payloads = Vec::new();
    for event in serde_json::from_slice::<Vec<Value>>(&index).unwrap() {
        let (name, examples) = (event["name"].as_str().unwrap(), event["examples"].as_array().unwrap());
        payloads.extend(examples.iter().map(|example| (name.to_owned(), example.clone())));
    }
    payloads
}

/// The fenced blocks of a Markdown page that are in this language.
pub fn code_blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// A certificate for loopback that is its own authority, and its key, as PEM.
pub struct Identity {
    pub cert: String,
    pub key: String,
    pub cert_der: Vec<u8>,
}

impl Identity {
    pub fn generate() -> Self {
        let key = rcgen::KeyPair::generate().unwrap();
        let mut params = rcgen::CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
        // Authorities that are trusted together need different names.
        params.distinguished_name.push(rcgen::DnType::CommonName, format!("test {:x}", random()));
        let cert = params.self_signed(&key).unwrap();
        Self { cert: cert.pem(), key: key.serialize_pem(), cert_der: cert.der().to_vec() }
    }
}

pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(())
}
