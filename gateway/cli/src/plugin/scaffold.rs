//! `plugin new`. The templates, the SDK and the WIT are in the binary, so a project needs nothing else of ours.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};

use super::project::Language;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to make; its name is the plugin's
    folder: PathBuf,
    #[arg(short, long, visible_alias = "lang", value_enum, ignore_case = true, default_value = "rust")]
    language: Language,
}

/// Each file's path in the project, and its text.
type Files = &'static [(&'static str, &'static str)];

macro_rules! files {
    ($($path:literal from $source:literal),+ $(; sdk: $($module:literal),+)?) => {
        &[
            $(($path, include_str!(concat!("../../../../", $source))),)+
            $($((concat!("sdk/", $module), include_str!(concat!("../../../../plugins/sdk/", $module))),)+)?
        ]
    };
}

const EVERY: Files = files![
    ".gitignore" from "plugins/templates/gitignore",
    "samples.toml" from "plugins/templates/samples.toml"
];
const RUST: Files = files![
    "Cargo.toml" from "plugins/templates/rust/Cargo.toml.in",
    "src/lib.rs" from "plugins/templates/rust/src/lib.rs",
    "sdk/wit/plugin.wit" from "wit/plugin.wit";
    sdk: "Cargo.toml", "src/answers.rs", "src/config.rs", "src/error.rs", "src/export.rs", "src/host.rs", "src/lib.rs",
        "src/message.rs", "src/testing.rs", "src/text.rs", "src/values.rs", "src/wit.rs"
];
const WORLD: Files = files![
    "wit/world.wit" from "plugins/templates/world.wit",
    "wit/deps/sortyard/plugin.wit" from "wit/plugin.wit"
];
const PYTHON: Files = files![
    "app.py" from "plugins/templates/python/app.py",
    "requirements.txt" from "plugins/templates/python/requirements.txt"
];
const JAVASCRIPT: Files = files![
    "app.js" from "plugins/templates/javascript/app.js",
    "package.json" from "plugins/templates/javascript/package.json"
];

pub fn run(Args { folder, language }: &Args) -> Result<()> {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let plain = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_');
    ensure!(
        name.starts_with(|first: char| first.is_ascii_alphabetic()) && name.chars().all(plain),
        "{name:?} cannot name a project: start with a letter, and use only letters, digits, - and _"
    );
    let taken = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
    ensure!(!taken, "{} is not empty; choose another name", folder.display());

    let (parts, source): (&[Files], _) = match language {
        Language::Rust => (&[EVERY, RUST], "src/lib.rs"),
        Language::Python => (&[EVERY, WORLD, PYTHON], "app.py"),
        Language::Javascript => (&[EVERY, WORLD, JAVASCRIPT], "app.js"),
    };
    for (path, text) in parts.iter().copied().flatten() {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&path, text.replace("PLUGIN_NAME", name)))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    terminal::print(format_args!(
        "Made {}. Its hooks are in {source}. In that folder:\n  {}\n  sortyard plugin test\n  sortyard plugin deploy",
        folder.display(),
        language.setup()
    ))
}
