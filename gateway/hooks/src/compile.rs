//! From the bytes of a `.wasm` file to code that is ready to be instantiated.

use std::{
    borrow::Cow,
    collections::{HashMap, VecDeque},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use bytes::Bytes;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use sortyard_model::{Code, Error, Hook, Result, clip};
use strum::VariantArray;
use tokio::sync::{Semaphore, oneshot};
use wasmtime::{
    Cache, CacheConfig, Config, Engine, Module,
    component::{Component, InstancePre, Linker},
};
use wit_component::ComponentEncoder;

use crate::{
    guest::{self, State},
    pool, stopping,
};

const PACKAGE: &str = "sortyard:plugin/";
/// Every 0.1.x is compatible.
const SERIES: &str = "0.1.";
const COMPILES_AT_ONCE: usize = 4;
/// Modules that were inspected and not yet loaded.
const KEPT_WAITING: usize = 16;

pub(crate) struct Compiled {
    pub pre: InstancePre<State>,
    pub hooks: Vec<Hook>,
}

pub(crate) struct Compiler {
    linker: Arc<Linker<State>>,
    turns: Arc<Semaphore>,
    by_sha256: Mutex<HashMap<String, Weak<Compiled>>>,
    waiting: Mutex<VecDeque<Arc<Compiled>>>,
}

impl Compiler {
    pub fn new(cache_dir: Option<PathBuf>) -> anyhow::Result<Self> {
        let cache = cache_dir.and_then(|dir| {
            let warn = |error: &_| tracing::warn!(?dir, "plugins will be compiled at each start: {error:#}");
            open_cache(&dir).inspect_err(warn).ok()
        });
        let engine = Engine::new(Config::new().epoch_interruption(true).wasm_backtrace_max_frames(None).cache(cache))?;
        Ok(Self {
            linker: Arc::new(guest::linker(&engine)?),
            turns: Arc::new(Semaphore::new(COMPILES_AT_ONCE)),
            by_sha256: Mutex::default(),
            waiting: Mutex::default(),
        })
    }

    pub fn engine(&self) -> &Engine {
        self.linker.engine()
    }

    /// Also gives the module's SHA-256. The result is kept until it is loaded.
    pub async fn for_inspection(&self, wasm: Bytes) -> Result<(Arc<Compiled>, String)> {
        let hashed = wasm.clone();
        let sha256 = tokio::task::spawn_blocking(|| hex::encode(Sha256::digest(hashed))).await.map_err(stopping)?;
        let compiled = self.for_loading(&sha256, wasm).await?;
        let mut waiting = self.waiting.lock();
        waiting.push_front(compiled.clone());
        waiting.truncate(KEPT_WAITING);
        Ok((compiled, sha256))
    }

    pub async fn for_loading(&self, sha256: &str, wasm: Bytes) -> Result<Arc<Compiled>> {
        let known = self.by_sha256.lock().get(sha256).and_then(Weak::upgrade);
        if let Some(compiled) = known {
            self.waiting.lock().retain(|other| !Arc::ptr_eq(other, &compiled));
            return Ok(compiled);
        }
        let compiled = Arc::new(self.compile_on_own_threads(wasm).await?);
        let mut by_sha256 = self.by_sha256.lock();
        by_sha256.retain(|_, other| other.strong_count() > 0);
        by_sha256.insert(sha256.into(), Arc::downgrade(&compiled));
        Ok(compiled)
    }

    /// Each module has threads of its own, so that a small one does not wait for a large one.
    async fn compile_on_own_threads(&self, wasm: Bytes) -> Result<Compiled> {
        let turn = self.turns.clone().acquire_owned().await.map_err(stopping)?;
        let threads = rayon::ThreadPoolBuilder::new()
            .num_threads(sortyard_model::cpu::count())
            .thread_name(|_| "plugin-compile".into())
            .start_handler(|_| pool::give_way())
            .panic_handler(drop)
            .build()
            .map_err(|error| Code::Overloaded.because(format!("no thread to compile on: {error}")))?;
        let (sender, receiver) = oneshot::channel();
        let linker = self.linker.clone();
        threads.spawn(move || {
            let _ = sender.send(compile(&linker, &wasm));
            drop(turn);
        });
        receiver.await.map_err(|_| bad("the compiler crashed on it"))?
    }
}

fn open_cache(dir: &Path) -> wasmtime::Result<Cache> {
    let mut config = CacheConfig::new();
    config.with_directory(std::path::absolute(dir)?);
    Cache::new(config)
}

fn compile(linker: &Linker<State>, wasm: &[u8]) -> Result<Compiled> {
    let engine = linker.engine();
    let component = Component::from_binary(engine, &as_component(engine, wasm)?).map_err(invalid)?;
    let kind = component.component_type();
    kind.imports(engine).chain(kind.exports(engine)).try_for_each(|(name, _)| check_version(name))?;
    let exported = |hook: &Hook| {
        let interface = format!("{PACKAGE}{}@{SERIES}0", <&str>::from(hook));
        component.get_export_index(None, &interface).is_some()
    };
    let hooks: Vec<_> = Hook::VARIANTS.iter().copied().filter(exported).collect();
    if hooks.is_empty() {
        return Err(bad("it has no hooks: export publish, dedup, route, exhausted or dead-letter of sortyard:plugin"));
    }
    let pre = linker.instantiate_pre(&component).map_err(not_offered)?;
    Ok(Compiled { pre, hooks })
}

/// Wraps a core module, by the WIT that is embedded in it.
fn as_component<'a>(engine: &Engine, wasm: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    match wasm {
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
            // The encoder panics on a file that is cut short.
            Module::validate(engine, wasm).map_err(invalid)?;
            let encoded = ComponentEncoder::default().module(wasm).and_then(|encoder| encoder.validate(false).encode());
            encoded.map(Cow::Owned).map_err(|error| match format!("{error:#}") {
                cause if cause.contains("failed to resolve import") => not_offered(error),
                cause => bad(format!("the module does not fit the WIT that is embedded in it: {cause}")),
            })
        }
        [0, b'a', b's', b'm', ..] => Ok(wasm.into()),
        _ => Err(bad("this is not WebAssembly: send the bytes of a .wasm file (with curl, --data-binary @FILE)")),
    }
}

fn check_version(interface: &str) -> Result<()> {
    let Some(rest) = interface.strip_prefix(PACKAGE) else { return Ok(()) };
    match rest.split_once('@').map_or("none", |(_, version)| version) {
        version if version.starts_with(SERIES) => Ok(()),
        version => Err(bad(format!(
            "it was built for version {version} of the sortyard:plugin WIT, and this gateway has {SERIES}x; rebuild it"
        ))),
    }
}

fn invalid(cause: wasmtime::Error) -> Error {
    bad(format!("this is not valid WebAssembly: {cause:#}"))
}

fn not_offered(cause: impl std::fmt::Display) -> Error {
    bad(format!("it has an import that is not offered (only sortyard:plugin and WASI 0.2 without HTTP are): {cause:#}"))
}

fn bad(detail: impl AsRef<str>) -> Error {
    Code::BadPlugin.because(clip(detail.as_ref()).split_whitespace().collect::<Vec<_>>().join(" "))
}
