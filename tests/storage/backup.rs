use std::{
    fs,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use serde_json::json;
use sortyard_harness::{Gateway, Setup, built_plugin, fields, wait_for};

use crate::{everything, fails, succeeds};

const CONFIG: &str = r#"
    plugins.rules.path = "rules.wasm"
    exchanges.orders = { plugins = ["rules"] }
    exchanges.both = { type = "fanout" }
    queues.billing.bindings = [{ exchange = "orders", key = '#' }]
    queues.left.bindings = [{ exchange = "both" }]
    queues.right.bindings = [{ exchange = "both" }]
"#;

#[test]
fn a_backup_under_load_is_consistent_and_comes_up_elsewhere() {
    let gateway = Setup::new(CONFIG).file("rules.wasm", built_plugin("order-rules")).start();
    let order = json!({"order_id": "o-1", "amount": 5}).to_string();
    gateway.publish("orders", "key=order.created", order.clone()).ok();
    let (published, done) = (AtomicUsize::new(0), AtomicBool::new(false));
    let before = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) && published.load(Relaxed) < 100_000 {
                gateway.publish("both", "", published.load(Relaxed).to_string()).ok();
                published.fetch_add(1, Relaxed);
            }
        });
        let before = wait_for("some load", || Some(published.load(Relaxed)).filter(|count| *count > 50));
        let outcome = gateway.cli(&["backup", "all.tar"]).status();
        done.store(true, Relaxed);
        assert!(outcome.unwrap().success());
        before
    });

    let archive = gateway.folder().join("all.tar");
    let mut elsewhere = Gateway::start("");
    elsewhere.kill();
    assert!(fails(elsewhere.cli(&["restore"]).arg(&archive)).contains("already holds"));
    fs::remove_dir_all(elsewhere.data()).unwrap();
    assert!(succeeds(elsewhere.cli(&["restore"]).arg(&archive)).contains("is whole"));
    elsewhere.restart();
    let bodies = |queue| fields(&everything(&elsewhere, queue), "body");
    let left = bodies("left");
    assert!(left.len() >= before);
    assert_eq!(left, (0..left.len()).map(|number| number.to_string()).collect::<Vec<_>>());
    assert_eq!(left, bodies("right"));
    assert_eq!(elsewhere.publish("orders", "key=order.created", order).ok()["status"], "duplicate");
    elsewhere.publish("orders", "", "{}").fails(422, "rejected");
}

#[test]
fn a_cut_or_foreign_file_is_not_restored_and_no_file_is_overwritten() {
    let gateway = Gateway::start("[queues.jobs]");
    succeeds(&mut gateway.cli(&["backup", "all.tar"]));
    assert!(fails(&mut gateway.cli(&["backup", "all.tar"])).contains("already exists"));
    let archive = fs::read(gateway.folder().join("all.tar")).unwrap();
    fs::write(gateway.folder().join("cut.tar"), &archive[..archive.len() / 2]).unwrap();
    for file in ["cut.tar", "sortyard.toml"] {
        assert!(fails(&mut gateway.cli(&["restore", file, "--data", "new"])).contains("not a whole sortyard backup"));
        assert_eq!(fs::read_dir(gateway.folder().join("new")).unwrap().count(), 0);
    }
}
