//! Reads a data directory into a state, and writes nothing. It goes on past damage and lists it, so that
//! starting, `verify` and `repair` all see the same.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    ops::Range,
};

use crate::{
    checkpoint::{self, Head},
    disk::{Cursor, Disk, FileName},
    fault::Fault,
    journal::{
        Position, Tip,
        blocks::BlockReader,
        frame,
        scan::{Found, Scan},
        seal,
        segment::{FIRST_OFFSET, SegmentHeader},
    },
    state::{
        QueueId, Record, State,
        entry::{Entry, Seq},
    },
};

pub struct Replayed {
    pub state: State,
    /// As of the end of the journal.
    pub head: Head,
    /// Where the older copy of the checkpoint needs the journal from.
    pub checkpoint: Position,
    pub files: BTreeMap<FileName, u64>,
    /// The part of the last segment that reads well but may never have been synced.
    pub unproven: Range<u32>,
    /// The frame that a crash tore, after the end.
    pub torn: Range<u32>,
    pub faults: Vec<Fault>,
    /// Damage to one copy of the checkpoint, which costs nothing while the other is whole.
    pub spare_faults: Vec<Fault>,
    pub strays: Strays,
}

/// What damage has cut off from its queue.
#[derive(Default)]
pub struct Strays {
    /// Parts of segments whose records are lost.
    pub gaps: Vec<(u32, Range<u32>)>,
    /// Payloads that a record after a gap has accounted for.
    pub placed: BTreeSet<Position>,
    /// Entries of queues whose creation is lost.
    pub entries: BTreeMap<(QueueId, Seq), Entry>,
}

/// Damage becomes a fault. Any other failure, a newer format among them, is an error that names the file.
pub fn triage<T>(file: &FileName, outcome: io::Result<T>) -> io::Result<Result<T, Fault>> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Err(Fault::missing(file.clone()))),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(Err(Fault::new(file.clone(), error))),
        Err(error) => Err(io::Error::new(error.kind(), format!("{file}: {error}"))),
    }
}

pub fn read_checkpoint_head(disk: &dyn Disk, name: &FileName) -> io::Result<Head> {
    BlockReader::new(Cursor::new(&*disk.open(name)?))?.read()
}

/// Where a segment ends, if the next one is there to say so. What is wrong with that one is found in its turn.
fn following_end(disk: &dyn Disk, number: u32) -> io::Result<Option<u32>> {
    use io::ErrorKind::{InvalidData, NotFound, Unsupported};
    match disk.open(&FileName::Segment(number + 1)).and_then(|file| SegmentHeader::read(&*file, number + 1)) {
        Err(error) if matches!(error.kind(), InvalidData | NotFound | Unsupported) => Ok(None),
        header => header.map(|header| Some(header.previous_end)),
    }
}

impl Replayed {
    /// `trusted` is how far the journal was synced, if this process knows that. Frames after it are passed over.
    pub fn read(disk: &dyn Disk, trusted: Option<Position>) -> io::Result<Self> {
        let mut replayed = Self::from_checkpoint(disk)?;
        let sealed =
            triage(&FileName::Seal, seal::read(disk))?.map_err(|fault| replayed.faults.push(fault)).unwrap_or_default();
        let start = replayed.head.tip.position;
        let newest = replayed.files.keys().filter_map(FileName::segment).max();
        let last = newest.unwrap_or(0).max(sealed.segment).max(start.segment);
        replayed.head.segment_ends.split_off(&start.segment);
        for number in start.segment + u32::from(start.offset == 0)..=last {
            let name = FileName::Segment(number);
            if let Err(fault) = triage(&name, replayed.read_segment(disk, number, sealed, trusted))? {
                replayed.faults.push(fault);
            }
        }
        replayed.check_lengths();
        Ok(replayed)
    }

    fn from_checkpoint(disk: &dyn Disk) -> io::Result<Self> {
        let (mut loaded, mut oldest, mut spare_faults) = (None, None, Vec::new());
        for name in &FileName::CHECKPOINTS {
            let head = match loaded {
                None => disk.open(name).and_then(|file| checkpoint::load(&*file)).map(|it| loaded.insert(it).0.clone()),
                Some(_) => read_checkpoint_head(disk, name),
            };
            match triage(name, head)? {
                Ok(head) => oldest = Some(head.tip.position.min(oldest.unwrap_or(head.tip.position))),
                Err(fault) => spare_faults.push(fault),
            }
        }
        let (Some((head, state)), Some(checkpoint)) = (loaded, oldest) else {
            let problem = format!(
                "both copies of the checkpoint are lost ({}; {}); restore a backup",
                spare_faults[0], spare_faults[1]
            );
            return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
        };
        let (files, (unproven, torn, faults, strays)) = (disk.list()?.into_iter().collect(), Default::default());
        Ok(Self { state, head, checkpoint, files, unproven, torn, faults, spare_faults, strays })
    }

    fn read_segment(
        &mut self,
        disk: &dyn Disk,
        number: u32,
        sealed: Position,
        trusted: Option<Position>,
    ) -> io::Result<()> {
        let (name, before) = (FileName::Segment(number), self.head.tip);
        let file = disk.open_direct(&name)?;
        match SegmentHeader::read(&*file, number) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => self.faults.push(Fault::new(name, error)),
            header => header.map(drop)?,
        }
        let offset = if before.position.segment == number { before.position.offset } else { FIRST_OFFSET };
        let following = following_end(disk, number)?;
        let trusted = trusted
            .filter(|end| end.segment <= number)
            .map(|end| if end.segment == number { end.offset } else { offset });
        let end = following.or(trusted);
        let synced = end.unwrap_or(if sealed.segment == number { sealed.offset } else { 0 }).max(offset);
        // After damage the frame before may be unknown, and the header's own checksum has to do.
        let chain = self.faults.is_empty().then_some(before.chain);
        let mut scan = Scan::new(
            &*file,
            frame::salt(self.state.topology.hash_key, number),
            offset,
            chain,
            synced,
            end.unwrap_or(u32::MAX),
        )?;
        while let Some(found) = scan.next()? {
            self.faults.extend(found.fault(number));
            match found {
                Found::Frame { header, records, .. } => {
                    self.head.time = header.time;
                    self.apply(number, records);
                }
                Found::Gap(range) => self.strays.gaps.push((number, range)),
            }
        }
        if before.position.segment != number && before.position.offset > 0 {
            self.head.segment_ends.insert(before.position.segment, before.position.offset);
        }
        self.head.tip =
            Tip { position: Position { segment: number, offset: scan.offset }, chain: scan.chain.unwrap_or(0) };
        (self.unproven, self.torn) = (scan.synced..scan.offset, scan.torn);
        Ok(())
    }

    fn apply(&mut self, segment: u32, mut records: &[u8]) {
        while !records.is_empty() {
            let Some((record, rest)) = Record::take(records) else {
                return self.faults.push(Fault::new(FileName::Segment(segment), "a record cannot be read"));
            };
            records = rest;
            if !self.faults.is_empty() {
                self.strays.note(&record);
            }
            if let Err((queue, seq, entry)) = self.state.apply(record) {
                self.strays.entries.insert((queue, seq), entry);
            }
        }
        self.state.deleted.clear();
    }

    /// Payloads before the checkpoint are checked when they are read, but their files have to be there in full.
    fn check_lengths(&mut self) {
        let tip = self.head.tip.position;
        for number in self.state.live_bytes().into_keys().chain((tip.offset > 0).then_some(tip.segment)) {
            let name = FileName::Segment(number);
            let end =
                if number == tip.segment { Some(tip.offset) } else { self.head.segment_ends.get(&number).copied() };
            let fault = match (self.files.get(&name), end) {
                (None, _) => Fault::missing(name),
                (Some(&length), Some(end)) if length < end.into() => {
                    Fault::new(name, format!("it is cut short, at byte {length} of {end}"))
                }
                _ => continue,
            };
            if !self.faults.contains(&fault) {
                self.faults.push(fault);
            }
        }
    }
}

impl Strays {
    fn note(&mut self, record: &Record) {
        match record {
            Record::Put(_, _, Entry { place, .. }) => {
                let Position { segment, offset } = place.position;
                if self.gaps.iter().any(|(number, range)| *number == segment && range.contains(&offset)) {
                    self.placed.insert(place.position);
                }
            }
            Record::Remove(queue, seq) => drop(self.entries.remove(&(*queue, *seq))),
            _ => {}
        }
    }
}
