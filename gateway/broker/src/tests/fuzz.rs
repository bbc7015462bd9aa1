//! Mutated records and checkpoints, with their checksums made right so that the readers behind them are reached.

use sortyard_model::*;

use super::{for_each_seed, rig::*};
use crate::{
    checkpoint,
    journal::{checksum, payload},
    state::{Record, State},
};

fn mutate(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    for _ in 0..random.u8(1..4) {
        let at = random.usize(..bytes.len());
        match random.u8(..6) {
            0 => bytes[at] = [0, 1, 0x7f, 0x80, 0xff][random.usize(..5)],
            1 => drop(bytes.splice(at..at, [0xff; 9].into_iter().take(random.usize(1..10)))),
            2 if bytes.len() > 1 => drop(bytes.drain(at..=at)),
            3 => bytes[at] = bytes[at].wrapping_add(1),
            _ => bytes[at] = random.u8(..),
        }
    }
}

/// A checkpoint, and the records that follow it, with every kind of entry.
fn samples() -> (Vec<u8>, Vec<u8>) {
    let engine = Rig::new(0, 1 << 20).open().unwrap();
    put_queues(&engine, &["a"]);
    let varied = |number: u32| {
        let mut publish = publish(number, 10, &["a"]);
        match number % 8 {
            0 => publish.due = Due::After(Span::from_secs(9)),
            1 => publish.due = Due::At(Timestamp(u64::MAX >> 20)),
            2 | 3 => publish.message.order_key = Some("key".into()),
            4 => publish.claim = Some(Claim { key: number.into(), fingerprint: None, window: Window::default() }),
            5 => publish.ttl = Some(Span::from_secs(9)),
            _ => {}
        }
        publish
    };
    commit(&engine, (0..24).map(varied).collect()).unwrap();
    let deliveries = finish(&engine, lease(&engine, "a", 4)).unwrap();
    let mut stored = Vec::new();
    engine.snapshot(|_| ()).unwrap().0.write(&mut stored).unwrap();
    let transaction = Transaction {
        publishes: (24..32).map(varied).collect(),
        ..settlement("a", &deliveries, Action::Reject { error: None })
    };
    assert!(futures_util::FutureExt::now_or_never(engine.commit(transaction)).is_none());
    (stored, engine.lock().unwrap().group.records.clone())
}

/// Whatever was accepted can be walked, counted and taken apart.
fn exercise(mut state: State) {
    for queue in state.queues.values_mut() {
        queue.stats(0);
        for (seq, _) in queue.shelf.clone().iter() {
            queue.set(seq, None);
        }
        assert_eq!((queue.shelf.len(), queue.sums.live.len(), queue.stats(0)), (0, 0, QueueStats::default()));
    }
}

#[test]
fn the_checkpoint_reader_takes_any_bytes() {
    let (stored, _) = samples();
    let (mut blocks, mut rest) = (Vec::new(), &stored[16..]);
    while let Some((header, after)) = rest.split_first_chunk::<8>() {
        let (block, after) = after.split_at(u32::from_le_bytes(*header.first_chunk().unwrap()) as usize);
        blocks.push(block.to_vec());
        rest = after;
    }
    for_each_seed(5_000, |seed| {
        let (mut random, mut blocks, mut bytes, mut chain) =
            (fastrand::Rng::with_seed(seed), blocks.clone(), stored[..16].to_vec(), 0);
        let chosen = blocks.len() - 1 - random.usize(..blocks.len());
        mutate(&mut blocks[chosen], &mut random);
        for block in blocks {
            chain = checksum(&block, chain.into());
            bytes.extend([&(block.len() as u32).to_le_bytes()[..], &chain.to_le_bytes(), &block].concat());
        }
        checkpoint::read(&bytes[..]).into_iter().for_each(|(_, state)| exercise(state));
    });
}

#[test]
fn the_record_reader_takes_any_bytes() {
    let (stored, records) = samples();
    for_each_seed(3_000, |seed| {
        let (mut state, mut records) = (checkpoint::read(&stored[..]).unwrap().1, records.clone());
        mutate(&mut records, &mut fastrand::Rng::with_seed(seed));
        let mut rest = &records[..];
        while let Some((record, after)) = Record::take(rest) {
            let _ = state.apply(record);
            rest = after;
        }
        exercise(state);
    });
}

#[test]
fn a_changed_payload_never_reads_as_a_message() {
    let (message, mut whole) = (publish(1, 40, &[]).message, Vec::new());
    payload::encode(&message, &mut whole);
    for_each_seed(20_000, |seed| {
        let mut bytes = whole.clone();
        mutate(&mut bytes, &mut fastrand::Rng::with_seed(seed));
        let bytes = bytes::Bytes::from(bytes);
        assert!(
            payload::Payload::starting(&bytes)
                .and_then(|it| Some(sortyard_model::Message {
                    body: bytes.slice_ref(it.body()?),
                    ..it.without_body()?
                }))
                .is_none_or(|read| read == message)
        );
    });
}
