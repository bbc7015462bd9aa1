//! A consistent copy of a running broker: a checkpoint, and the files that it refers to.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
};

use super::Engine;
use crate::{
    audit::dropping_lost_versions,
    disk::{Cursor, DiskFile, FileName},
    journal::seal,
};

const TAR_BLOCK: u64 = 512;

impl Engine {
    /// The checkpoint and the seal come last, so that an archive that was cut short never passes as whole.
    pub fn backup(&self, out: impl Write) -> io::Result<()> {
        let modules_stay = self.module_files.lock();
        let (mut snapshot, (live, pinned)) = self
            .snapshot(|ledger| {
                // The journal ends in the open group's segment, or in the one before if that is yet to be begun.
                let (live, last) = (ledger.state.live_bytes(), ledger.group.start.segment);
                let pins = live.keys().copied().chain([last - 1, last]).map(|number| (number, ledger.pins.pin(number)));
                let pinned: BTreeMap<_, _> = pins.collect();
                (live, pinned)
            })
            .map_err(io::Error::other)?;
        let is_missing = |name: &FileName| self.disk.open(name).is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
        let changes = dropping_lost_versions(&snapshot.topology, is_missing);
        if !changes.is_empty() {
            tracing::warn!(
                "the backup leaves out versions of plugins that are not live, and whose modules are missing"
            );
            snapshot.topology = snapshot.topology.with(&changes).into();
        }
        let open = |name: FileName| match self.disk.open(&name) {
            Ok(file) => Ok((file, name)),
            Err(error) => Err(io::Error::other(format!("{name}, a plugin's module: {error}"))),
        };
        let modules =
            snapshot.topology.modules().into_iter().map(FileName::Module).map(open).collect::<io::Result<Vec<_>>>()?;
        drop(modules_stay);

        let mut archive =
            Archive { out: io::BufWriter::with_capacity(1 << 20, out), time: snapshot.head.time.wall.0 / 1000 };
        let end = snapshot.head.tip.position;
        for (number, _pin) in
            pinned.into_iter().filter(|(number, _)| *number == end.segment || live.contains_key(number))
        {
            let length =
                if number == end.segment { Some(&end.offset) } else { snapshot.head.segment_ends.get(&number) };
            let name = FileName::Segment(number);
            let file = self.disk.open_direct(&name)?;
            archive.add_file(&name, &*file, length.map_or_else(|| file.length(), |&length| Ok(length.into()))?)?;
        }
        modules.iter().try_for_each(|(file, name)| archive.add_file(name, &**file, file.length()?))?;
        let mut counter = Counter(0);
        snapshot.clone().write(&mut counter)?;
        for name in &FileName::CHECKPOINTS {
            archive.add(name, counter.0, |out| snapshot.clone().write(out))?;
        }
        let seal = seal::bytes(end);
        archive.add(&FileName::Seal, seal.len() as u64, |out| out.write_all(&seal))?;
        archive.out.write_all(&[0; 2 * TAR_BLOCK as usize])?;
        archive.out.flush()
    }
}

/// A checkpoint is written as it is made, which the tar crate's builder can only do into a file that seeks.
struct Archive<W> {
    out: W,
    time: u64,
}

impl<W: Write> Archive<W> {
    fn add(&mut self, name: &FileName, length: u64, write: impl FnOnce(&mut W) -> io::Result<()>) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_path(name.to_string())?;
        header.set_size(length);
        header.set_mode(0o600);
        header.set_mtime(self.time);
        header.set_uid(0);
        header.set_gid(0);
        header.set_cksum();
        self.out.write_all(header.as_bytes())?;
        write(&mut self.out)?;
        self.out.write_all(&[0; TAR_BLOCK as usize][..(length.next_multiple_of(TAR_BLOCK) - length) as usize])
    }

    fn add_file(&mut self, name: &FileName, file: &dyn DiskFile, length: u64) -> io::Result<()> {
        self.add(name, length, |out| {
            match io::copy(&mut io::BufReader::with_capacity(1 << 20, Cursor::new(file)).take(length), out)? {
                copied if copied == length => Ok(()),
                _ => Err(io::Error::other(format!("{name} is cut short"))),
            }
        })
    }
}

struct Counter(u64);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
