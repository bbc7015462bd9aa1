//! `queues`, `dead`, `tail`, `explain` and `completions`.

use std::io::{BufRead, BufReader};

use serde_json::json;
use sortyard_harness::{Gateway, sortyard};

use crate::run::{Ended, JOBS, Run, cli, fields, numbered_lines, on_terminal};

const ORDERS: &str = "[exchanges.orders]\n[queues.jobs]\nbindings = [{ exchange = \"orders\", key = \"order.*\" }]";

fn reject_all(gateway: &Gateway, error: &str) {
    let receipts = fields(&gateway.receive("jobs", "max=1000"), "receipt");
    gateway.post("/v1/queues/jobs/reject", json!({ "receipts": receipts, "error": error })).ok();
}

#[test]
fn queues_are_listed_and_worked_on() {
    let gateway = Gateway::start("[queues.jobs]\nmax_attempts = 3");
    for line in ["create a/b", "create jobs", "pause jobs"] {
        cli(&gateway, &format!("queues {line}")).run().ok();
    }
    cli(&gateway, "publish -q jobs a b c").run().ok();
    assert_eq!(fields(&cli(&gateway, "queues --sort ready --json").run().json_lines(), "name"), ["jobs", "a/b"]);
    assert!(cli(&gateway, "queues").run().ok().ends_with("3 B  paused\n"));
    assert_eq!(cli(&gateway, "queues show jobs --json").run().json_lines()[0]["max_attempts"], 3);

    assert_eq!(cli(&gateway, "queues move jobs a/b -n 2").run().ok(), "Moved 2 messages.\n");
    assert_eq!(fields(&cli(&gateway, "queues peek a/b --json").run().json_lines(), "body"), ["a", "b"]);
    cli(&gateway, "queues delete a/b --yes").run().fails("holds 2 messages");
    cli(&gateway, "queues delete a/b --yes --force").run().ok();
    cli(&gateway, "queues resume jobs").run().ok();
    assert_eq!(gateway.next("jobs")["body"], "c");
}

#[test]
fn dead_letters_are_listed_shown_and_redriven() {
    let gateway = Gateway::start(JOBS);
    cli(&gateway, "publish -q jobs --lines --id m").feed(numbered_lines(250)).ok();
    reject_all(&gateway, "card declined");
    let listed = cli(&gateway, "dead list jobs").run();
    assert!(listed.err.contains("Stopped at 50") && listed.out.matches("card declined").count() == 50);
    assert_eq!(cli(&gateway, "dead list jobs -n 999 --json").run().json_lines().len(), 250);

    let shown = cli(&gateway, "dead show jobs m-240").run().ok();
    assert!(shown.contains("in jobs: rejected after 1 attempt") && shown.ends_with("\nmessage 240\n"), "{shown}");
    cli(&gateway, "dead show jobs m-999").run().fails("no dead letter with the id");

    assert_eq!(cli(&gateway, "dead redrive jobs m-1 m-999").run().fails("1 of the ids"), "Moved 1 message.\n");
    assert_eq!(cli(&gateway, "dead redrive jobs --all --cause expired").run().ok(), "Moved 0 messages.\n");
    assert_eq!(cli(&gateway, "dead redrive jobs --all --json").run().json_lines(), [json!({ "moved": 249 })]);
}

#[test]
fn nothing_is_destroyed_without_a_yes() {
    let gateway = Gateway::start(JOBS);
    gateway.send("jobs", "", "x").ok();
    reject_all(&gateway, "no");
    for line in ["dead purge jobs", "queues purge jobs --state dead", "queues delete jobs --force"] {
        cli(&gateway, line).feed("y\n").fails("add --yes");
        assert_eq!(on_terminal(&gateway, line, "\n").code, Some(1));
    }
    assert_eq!(gateway.stats("jobs")["dead"], 1);
    assert!(on_terminal(&gateway, "dead purge jobs", "y\n").ok().contains("Delete 1 dead message from queue \"jobs\""));
    assert_eq!(gateway.stats("jobs")["dead"], 0);
}

#[test]
fn control_characters_never_reach_a_terminal() {
    let gateway = Gateway::start(JOBS);
    let text = "\x1b]0;title\x07\u{9b}2J\u{202e}";
    let message = json!({ "id": "m", "key": text, "body": text, "headers": { "h": text } });
    let check = |line: &str| {
        let shown = on_terminal(&gateway, line, "").ok();
        assert!(shown.contains("]0;title"), "{line}: {shown:?}");
        assert!(!shown.contains("\x1b]") && !shown.contains(['\x07', '\u{9b}', '\u{202e}']), "{line}: {shown:?}");
    };
    gateway.post("/v1/queues/jobs/batch", json!({ "messages": [message] })).ok();
    ["queues peek jobs", "queues peek jobs --json"].into_iter().for_each(check);
    reject_all(&gateway, text);
    ["dead list jobs", "dead show jobs m", "dead show jobs m --json"].into_iter().for_each(check);
    for line in ["consume jobs -n 1", "consume jobs -n 1 --json", "consume jobs -n 1 --exec 'cat >&2'"] {
        gateway.send("jobs", "", text).ok();
        check(line);
    }
}

#[test]
fn tail_shows_messages_and_takes_none() {
    let gateway = Gateway::start(ORDERS);
    let tails = ["tail -e orders -n 2", "tail -q jobs -n 2 --json"].map(|line| {
        let mut tail = cli(&gateway, line).start();
        BufReader::new(tail.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        tail
    });
    gateway.cli(&["publish", "-e", "orders", "-k", "order.new", "one", "two\n\x1b"]).run().ok();
    let [text, json] = tails.map(Ended::of);
    assert!(text.ok().ends_with("order.new  two\\n\\u{1b}\n"));
    assert_eq!(fields(&json.json_lines(), "body"), ["one", "two\n\x1b"]);
    assert_eq!(gateway.stats("jobs")["ready"], 2);
}

#[test]
fn explain_shows_the_steps_and_stores_nothing() {
    let gateway = Gateway::start(ORDERS);
    let routed = cli(&gateway, "explain -e orders -k order.new x").run().ok();
    assert!(routed.contains("by key \"order.*\"") && routed.ends_with("It would be queued in jobs.\n"), "{routed}");
    let refused = cli(&gateway, "explain -e orders -k other x").run().fails("1 message would be refused");
    assert!(refused.contains("bindings") && refused.contains("no queue takes routing key \"other\""), "{refused}");
    assert_eq!(gateway.stats("jobs")["ready"], 0);
}

#[test]
fn bash_completes_commands() {
    let script = sortyard().args(["completions", "bash"]).run().ok();
    let ask = "COMP_WORDS=(sortyard dead re); COMP_CWORD=2; _sortyard sortyard re dead; echo ${COMPREPLY[@]}";
    assert_eq!(std::process::Command::new("bash").feed(script + ask).ok(), "redrive\n");
}
