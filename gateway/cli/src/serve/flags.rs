//! Flags beat `SORTYARD_*` variables, which beat the file.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sortyard_model::{Limits, Secret, SecretUrl, Size, parse};
use sortyard_server::TokenSettings;

use crate::config::{Config, LogFormat, LogLevel, TlsFiles};

const LIMIT_PREFIX: &str = "SORTYARD_LIMITS_";
const ADMIN_TOKEN: &str = "SORTYARD_ADMIN_TOKEN";

#[derive(clap::Args, Clone, Debug, Default)]
#[command(after_help = "SORTYARD_ADMIN_TOKEN is the secret of a token named \"admin\" that may do everything.\n\
                        SORTYARD_LIMITS_BODY and the like set the file's [limits].")]
pub struct Flags {
    /// A TOML file of settings, tokens and definitions
    #[arg(short, long, env = "SORTYARD_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The address to listen on [default: 127.0.0.1:7575]
    #[arg(long, env = "SORTYARD_LISTEN", value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// The embedded broker's directory [default: ./sortyard-data]
    #[arg(long, env = "SORTYARD_DATA", value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// The most space that the data directory may take, such as 20GiB
    #[arg(long, env = "SORTYARD_MAX_DISK", value_name = "SIZE")]
    pub max_disk: Option<Size>,
    /// Keep messages in RabbitMQ, not in a data directory; repeat it, or use commas, for each node
    #[arg(long, env = "SORTYARD_RABBITMQ", value_name = "URL", value_delimiter = ',', hide_env_values = true)]
    pub rabbitmq: Vec<String>,
    /// The Redis that gateways on RabbitMQ share; of several, the primary is used
    #[arg(long, env = "SORTYARD_REDIS", value_name = "URL", value_delimiter = ',', hide_env_values = true)]
    pub redis: Vec<String>,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, env = "SORTYARD_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, env = "SORTYARD_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// [default: info]
    #[arg(long, env = "SORTYARD_LOG_LEVEL", value_name = "LEVEL", ignore_case = true)]
    pub log_level: Option<LogLevel>,
    /// [default: text]
    #[arg(long, env = "SORTYARD_LOG_FORMAT", value_name = "FORMAT", ignore_case = true)]
    pub log_format: Option<LogFormat>,
}

impl Flags {
    /// The file, if there is one, with the variables and flags laid over it.
    pub fn config(&self) -> Result<Config> {
        let mut config = self.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
        let flags = self.clone();
        config.listen = flags.listen.or(config.listen);
        config.data = flags.data.or(config.data);
        config.max_disk = flags.max_disk.or(config.max_disk);
        config.rabbitmq = addresses(&flags.rabbitmq).context("--rabbitmq")?.unwrap_or(config.rabbitmq);
        config.redis = addresses(&flags.redis).context("--redis")?.unwrap_or(config.redis);
        config.tls = flags.tls_cert.zip(flags.tls_key).map(|(cert, key)| TlsFiles { cert, key }).or(config.tls);
        config.log.level = flags.log_level.unwrap_or(config.log.level);
        config.log.format = flags.log_format.unwrap_or(config.log.format);
        config.limits = with_variables(config.limits)?;
        if let Some(secret) = std::env::var_os(ADMIN_TOKEN) {
            let secret = Secret::new(secret.to_str().context("SORTYARD_ADMIN_TOKEN is not UTF-8")?);
            config.tokens.insert("admin".parse()?, TokenSettings { secret, allow: vec!["admin".parse()?], rate: None });
        }
        Ok(config)
    }
}

/// Not left to clap, whose errors repeat the value, password and all.
fn addresses(given: &[String]) -> Result<Option<Vec<SecretUrl>>> {
    let urls = given.iter().filter(|url| !url.trim().is_empty()).map(|url| url.parse());
    Ok(Some(urls.collect::<Result<Vec<_>, _>>()?).filter(|urls| !urls.is_empty()))
}

fn with_variables(mut limits: Limits) -> Result<Limits> {
    for (variable, value) in std::env::vars_os() {
        let (variable, value) = (variable.to_string_lossy(), value.to_string_lossy());
        let Some(name) = variable.strip_prefix(LIMIT_PREFIX) else { continue };
        let mut document = json!(limits);
        document[name.to_lowercase()] = value.parse::<u64>().map_or_else(|_| Value::from(&*value), Value::from);
        limits = parse::document(document).with_context(|| variable.to_string())?;
    }
    Ok(limits)
}
