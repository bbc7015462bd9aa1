//! Running programs, none of which outlives its test.

use std::{
    io::{Read, Write},
    ops::{Deref, DerefMut},
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{repository, tool, wait_for};

/// Enough for a compiler that starts from nothing on a busy machine.
const LONGEST_RUN: Duration = Duration::from_secs(20 * 60);

/// A child that is killed when this is dropped.
pub struct Running(Child);

impl Running {
    /// With the streams that the command has been given. [`Run::start`] makes pipes of them.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("{:?} did not start: {error}", command.get_program())))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    #[track_caller]
    pub fn wait_for_end(&mut self) -> ExitStatus {
        wait_for("the program to end", || self.0.try_wait().unwrap())
    }
}

impl Deref for Running {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Running {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

#[must_use = "check it with `ok` or `fails`"]
pub struct Ended {
    pub code: Option<i32>,
    pub bytes: Vec<u8>,
    pub out: String,
    pub err: String,
}

impl Ended {
    #[track_caller]
    pub fn of(mut child: Running) -> Self {
        drop(child.stdin.take());
        let streams = [read_aside(child.stdout.take()), read_aside(child.stderr.take())];
        let [bytes, errors] =
            streams.map(|stream| stream.recv_timeout(LONGEST_RUN).expect("the program's output ends"));
        let [out, err] = [&bytes, &errors].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Self { code: child.wait_for_end().code(), bytes, out, err }
    }

    /// The standard output of what must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn json_lines(self) -> Vec<Value> {
        self.ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The standard output of what must have failed with this message.
    #[track_caller]
    pub fn fails(self, message: &str) -> String {
        assert_eq!(self.code, Some(1), "{}{}", self.out, self.err);
        assert!(self.err.contains(message), "{message:?} is not in {:?}", self.err);
        self.out
    }

    /// All that was printed by what must have failed.
    #[track_caller]
    pub fn complaint(self) -> String {
        let errors = self.err.clone();
        self.fails("") + &errors
    }
}

fn read_aside(stream: Option<impl Read + Send + 'static>) -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        if let Some(mut stream) = stream {
            stream.read_to_end(&mut bytes).unwrap();
        }
        sender.send(bytes)
    });
    receiver
}

pub trait Run {
    fn start(&mut self) -> Running;

    fn feed(&mut self, input: impl Into<Vec<u8>>) -> Ended {
        let (mut child, input) = (self.start(), input.into());
        let mut stdin = child.stdin.take().unwrap();
        thread::spawn(move || stdin.write_all(&input));
        Ended::of(child)
    }

    fn run(&mut self) -> Ended {
        self.feed("")
    }
}

impl Run for Command {
    fn start(&mut self) -> Running {
        Running::spawn(self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))
    }
}

/// Runs a Python script of the repository, and gives the JSON that it prints.
#[track_caller]
pub fn python(script: &str, args: &[&str]) -> Value {
    let printed = Command::new(tool("python/bin/python")).arg(repository(script)).args(args).run().ok();
    serde_json::from_str(&printed).unwrap()
}
