//! Running programs against a gateway.

use std::process::Command;

pub use sortyard_harness::{Ended, Run, fields};
use sortyard_harness::{Gateway, path_with, tool};

pub const JOBS: &str = "[queues.jobs]\n";

/// Any program, in the gateway's folder, with the variables that point at it and with `sortyard` on its path.
pub fn beside(gateway: &Gateway, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let (mut command, cli) = (Command::new(program), gateway.cli(&[]));
    for (name, value) in cli.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.current_dir(gateway.folder()).env("PATH", path_with(&[])).env("TEST_TOOLS", tool(""));
    command
}

/// The words of `line` are the arguments.
pub fn cli(gateway: &Gateway, line: &str) -> Command {
    gateway.cli(&line.split(' ').collect::<Vec<_>>())
}

/// Runs the binary on a terminal of its own. `line` is for a shell.
pub fn on_terminal(gateway: &Gateway, line: &str, typed: &str) -> Ended {
    let script = format!("sortyard {line}");
    beside(gateway, "script").args(["--quiet", "--return", "--command", &script, "/dev/null"]).feed(typed)
}

pub fn numbered_lines(count: usize) -> String {
    (1..=count).map(|number| format!("message {number}\n")).collect()
}
