//! `verify` and `repair`.

use std::path::Path;

use anyhow::{Context, Result, bail};
use sortyard_broker::{Findings, LostModule, RECOVERED_QUEUE, Repaired};

use crate::terminal::{Unit, counted, print, progress};

pub fn verify(dir: &Path) -> Result<()> {
    let spinner = progress("verifying", Unit::Time, None);
    let findings = sortyard_broker::verify(dir).with_context(|| format!("data directory {}", dir.display()))?;
    drop(spinner);
    report(dir, &findings)
}

/// Fails if there is damage.
pub fn report(dir: &Path, findings: &Findings) -> Result<()> {
    list_damage(findings)?;
    if !findings.faults.is_empty() {
        bail!("{} is damaged; `sortyard repair` saves what is intact", dir.display());
    }
    print(format_args!("{} is whole: {}", dir.display(), holdings(findings)))
}

pub fn repair(dir: &Path) -> Result<()> {
    let spinner = progress("repairing", Unit::Time, None);
    let Repaired { findings, recovered, set_aside } =
        sortyard_broker::repair(dir).with_context(|| format!("data directory {}", dir.display()))?;
    drop(spinner);
    if findings.faults.is_empty() {
        return report(dir, &findings);
    }
    list_damage(&findings)?;
    set_aside.iter().try_for_each(|file| print(format_args!("kept aside: {file}")))?;
    if recovered > 0 {
        let count = counted(recovered as u64, "whole message");
        print(format_args!("found {count} whose queue is not known, now in queue {RECOVERED_QUEUE:?}"))?;
    }
    if findings.has_lost_records {
        print(
            "some records are lost: messages that only they knew of cannot be listed, and acknowledged ones may come again",
        )?;
    }
    for LostModule { plugin, version, is_live } in &findings.lost_modules {
        let outcome = match is_live {
            true => "upload it again, and if it is another build, repair once more",
            false => "it was not live, and is forgotten",
        };
        print(format_args!("version {version} of plugin {plugin:?} is lost; {outcome}"))?;
    }
    let lost = counted(findings.lost.len() as u64, "listed message");
    print(format_args!("{} is repaired: saved {}; could not save {lost}", dir.display(), holdings(&findings)))
}

fn list_damage(findings: &Findings) -> Result<()> {
    findings.faults.iter().try_for_each(|fault| print(format_args!("damaged: {fault}")))?;
    findings.lost.iter().try_for_each(|lost| {
        let which = lost.id.as_ref().map_or("a message".into(), |id| format!("message {id:?}"));
        print(format_args!("unreadable: {which} of queue {:?}, at byte {} of {}", lost.queue, lost.offset, lost.file))
    })
}

fn holdings(findings: &Findings) -> String {
    format!("{} in {}", counted(findings.messages, "message"), counted(findings.queues as u64, "queue"))
}
