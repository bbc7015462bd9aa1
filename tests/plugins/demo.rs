//! `sortyard demo`.

use std::{fs, process::Command};

use sortyard_harness::{Running, Signal, sortyard, wait_for};

use crate::support::*;

#[test]
fn the_demo_shows_five_hooks_and_its_curl_lines_work() {
    let (scratch, screen) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let mut command = sortyard();
    command.args(["demo", "--listen", "127.0.0.1:0"]).env("PATH", "").env("TMPDIR", scratch.path());
    let mut demo = Running::spawn(command.stdout(screen.reopen().unwrap()));
    let shown_once = |text: &str| wait_for(text, || fs::read_to_string(&screen).ok().filter(|it| it.contains(text)));

    let story = shown_once("Ctrl-C");
    let words = story.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "hook publish accept",
        r#"hook dedup {"key":"13:order.created|3:A-1"} hook route default 200 duplicate"#,
        r#"hook publish {"reject":"the amount must be more than 0"} 422"#,
        r#"hook route ["billing","review"]"#,
        r#"hook exhausted {"retry":"200ms"} attempt 3"#,
        r#"hook dead-letter {"park":"order A-3 of 4200 was exhausted at attempt 3: card declined"}"#,
    ] {
        assert_has(&words, part);
    }

    let lines = story.lines().filter(|line| line.starts_with("  curl "));
    let answers: Vec<_> =
        lines.map(|line| output(Command::new("sh").arg("-c").arg(format!("{line} -f --noproxy '*'")))).collect();
    assert_eq!(answers.len(), 5);
    for (answer, part) in answers.iter().zip(["queued", "B-1", "card declined", r#""moved":1"#, "valuable_orders"]) {
        assert_has(answer, part);
    }
    shown_once("3:B-1");

    demo.signal(Signal::INT);
    assert!(demo.wait_for_end().success());
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}
