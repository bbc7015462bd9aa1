//! A client of the public API, for the commands that talk to a running gateway.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use reqwest::{Certificate, Client, Method, RequestBuilder, Response, StatusCode, Url};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const FOREIGN_ANSWER: &str = "the answer is not a sortyard gateway's";

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The gateway's address
    #[arg(long, env = "SORTYARD_URL", hide_env_values = true, default_value = "http://127.0.0.1:7575", global = true)]
    pub url: Url,
    /// A token's secret
    #[arg(long, env = "SORTYARD_TOKEN", hide_env_values = true, global = true)]
    pub token: Option<String>,
    /// Also trust the certificates in this PEM file
    #[arg(long, env = "SORTYARD_CA_CERT", value_name = "FILE", global = true)]
    pub ca_cert: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Api {
    client: Client,
    connection: Connection,
}

/// An error answer of the gateway.
#[derive(Debug, Deserialize)]
pub struct Problem {
    pub code: String,
    pub detail: String,
    pub index: Option<usize>,
    #[serde(default)]
    pub stale: Vec<String>,
    /// In seconds. Only a refusal that will pass has it.
    pub retry_after: Option<u64>,
}

impl Problem {
    pub fn is(error: &anyhow::Error, code: &str) -> bool {
        error.downcast_ref::<Self>().is_some_and(|problem| problem.code == code)
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.detail, self.code)
    }
}

impl std::error::Error for Problem {}

/// No answer, or half of one: the request may or may not have taken effect.
#[derive(Debug)]
pub struct Unreachable(String);

impl std::fmt::Display for Unreachable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unreachable {}

/// The answer to a peek, an export or a receive.
#[derive(Deserialize)]
pub struct Page {
    /// Each as its JSON.
    #[serde(deserialize_with = "as_written")]
    pub messages: Vec<String>,
    pub cursor: Option<String>,
    #[serde(default)]
    pub stale: Vec<String>,
}

impl Page {
    pub fn read(answer: &[u8]) -> Result<Self> {
        sonic_rs::from_slice(answer).context(FOREIGN_ANSWER)
    }
}

fn as_written<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    Ok(Vec::<sonic_rs::LazyValue<'_>>::deserialize(input)?.iter().map(|json| json.as_raw_str().into()).collect())
}

impl Api {
    pub fn new(connection: &Connection) -> Result<Self> {
        anyhow::ensure!(
            matches!(connection.url.scheme(), "http" | "https"),
            "--url must start with http:// or https://"
        );
        let mut client = Client::builder().connect_timeout(CONNECT_TIMEOUT);
        if let Some(path) = &connection.ca_cert {
            let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            client = client.tls_certs_merge(Certificate::from_pem_bundle(&pem)?);
        }
        Ok(Self { client: client.build()?, connection: connection.clone() })
    }

    /// `path` is the segments after the gateway's address; each is percent-encoded.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.connection.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        let request = self.client.request(method, url);
        match &self.connection.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    /// An answer that is not a 2xx becomes a [`Problem`], and no answer [`Unreachable`].
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|cause| self.failure(cause))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(match response.json::<Problem>().await {
            Ok(problem) if status == StatusCode::UNAUTHORIZED && self.connection.token.is_none() => {
                anyhow::Error::new(problem).context("give a token with --token or SORTYARD_TOKEN")
            }
            Ok(problem) => problem.into(),
            // A proxy in front of a gateway that is away.
            Err(_) if status.is_server_error() => Unreachable(format!("{} answered {status}", self.origin())).into(),
            Err(_) => anyhow!("{} answered {status}", self.origin()),
        })
    }

    pub async fn bytes(&self, request: RequestBuilder) -> Result<Bytes> {
        self.send(request).await?.bytes().await.map_err(|cause| self.failure(cause))
    }

    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        serde_json::from_slice(&self.bytes(request).await?).context(FOREIGN_ANSWER)
    }

    fn origin(&self) -> String {
        self.connection.url.origin().ascii_serialization()
    }

    fn failure(&self, cause: reqwest::Error) -> anyhow::Error {
        let (unsendable, cause) = (cause.is_builder(), anyhow::Error::new(cause));
        if unsendable {
            return anyhow!("cannot make the request: {}; check the token for stray characters", cause.root_cause());
        }
        Unreachable(format!("no answer from {}: {}; is the gateway running?", self.origin(), cause.root_cause())).into()
    }
}
