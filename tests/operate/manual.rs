use std::fs;

use fancy_regex::{Regex, escape};
use sortyard_harness::{Gateway, code_blocks, repository, sortyard};

use crate::run::{Run, beside};

fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Runs each `$` line, and compares what it prints with the page, where … stands for anything.
#[test]
fn the_quick_start_does_what_it_shows() {
    let gateway = Gateway::start("");
    let page = fs::read_to_string(repository("docs/quick-start.md")).unwrap();
    let page = page.replace("127.0.0.1:7575", gateway.address());
    assert_eq!(code_blocks(&page, "sh"), ["sortyard serve\n"]);
    gateway.write_config(code_blocks(&page, "toml")[0]);
    let session: String = code_blocks(&page, "console").iter().map(|block| format!("\n{block}")).collect();
    let steps: Vec<_> = session.split("\n$ ").skip(1).collect();
    assert!(steps.len() > 10);
    for step in steps {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        let ended = beside(&gateway, "bash").args(["-c", &format!("exec 2>&1; {command}")]).run();
        let pattern = single_spaced(shown).split('…').map(escape).collect::<Vec<_>>().join(".*");
        let matches = Regex::new(&format!("^{pattern}$")).unwrap().is_match(&single_spaced(&ended.out)).unwrap();
        assert!(matches, "$ {command}\n{}", ended.out);
        assert_eq!(ended.code == Some(0), !shown.contains("sortyard: "), "$ {command}");
    }
}

#[test]
fn every_command_is_in_the_manual() {
    let (page, help) = (fs::read_to_string(repository("docs/cli.md")).unwrap(), sortyard().arg("--help").run().ok());
    let listed = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    for command in listed.filter_map(|line| line[2..].split(' ').next()).filter(|it| !["", "help"].contains(it)) {
        assert!(page.contains(&format!("`{command}")), "docs/cli.md lacks {command}");
    }
}
