//! Plugins where there is no data directory, and more than one gateway.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    thread,
};

use serde_json::json;
use sortyard_harness::{Ask, Gateway, Setup, built_plugin, compiled_modules, private_folder, wait_for};

use crate::{pair, vhost};

const NO_CACHE: &str = "plugins will be compiled at each start";

fn probe() -> Vec<u8> {
    built_plugin("probe")
}

fn with_folders(home: impl AsRef<Path>, cache: impl AsRef<Path>) -> Gateway {
    let config = "plugins.p = { path = 'p.wasm', config.read = 'field:/a' }\nqueues.jobs.plugins = ['p']";
    let setup = Setup::new(config).on_rabbitmq(&vhost()).file("p.wasm", probe());
    let setup = setup.env("HOME", home.as_ref().to_str().unwrap());
    let gateway = setup.env("XDG_CACHE_HOME", cache.as_ref().to_str().unwrap()).start();
    assert_plugin_runs(&gateway);
    gateway
}

fn assert_plugin_runs(gateway: &Gateway) {
    gateway.send("jobs", "", r#"{"a": 1}"#).ok();
    assert!(gateway.send("jobs", "", "{}").fails(503, "plugin_failed").contains("lacks the value"));
}

fn make_folder(path: &Path, mode: u32) {
    fs::create_dir_all(path).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_restart_does_not_compile_again_and_the_cache_can_be_deleted() {
    let home = private_folder();
    let cache = home.path().join(".cache/sortyard/compiled");
    let mut gateway = with_folders(&home, "");
    let before = compiled_modules(&cache);
    assert_eq!((before.len(), cache.metadata().unwrap().mode() & 0o777), (1, 0o700));

    make_folder(&cache, 0o755);
    gateway.restart();
    assert_plugin_runs(&gateway);
    assert_eq!((compiled_modules(&cache), cache.metadata().unwrap().mode() & 0o777), (before, 0o700));

    gateway.kill();
    fs::remove_dir_all(&cache).unwrap();
    gateway.restart();
    assert_plugin_runs(&gateway);
    assert_eq!(compiled_modules(&cache).len(), 1);
    assert!(!gateway.log().contains(NO_CACHE) && !gateway.data().exists());
}

#[test]
fn a_cache_that_other_users_could_write_to_is_not_used() {
    for (open, mode) in [("sortyard/compiled", 0o1777), ("sortyard", 0o775)] {
        let base = private_folder();
        make_folder(&base.path().join(open), mode);
        let log = with_folders("", &base).log();
        assert!(log.contains(NO_CACHE) && log.contains("other users can write to"), "{log}");
        assert_eq!(compiled_modules(base.path()), []);
    }
}

#[test]
fn plugins_run_without_a_home_or_a_cache_that_can_be_written() {
    let base = private_folder();
    let (absent, file) = (base.path().join("absent"), base.path().join("sortyard/compiled/modules"));
    let homeless = with_folders(&absent, "relative");
    assert!(homeless.log().contains("there is no home folder"));
    assert!(!absent.exists() && !homeless.folder().join("relative").exists());

    // A file where a folder belongs stops root too, which permissions do not.
    ["sortyard", "sortyard/compiled"].iter().for_each(|folder| make_folder(&base.path().join(folder), 0o700));
    fs::write(&file, "").unwrap();
    assert!(with_folders("", &file).log().contains(NO_CACHE));
    with_folders("", &base);
}

#[test]
fn changes_at_one_gateway_fail_no_request_at_the_other() {
    let (one, other) = pair("[queues.jobs]");
    // An empty custom section makes it another module.
    let upload = |name: u8| one.request("PUT", "/v1/plugins/p").body([probe(), vec![0, 2, 1, name]].concat()).ask();
    let read = |field: &str| one.patch("/v1/plugins/p", json!({ "config": { "read": format!("field:/{field}") } }));
    let wait_until_shown = |member: &str, value| {
        wait_for("the other gateway", || (other.get("/v1/plugins/p").json()[member] == value).then_some(()));
    };
    upload(b'x').ok();
    read("a").ok();
    one.patch("/v1/queues/jobs", json!({ "plugins": ["p"] })).ok();
    wait_for("the plugin", || (other.send("jobs", "dry_run=true", "{}").text().contains("lacks")).then_some(()));

    let mut sent = 0;
    thread::scope(|scope| {
        let changer = scope.spawn(|| {
            upload(b'y').ok();
            wait_until_shown("version", json!(2));
            read("b").ok();
            wait_until_shown("config", json!({ "read": "field:/b" }));
            one.post("/v1/plugins/p/rollback", json!({})).ok();
            wait_until_shown("version", json!(1));
        });
        while !changer.is_finished() {
            other.send("jobs", "", r#"{"a": 1, "b": 2}"#).ok();
            sent += 1;
        }
    });
    other.send("jobs", "", r#"{"a": 1}"#).fails(503, "plugin_failed");
    one.wait_for_count("jobs", "ready", sent);
}
