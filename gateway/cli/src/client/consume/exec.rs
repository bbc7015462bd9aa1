//! Consuming by running a command for each message.

use std::{
    io::{self, Write},
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStderr, Command},
    task::JoinSet,
};

use super::{Args, inbox::Inbox, stop::Stop};
use crate::{
    client::message::Message,
    terminal::{self, counted},
};

/// How much of the end of a command's standard error is kept with the message.
const KEPT_ERROR_BYTES: usize = 900;
/// What a command left running may hold its standard error open for ever.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// The shell's statuses for a command that it cannot run or find.
const CANNOT_RUN: [i32; 2] = [126, 127];

struct Worker {
    command: String,
    reject_on: Option<i32>,
    inbox: Inbox,
    stop: Stop,
}

/// Each job gives whether its command succeeded.
#[derive(Default)]
struct Jobs {
    running: JoinSet<Result<bool>>,
    failed: u64,
    fault: Option<anyhow::Error>,
}

impl Jobs {
    async fn finish_one(&mut self) {
        match self.running.join_next().await.map(|joined| joined?) {
            Some(Ok(succeeded)) => self.failed += u64::from(!succeeded),
            Some(Err(error)) => _ = self.fault.get_or_insert(error),
            None => {}
        }
    }
}

pub async fn run(args: &Args, command: &str, inbox: Inbox, stop: Stop) -> Result<()> {
    let worker = Arc::new(Worker { command: command.into(), reject_on: args.reject_on.map(i32::from), inbox, stop });
    let mut jobs = Jobs::default();
    let fed = feed(args, &worker, &mut jobs).await;
    if worker.stop.taking.is_cancelled() && !jobs.running.is_empty() && jobs.fault.is_none() {
        terminal::note("Letting the running commands finish; another Ctrl-C stops them.");
    }
    while !jobs.running.is_empty() {
        jobs.finish_one().await;
    }
    jobs.fault.map_or(fed, Err)?;
    // Failures are the queue's business while a worker runs for good, but the outcome of a run that ends by itself.
    ensure!(jobs.failed == 0 || worker.stop.taking.is_cancelled(), "{} failed", counted(jobs.failed, "command"));
    Ok(())
}

/// Takes no more messages than there are free places, so that none waits here while another worker is idle.
async fn feed(args: &Args, worker: &Arc<Worker>, jobs: &mut Jobs) -> Result<()> {
    let Worker { inbox, stop, .. } = &**worker;
    let mut left = args.count.unwrap_or(u64::MAX);
    while left > 0 && !stop.taking.is_cancelled() {
        let max = left.min(u64::from(args.jobs) - jobs.running.len() as u64);
        let messages = match (max, args.drain) {
            (0, _) => Vec::new(),
            (_, true) => inbox.take(max, &[]).await?,
            (_, false) => stop.taking.run_until_cancelled(inbox.wait(max)).await.transpose()?.unwrap_or_default(),
        };
        if messages.is_empty() {
            if jobs.running.is_empty() {
                break;
            }
            // Its end frees a place, and may let the next message of an order key through.
            stop.taking.run_until_cancelled(jobs.finish_one()).await;
        }
        for json in messages {
            left = left.saturating_sub(1);
            jobs.running.spawn(worker.clone().handle(Message::read(&json)?));
        }
    }
    Ok(())
}

impl Worker {
    async fn handle(self: Arc<Self>, message: Message) -> Result<bool> {
        self.run_and_settle(&message).await.inspect_err(|_| self.stop.taking.cancel())
    }

    async fn run_and_settle(&self, message: &Message) -> Result<bool> {
        let receipts = std::slice::from_ref(&message.receipt);
        let (status, last_words) = match self.inbox.holding(receipts, self.execute(message)).await {
            Ok(ended) => ended,
            // It is not the message's fault, so it costs no attempt.
            Err(error) => return self.inbox.settle("release", receipts, None).await.and(Err(error)),
        };
        if status.success() {
            return self.inbox.settle("ack", receipts, None).await.map(|()| true);
        }
        terminal::note(format_args!("Message {:?} failed on attempt {} ({status}).", message.id, message.attempt));
        let action = if self.reject_on.is_some_and(|it| status.code() == Some(it)) { "reject" } else { "nack" };
        let error = if last_words.is_empty() { status.to_string() } else { format!("{status}: {last_words}") };
        self.inbox.settle(action, receipts, Some(&error)).await.map(|()| false)
    }

    async fn execute(&self, message: &Message) -> Result<(ExitStatus, String)> {
        let body = message.body()?.into_owned();
        let mut child = self.spawn(message).context("cannot start the command")?;
        let (mut stdin, stderr) = child.stdin.take().zip(child.stderr.take()).expect("both are piped");
        // A command is free not to read its input.
        tokio::spawn(async move { stdin.write_all(&body).await });
        let relay = tokio::spawn(relay(stderr));
        let Some(status) = self.stop.working.run_until_cancelled(child.wait()).await.transpose()? else {
            if let Some(group) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
                kill_process_group(group, Signal::KILL)?;
            }
            child.wait().await?;
            return Err(anyhow!("the running commands were stopped, and their messages went back to the queue"));
        };
        let last_words = tokio::time::timeout(LAST_WORDS, relay).await.ok().and_then(Result::ok).unwrap_or_default();
        ensure!(
            !status.code().is_some_and(|code| CANNOT_RUN.contains(&code) && Some(code) != self.reject_on),
            "the shell cannot run {:?} ({status}); the message went back to the queue",
            self.command
        );
        Ok((status, last_words))
    }

    /// The message reaches the command as data alone. In a group of its own, the command is spared the first Ctrl-C.
    fn spawn(&self, message: &Message) -> io::Result<Child> {
        let variable = |text: &str| text.replace('\0', "\u{fffd}");
        Command::new("sh")
            .args(["-c", &self.command])
            .env("MESSAGE_ID", variable(&message.id))
            .env("MESSAGE_KEY", variable(&message.key))
            .env("MESSAGE_ATTEMPT", message.attempt.to_string())
            .env("MESSAGE_HEADERS", headers_variable(message)?)
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
    }
}

/// Empty if the headers are more than a variable can hold, so that such a message cannot stop the worker.
fn headers_variable(message: &Message) -> io::Result<String> {
    const LARGEST_VARIABLE: usize = 120 << 10;
    Ok(Some(serde_json::to_string(&message.headers)?).filter(|json| json.len() < LARGEST_VARIABLE).unwrap_or_default())
}

/// Passes a command's standard error on, line by line, and gives the end of it.
async fn relay(stderr: ChildStderr) -> String {
    let (mut reader, mut line, mut kept) = (BufReader::new(stderr), Vec::new(), String::new());
    while (&mut reader).take(8 << 10).read_until(b'\n', &mut line).await.is_ok_and(|count| count > 0) {
        let text = String::from_utf8_lossy(&line);
        _ = io::stderr().write_all(terminal::safe_lines(&text).as_bytes());
        kept.push_str(&text);
        kept.drain(..kept.ceil_char_boundary(kept.len().saturating_sub(KEPT_ERROR_BYTES)));
        line.clear();
    }
    kept.trim().into()
}
