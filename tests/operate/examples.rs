//! Runs everything in `examples/` but the federation, which the webhooks' tests run.

use serde_json::json;
use sortyard_harness::{Gateway, Setup, repository};

use crate::run::{JOBS, Run, beside, fields};

fn gateway(config: &str) -> Gateway {
    Setup::new(config).admin("a-secret-of-some-length").start()
}

fn example(gateway: &Gateway, path: &str, args: &[&str]) -> String {
    let interpreter = match path.rsplit_once('.').unwrap().1 {
        "py" => "python3",
        "mjs" => "node",
        _ => "bash",
    };
    beside(gateway, interpreter).arg(repository(&format!("examples/{path}"))).args(args).run().ok()
}

#[test]
fn patterns_deliver_what_they_describe() {
    let gateway = gateway("");
    for (pattern, expected) in [
        ("simple", "hello got: Hello, world\n"),
        ("publish-subscribe", "news-email got: The shop opens on Sunday\nnews-archive got: The shop opens on Sunday\n"),
        ("routing", "logs-pager got: disk full\nlogs-file got: started\nlogs-file got: disk full\n"),
        (
            "topics",
            "sensors-north got: north.hall.heat\nsensors-north got: north.door\n\
             sensors-heat got: north.hall.heat\nsensors-heat got: south.cellar.heat\n",
        ),
    ] {
        assert_eq!(example(&gateway, &format!("patterns/{pattern}.sh"), &[]), expected);
    }
    assert_eq!(gateway.metric("sortyard_queue_messages", &[]), 0.0);
}

#[test]
fn a_work_queue_outlasts_a_worker() {
    let output = example(&gateway(""), "patterns/work-queue.sh", &[]);
    let mut done: Vec<_> = output.lines().map(|line| line.split_once(" did ").unwrap().1).collect();
    done.sort_unstable();
    let expected = (1..=6).map(|task| format!("task {task} on attempt {}", if task == 1 { 2 } else { 1 }));
    assert_eq!(done, expected.collect::<Vec<_>>());
}

#[test]
fn only_the_unpaid_order_is_cancelled() {
    let gateway = gateway("");
    let output = example(&gateway, "patterns/unpaid-order.sh", &["2s"]);
    assert_eq!(output, "order-1 placed\norder-2 placed\norder-1 paid\norder-2 cancelled\n");
    assert_eq!(gateway.metric("sortyard_queue_messages", &[]), 0.0);
}

#[test]
fn workers_do_what_producers_send_and_keep_what_they_cannot() {
    for (language, ending) in [("curl", "sh"), ("python", "py"), ("javascript", "mjs")] {
        let gateway = gateway("[queues.jobs]\nmax_attempts = 1");
        let run = |program: &str| example(&gateway, &format!("{language}/{program}.{ending}"), &[]);
        gateway.send("jobs", "", "not JSON").ok();
        assert_eq!(run("producer"), format!("{language}-1 queued\n{language}-2 queued\n{language}-3 queued\n"));
        assert_eq!(run("producer").matches("duplicate").count(), 3);
        assert_eq!(run("worker"), "paid 1 to shop\npaid 2 to shop\npaid 3 to shop\n");
        assert_eq!(fields(&gateway.peek("jobs", "dead"), "body"), ["not JSON"]);
        assert_eq!(gateway.metric("sortyard_queue_messages", &[]), 1.0);
    }
}

#[test]
fn long_jobs_outlast_their_leases() {
    for program in ["python/long_job.py", "javascript/long-job.mjs"] {
        let gateway = gateway(JOBS);
        gateway.send("jobs", "id=video", "x").ok();
        assert_eq!(example(&gateway, program, &[]), "finished video on attempt 1\n");
    }
}

#[test]
fn safe_workers_do_a_redelivered_job_once() {
    for (program, first, again) in [
        ("python/safe_worker.py", "paid job\ntotal 5\n", "skipped job\ntotal 5\n"),
        ("javascript/safe-worker.mjs", "filed job\n", "skipped job\n"),
    ] {
        let gateway = gateway("[queues.jobs]\nretain = { for = \"1h\" }");
        gateway.send("jobs", "id=job", r#"{"account": "shop", "amount": 5}"#).ok();
        assert_eq!(example(&gateway, program, &["store"]), first);
        gateway.post("/v1/queues/jobs/replay", json!({})).ok();
        assert_eq!(example(&gateway, program, &["store"]), again);
    }
}
