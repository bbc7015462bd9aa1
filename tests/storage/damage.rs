use std::{fs, os::unix::fs::PermissionsExt};

use sortyard_harness::{Gateway, Setup, bodies, built_plugin};

use crate::{fails, succeeds};

const SEGMENT: &str = "segment-0000000001";

fn with_three_messages() -> Gateway {
    let gateway = Gateway::start("[queues.jobs]");
    for id in ["first", "second", "third"] {
        gateway.send("jobs", &format!("id={id}"), format!("the body of the {id}")).ok();
    }
    gateway
}

#[test]
fn a_flipped_bit_in_the_last_commit_is_named_and_repair_saves_the_rest() {
    let mut gateway = with_three_messages();
    assert!(fails(&mut gateway.cli(&["verify"])).contains("in use by another sortyard"));
    gateway.kill();
    assert!(succeeds(&mut gateway.cli(&["verify"])).contains("is whole: 3 messages in 1 queue"));
    let mut bytes = fs::read(gateway.data().join(SEGMENT)).unwrap();
    let at = bytes.windows(9).position(|window| window == b"the third").unwrap();
    bytes[at] ^= 4;
    fs::write(gateway.data().join(SEGMENT), &bytes).unwrap();

    let refusal = gateway.refusal();
    assert!(
        refusal.contains(SEGMENT) && refusal.contains("sortyard repair") && refusal.lines().count() == 1,
        "{refusal}"
    );
    assert!(fails(&mut gateway.cli(&["verify"])).contains(r#"unreadable: message "third" of queue "jobs""#));
    let repaired = succeeds(&mut gateway.cli(&["repair"]));
    assert!(repaired.contains("saved 2 messages in 1 queue; could not save 1 listed message"), "{repaired}");
    let aside = repaired.lines().find_map(|line| line.strip_prefix("kept aside: ")).unwrap();
    assert_eq!(fs::read(gateway.data().join(aside)).unwrap(), bytes);

    succeeds(&mut gateway.cli(&["verify"]));
    gateway.restart();
    assert_eq!(bodies(&gateway.take("jobs", 2)), ["the body of the first", "the body of the second"]);
}

#[test]
fn a_missing_last_segment_is_not_taken_for_an_empty_journal() {
    let mut gateway = with_three_messages();
    gateway.kill();
    fs::remove_file(gateway.data().join(SEGMENT)).unwrap();
    assert!(gateway.refusal().contains(&format!("{SEGMENT}: the file is missing")));
    assert!(succeeds(&mut gateway.cli(&["repair"])).contains("some records are lost"));
    gateway.restart();
}

#[test]
fn a_lost_copy_of_the_checkpoint_is_named_and_written_again() {
    let mut gateway = with_three_messages();
    gateway.kill();
    let copy = gateway.data().join("checkpoint-1");
    fs::remove_file(&copy).unwrap();
    gateway.restart();
    assert!(gateway.log().contains("checkpoint-1: the file is missing"));
    sortyard_harness::wait_for("the new copy", || copy.exists().then_some(()));
    assert_eq!(gateway.stats("jobs")["ready"], 3);
}

#[test]
fn verify_knows_a_folder_that_holds_no_data() {
    let gateway = Gateway::start("");
    assert!(fails(&mut gateway.cli(&["verify", "--data", "."])).contains("not a sortyard data directory"));
    assert!(fails(&mut gateway.cli(&["repair", "--data", "nowhere"])).contains("nowhere"));
}

#[test]
fn only_the_owner_can_read_the_files() {
    let plugin = built_plugin("order-rules");
    let gateway = Setup::new("[plugins.rules]\npath = 'rules.wasm'").file("rules.wasm", plugin).start();
    let files = fs::read_dir(gateway.data()).unwrap().map(|entry| entry.unwrap().path());
    for path in files.chain([gateway.data()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
}
