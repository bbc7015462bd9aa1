//! A plugin's source folder, and the tools that build it.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use serde::Deserialize;
use sortyard_model::Name;

const RUST_TARGET: &str = "wasm32-unknown-unknown";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "js")]
    Javascript,
}

impl Language {
    /// The line that installs its tools, in a project's folder.
    pub fn setup(self) -> &'static str {
        match self {
            Self::Rust => "rustup target add wasm32-unknown-unknown",
            Self::Python => "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
            Self::Javascript => "npm install",
        }
    }
}

/// A plugin's module, and the name that its path suggests.
pub struct Built {
    pub name: Name,
    pub wasm: Bytes,
}

/// Reads a `.wasm` file, or builds a project first, so that a stale build is never tested or deployed.
pub fn module_at(path: &Path) -> Result<Built> {
    let file = if path.is_dir() { Project::open(path)?.build()? } else { path.into() };
    let wasm = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?.into();
    Ok(Built { name: file.file_stem().unwrap_or_default().to_string_lossy().parse()?, wasm })
}

pub struct Project {
    folder: PathBuf,
    language: Language,
}

/// A line of cargo's JSON output.
#[derive(Deserialize)]
struct Artifact {
    filenames: Vec<PathBuf>,
}

impl Project {
    pub fn open(folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()))?;
        let marks = [("Cargo.toml", Language::Rust), ("app.py", Language::Python), ("app.js", Language::Javascript)];
        let (_, language) = marks.into_iter().find(|(file, _)| folder.join(file).is_file()).with_context(|| {
            format!("{} has no Cargo.toml, app.py or app.js; `sortyard plugin new` makes a project", folder.display())
        })?;
        Ok(Self { folder, language })
    }

    /// Gives the path of the `.wasm` file, which is named after the folder.
    pub fn build(&self) -> Result<PathBuf> {
        let output =
            self.folder.join(self.folder.file_name().unwrap_or("plugin".as_ref())).with_added_extension("wasm");
        match self.language {
            Language::Rust => self.build_rust(&output)?,
            Language::Python => {
                let mut tool = self.tool(".venv/bin", "componentize-py");
                tool.args(["--quiet", "-d", "wit", "-w", "hooks", "componentize", "app", "-o"]);
                self.run(tool.arg(&output))?;
            }
            Language::Javascript => {
                let mut tool = self.tool("node_modules/.bin", "jco");
                tool.args(["componentize", "app.js", "--wit", "wit", "-n", "hooks"]);
                self.run(tool.args(["--disable", "http", "--disable", "fetch-event", "-o"]).arg(&output))?;
            }
        }
        Ok(output)
    }

    fn build_rust(&self, output: &Path) -> Result<()> {
        let library = self.run(Command::new("rustc").args(["--print", "target-libdir", "--target", RUST_TARGET]))?;
        ensure!(Path::new(library.trim()).is_dir(), "Rust's WASM target is missing; run: {}", self.language.setup());
        let build = ["build", "--release", "--target", RUST_TARGET, "--message-format", "json-render-diagnostics"];
        let messages = self.run(Command::new("cargo").args(build))?;
        let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
        let mut files = artifacts.flat_map(|artifact| artifact.filenames);
        let wasm = files
            .rfind(|file| file.extension().is_some_and(|extension| extension == "wasm"))
            .context("cargo made no .wasm file; Cargo.toml needs crate-type = [\"cdylib\"] under [lib]")?;
        fs::copy(wasm, output).map(drop).with_context(|| format!("cannot write {}", output.display()))
    }

    /// The project's own copy, or else the one on PATH.
    fn tool(&self, own_folder: &str, name: &str) -> Command {
        let own = self.folder.join(own_folder).join(name);
        if own.exists() { Command::new(own) } else { Command::new(name) }
    }

    /// Gives its standard output; its errors are shown as they come.
    fn run(&self, command: &mut Command) -> Result<String> {
        let tool = command.get_program().display().to_string();
        let output = command.current_dir(&self.folder).stderr(Stdio::inherit()).output().map_err(|cause| {
            match (cause.kind(), self.language) {
                (io::ErrorKind::NotFound, Language::Rust) => {
                    anyhow!(
                        "{tool} is missing; install Rust from https://rustup.rs, then run: {}",
                        self.language.setup()
                    )
                }
                (io::ErrorKind::NotFound, language) => {
                    anyhow!("{tool} is missing; in {}, run: {}", self.folder.display(), language.setup())
                }
                _ => anyhow!("cannot run {tool}: {cause}"),
            }
        })?;
        ensure!(output.status.success(), "the build failed: {tool} ended with {}", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }
}
