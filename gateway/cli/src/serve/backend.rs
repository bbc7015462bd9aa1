//! The one place that chooses a back end.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use prometheus::Registry;
use sortyard_broker::{Broker, Options};
use sortyard_model::Backend;
use sortyard_rabbitmq::RabbitMq;

use crate::config::Config;

/// Also gives the folder for compiled plugins, if there is one.
pub async fn open(config: &Config, registry: &Registry) -> Result<(Arc<dyn Backend>, Option<PathBuf>)> {
    if config.on_rabbitmq()? {
        let options = sortyard_rabbitmq::Options { rabbitmq: config.rabbitmq.clone(), redis: config.redis.clone() };
        return Ok((Arc::new(RabbitMq::open(&options).await?), sortyard_hooks::user_cache()));
    }
    // wasmtime's cache makes files of its own in the data directory.
    rustix::process::umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
    let dir = config.data_dir();
    let options = Options { dir: dir.clone(), max_disk: config.max_disk, dedup_keys: config.limits.dedup_keys };
    let broker = tokio::task::block_in_place(|| Broker::open(options, registry))?;
    Ok((Arc::new(broker), Some(dir.join("cache"))))
}
