//! Processes and folders that cannot outlive the tests.
//!
//! A shell waits for the end of a pipe that only this process writes to. The kernel closes that pipe
//! however the process ends, so this also covers `kill -9` and values in statics, which are never dropped.

use std::{
    ffi::OsStr,
    fs::File,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

const START_LIMIT: Duration = Duration::from_secs(240);

pub struct Leash(Child);

impl Leash {
    /// Runs a program in a process group of its own, all of which is killed at the end.
    pub fn run(program: &Path, log: &Path, configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let script = r#"("$@" </dev/null; kill -s KILL 0) & read -r _; kill -s KILL 0"#;
        let log = File::options().create(true).append(true).open(log).unwrap();
        let mut command = shell(script, program.as_os_str());
        command.stdout(log.try_clone().unwrap()).stderr(log);
        Self(configure(&mut command).spawn().expect("sh starts"))
    }

    /// Of the program and all that it starts.
    pub fn process_group(&self) -> u32 {
        self.0.id()
    }

    /// Panics with the log if the program ends or takes too long.
    pub fn wait_until(&mut self, log: &Path, mut ready: impl FnMut() -> bool) {
        let started = Instant::now();
        while !ready() {
            let running = self.0.try_wait().unwrap().is_none();
            let output = || std::fs::read_to_string(log).unwrap_or_default();
            assert!(running && started.elapsed() < START_LIMIT, "a server did not start:\n{}", output());
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Leash {
    fn drop(&mut self) {
        // Waiting closes the pipe.
        let _ = self.0.wait();
    }
}

/// A temporary folder.
pub struct Scratch {
    pub path: PathBuf,
    _sweeper: Leash,
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Scratch {
    pub fn new() -> Self {
        let path = tempfile::Builder::new().prefix("sortyard-service-").tempdir().unwrap().keep();
        // A server that is being killed may still add a file.
        let script = r#"read -r _; rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"#;
        let sweeper = shell(script, path.as_os_str()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Self { path, _sweeper: Leash(sweeper.expect("sh starts")) }
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path.join(name), text).unwrap();
    }
}

fn shell(script: &str, argument: &OsStr) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "sh"]).arg(argument).stdin(Stdio::piped()).process_group(0);
    command
}
