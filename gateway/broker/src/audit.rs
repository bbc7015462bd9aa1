//! Checks every byte that a data directory needs.

use std::{io, sync::Arc};

use itertools::Itertools;
use sortyard_model::{Change, MAX_ANSWER_BYTES, Name, PluginVersion, Topology};

use crate::{
    checkpoint,
    disk::{Disk, FileName},
    engine::read_module,
    fault::Fault,
    journal::{
        fetch::{Fetch, Part, Unreadable},
        frame,
        scan::Scan,
        segment::{FIRST_OFFSET, SegmentHeader},
    },
    ledger::Pins,
    replay::{Replayed, triage},
    state::{
        QueueId,
        entry::{Entry, Seq},
    },
};

#[derive(Debug, Default)]
pub struct Findings {
    pub queues: usize,
    /// Those that are whole, counted once for each queue that holds them.
    pub messages: u64,
    pub faults: Vec<Fault>,
    pub lost: Vec<LostMessage>,
    /// Part of the journal cannot be replayed, so `lost` may not be all.
    pub has_lost_records: bool,
    pub lost_modules: Vec<LostModule>,
}

/// A version of a plugin whose module cannot be read.
#[derive(Debug)]
pub struct LostModule {
    pub plugin: Name,
    pub version: u32,
    pub is_live: bool,
}

/// A message that a queue holds, and that cannot be read.
#[derive(Debug)]
pub struct LostMessage {
    pub queue: Name,
    /// Known if only its body is damaged.
    pub id: Option<String>,
    pub file: String,
    pub offset: u32,
}

pub struct Audit {
    pub findings: Findings,
    pub replayed: Replayed,
    pub lost: Vec<(QueueId, Seq)>,
}

impl Audit {
    pub fn of(disk: &Arc<dyn Disk>) -> io::Result<Self> {
        let replayed = Replayed::read(&**disk, None)?;
        let mut findings =
            Findings { queues: replayed.state.queues.len(), faults: replayed.faults.clone(), ..Findings::default() };
        let mut check =
            |name: FileName, outcome: io::Result<()>| triage(&name, outcome).map(|it| findings.faults.extend(it.err()));
        for name in FileName::CHECKPOINTS {
            check(name.clone(), disk.open(&name).and_then(|file| checkpoint::load(&*file)).map(drop))?;
        }
        for name in replayed.state.topology.modules().into_iter().map(FileName::Module) {
            check(name.clone(), read_module(&**disk, &name).map(drop))?;
        }
        let is_lost = |hash: &String| findings.faults.iter().any(|fault| fault.file == FileName::Module(hash.clone()));
        for (name, record) in &replayed.state.topology.plugins {
            for lost in record.versions().filter(|it| is_lost(&it.sha256)) {
                let (version, is_live) = (lost.version, lost.sha256 == record.live.sha256);
                findings.lost_modules.push(LostModule { plugin: name.clone(), version, is_live });
            }
        }
        let is_missing = |number: u32| {
            number >= replayed.checkpoint.segment && !replayed.files.contains_key(&FileName::Segment(number))
        };
        findings.has_lost_records = !replayed.strays.gaps.is_empty()
            || replayed.faults.iter().filter_map(|fault| fault.file.segment()).any(is_missing);
        let mut audit = Self { findings, replayed, lost: Vec::new() };
        audit.check_segments(&**disk)?;
        audit.check_messages(disk)?;
        audit.findings.faults = audit.findings.faults.into_iter().unique_by(Fault::to_string).collect();
        Ok(audit)
    }

    /// Replay has read only what follows the checkpoint.
    fn check_segments(&mut self, disk: &dyn Disk) -> io::Result<()> {
        let Replayed { state, head, checkpoint, files, .. } = &self.replayed;
        let (live, tip) = (state.live_bytes(), head.tip.position);
        for number in
            files.keys().filter_map(FileName::segment).filter(|it| *it >= checkpoint.segment || live.contains_key(it))
        {
            let name = FileName::Segment(number);
            let file = disk.open_direct(&name)?;
            self.findings.faults.extend(triage(&name, SegmentHeader::read(&*file, number))?.err());
            let end =
                if number == tip.segment { tip.offset } else { head.segment_ends.get(&number).copied().unwrap_or(0) };
            let mut scan =
                Scan::new(&*file, frame::salt(state.topology.hash_key, number), FIRST_OFFSET, None, end, end)?;
            while let Some(found) = scan.next()? {
                self.findings.faults.extend(found.fault(number));
            }
        }
        Ok(())
    }

    fn check_messages(&mut self, disk: &Arc<dyn Disk>) -> io::Result<()> {
        let mut pins = Pins::new(disk.clone());
        for (&id, queue) in &self.replayed.state.queues {
            for step in crate::state::shelf::in_steps(queue.shelf.iter(), 1024, MAX_ANSWER_BYTES) {
                let mut fetch = Fetch::default();
                step.iter().for_each(|(_, Entry { place, .. })| pins.add(&mut fetch, *place));
                for ((seq, Entry { place, .. }), message) in step.into_iter().zip(fetch.read(Part::Whole)) {
                    match message {
                        Ok(_) => self.findings.messages += 1,
                        Err(Unreadable::Failed(cause)) => return Err(io::Error::other(cause)),
                        Err(Unreadable::Damaged(fault)) => {
                            let alone =
                                Fetch { places: vec![place], segments: fetch.segments.clone(), ..Fetch::default() };
                            let own_id = alone.read(Part::WithoutBody).remove(0).ok().map(|message| message.id.into());
                            let (file, offset) = (fault.file.to_string(), place.position.offset);
                            self.findings.lost.push(LostMessage {
                                queue: queue.name.clone(),
                                id: own_id,
                                file,
                                offset,
                            });
                            self.lost.push((id, seq));
                            if !self.findings.faults.iter().any(|known| known.file == fault.file) {
                                self.findings.faults.push(fault);
                            }
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

/// The changes that forget the shadows and earlier versions whose modules are lost. A live version stays, so that
/// messages which need it are refused and not let through.
pub fn dropping_lost_versions(topology: &Topology, is_lost: impl Fn(&FileName) -> bool) -> Vec<Change> {
    let is_whole = |version: &PluginVersion| !is_lost(&FileName::Module(version.sha256.clone()));
    let mut changes = Vec::new();
    for (name, old) in &topology.plugins {
        let mut record = (**old).clone();
        record.earlier.retain(is_whole);
        record.shadow = record.shadow.filter(is_whole);
        if record != **old {
            changes.push(Change::PutPlugin(name.clone(), Box::new(record)));
        }
    }
    changes
}
