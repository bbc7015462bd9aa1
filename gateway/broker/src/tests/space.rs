//! Full disks, space that is given back, and the bound on dedup keys.

use sortyard_model::*;

use super::rig::*;
use crate::{
    disk::{Disk, FileName},
    engine::Engine,
};

const SEGMENT: u32 = 256 << 10;

/// Publishes until the broker refuses, and gives how many it took.
fn fill(engine: &Engine) -> usize {
    for batch in 0.. {
        match commit(engine, (0..10).map(|nth| publish(batch * 10 + nth, 1000, &["a"])).collect()) {
            Ok(_) if batch % 20 == 0 => drop(engine.do_chores().unwrap()),
            Ok(_) => {}
            Err(error) => {
                assert_eq!(error.code, Code::DiskFull);
                return batch as usize * 10;
            }
        }
    }
    unreachable!()
}

fn park(case: Case) -> Resolution {
    Resolution { queue: case.queue, token: case.token, disposal: Disposal::Park(case.message) }
}

/// One at a time, which costs the most space.
fn drain(engine: &Engine) -> usize {
    let mut count = 0;
    while consume(engine, "a", 1) == 1 {
        count += 1;
        if count % 200 == 0 {
            let _ = engine.do_chores();
        }
    }
    engine.do_chores().unwrap();
    count
}

#[test]
fn on_a_full_disk_consumers_go_on_and_publishing_resumes() {
    let mut rig = Rig::new(0, SEGMENT);
    rig.disk.volume().capacity = 4 << 20;
    let engine = rig.open().unwrap();
    put_queues(&engine, &["a"]);
    for _ in 0..2 {
        let taken = fill(&engine);
        assert!(taken > 2_500, "only {taken} fitted");
        assert_eq!(engine.lock().unwrap().check_room(0).unwrap_err().code, Code::DiskFull);
        assert_eq!(drain(&engine), taken);
    }
}

#[test]
fn no_publish_is_refused_while_there_is_room() {
    for (most, every) in [4 << 20, 5_000_000].into_iter().flat_map(|most| [1, 7, 50, 170].map(|every| (most, every))) {
        let mut rig = Rig::new(0, SEGMENT);
        rig.tuning.max_disk = Some(most);
        let engine = rig.open().unwrap();
        put_queues(&engine, &["a"]);
        for number in (0..).take_while(|&number| commit(&engine, vec![publish(number, 4_000, &["a"])]).is_ok()) {
            if number % every == 0 {
                engine.measure_space().unwrap();
            }
        }
        assert_eq!(engine.measure_space().unwrap().room, 0, "of {most}, measured every {every}");
    }
}

#[test]
fn space_is_short_when_publishers_have_less_than_two_segments() {
    let mut rig = Rig::new(0, SEGMENT);
    let engine = rig.open().unwrap();
    engine.do_chores().unwrap();
    let (used, segment) = (rig.disk.volume().used(), u64::from(SEGMENT));
    let is_short = |beyond_the_reserve: u64| {
        rig.disk.volume().capacity = used + beyond_the_reserve;
        engine.do_chores().unwrap()
    };
    assert_eq!([3 * segment, segment, 3 * segment].map(is_short), [false, true, false]);
}

#[test]
fn a_reserve_that_has_grown_too_large_goes_before_publishers_need_its_space() {
    let mut rig = Rig::new(0, SEGMENT);
    let engine = rig.open().unwrap();
    put_queues(&engine, &["a"]);
    commit(&engine, (0..4_000).map(|number| publish(number, 1, &["a"])).collect()).unwrap();
    let reserve = || {
        engine.do_chores().unwrap();
        Disk::open(&rig.disk, &FileName::Reserve).unwrap().length().unwrap()
    };
    let large = reserve();
    assert_eq!(consume(&engine, "a", 4_000), 4_000);
    assert_eq!(reserve(), large, "with plenty of room it is left alone");
    let used = rig.disk.volume().used();
    rig.disk.volume().capacity = used + 100_000;
    assert!(reserve() < large - 100_000);
    for number in 0..180 {
        commit(&engine, vec![publish(number, 1_000, &["a"])]).unwrap();
    }
}

#[test]
fn the_reserve_outlasts_another_program_filling_the_disk() {
    let mut rig = Rig::new(0, SEGMENT);
    let engine = rig.open().unwrap();
    put_queues(&engine, &["a"]);
    (0..30).for_each(|batch| {
        drop(commit(&engine, (0..100).map(|nth| publish(batch * 100 + nth, 1000, &["a"])).collect()).unwrap())
    });
    engine.do_chores().unwrap();
    let used = rig.disk.volume().used();
    rig.disk.volume().capacity = used;
    engine.do_chores().unwrap();
    assert_eq!(commit(&engine, vec![publish(0, 10, &["a"])]).unwrap_err().code, Code::DiskFull);
    assert_eq!(drain(&engine), 3_000);
    commit(&engine, vec![publish(0, 10, &["a"])]).unwrap();
}

#[test]
fn a_checkpoint_borrows_from_the_reserve_little_more_than_one_copy() {
    let mut rig = Rig::new(0, SEGMENT);
    let engine = rig.open().unwrap();
    put_queues(&engine, &["a"]);
    commit(&engine, (0..10_000).map(|number| publish(number, 1, &["a"])).collect()).unwrap();
    engine.checkpoint_now().unwrap();
    engine.do_chores().unwrap();
    let used = rig.disk.volume().used();
    rig.disk.volume().capacity = used;
    let length = |name| Disk::open(&rig.disk, &name).unwrap().length().unwrap();
    let (reserve, copy) = (length(FileName::Reserve), length(FileName::CHECKPOINTS[0].clone()));
    engine.checkpoint_now().unwrap();
    let borrowed = reserve - length(FileName::Reserve);
    assert!((copy..copy * 3 / 2).contains(&borrowed), "{borrowed} for a copy of {copy}");
}

#[test]
fn a_few_parked_and_delayed_messages_do_not_keep_the_journal() {
    let mut rig = Rig::new(0, 16 << 10);
    let engine = rig.open().unwrap();
    put_queues(&engine, &["a"]);
    for batch in 0..400 {
        let mut publishes: Vec<_> = (0..10).map(|nth| publish(batch * 10 + nth, 1000, &["a"])).collect();
        if batch % 20 == 0 {
            publishes[0].due = Due::After(Span::from_secs(365 * 86_400));
        }
        commit(&engine, publishes).unwrap();
        consume(&engine, "a", 10);
        engine.do_chores().unwrap();
        let files = Disk::list(&rig.disk).unwrap();
        let used: u64 = files.iter().filter(|(name, _)| *name != FileName::Reserve).map(|(_, length)| length).sum();
        assert!(used < 16 * (16 << 10), "{used} bytes after batch {batch}");
    }
    rig.disk.volume().cut_power();
    assert_eq!(
        contents(&rig.open().unwrap()).unwrap(),
        (0..20).map(|nth| ("a".to_string(), nth * 200, false)).collect()
    );
}

#[test]
fn at_the_bound_publishers_are_refused_and_no_key_is_forgotten() {
    let mut rig = Rig::new(0, SEGMENT);
    rig.tuning.dedup_keys = 3;
    let engine = rig.open().unwrap();
    put_queues(&engine, &["a"]);
    let keyed = |key: u128| {
        let claim = Some(Claim { key, fingerprint: None, window: Window::default() });
        commit(&engine, vec![Publish { claim, ..publish(0, 1, &["a"]) }])
            .and_then(|mut it| it.outcomes.remove(0))
            .map_err(|it| it.code)
    };
    assert_eq!(
        [1, 2, 3, 4, 1].map(keyed),
        [Ok(Outcome::Stored), Ok(Outcome::Stored), Ok(Outcome::Stored), Err(Code::Overloaded), Ok(Outcome::Duplicate)]
    );
    // The keys that have ended make room at once, without waiting for housekeeping.
    rig.time.pass(601_000);
    assert_eq!([4, 1].map(keyed), [Ok(Outcome::Stored); 2]);
}

#[test]
fn a_program_that_takes_each_freed_byte_does_not_get_the_reserve() {
    let mut rig = Rig::new(0, SEGMENT);
    let engine = rig.open().unwrap();
    put_queues(&engine, &["a"]);
    commit(&engine, (0..2_000).map(|number| publish(number, 1000, &["a"])).collect()).unwrap();
    engine.do_chores().unwrap();
    for _ in 0..200 {
        let used = rig.disk.volume().used();
        rig.disk.volume().capacity = used;
        assert_eq!(consume(&engine, "a", 10), 10);
    }
}

#[test]
fn messages_that_expire_on_a_full_disk_can_all_be_redriven_and_consumed() {
    (0..6).for_each(|step| expire_on_a_full_disk((4 << 20) + step * 47_000));
}

fn expire_on_a_full_disk(capacity: u64) {
    let mut rig = Rig::new(0, SEGMENT);
    rig.disk.volume().capacity = capacity;
    let engine = rig.open().unwrap();
    let settings = QueueSettings { ttl: Some(Span::from_secs(1)), ..QueueSettings::default() };
    finish(&engine, engine.change(0, &[Change::PutQueue(name("a"), Box::new(settings))])).unwrap();
    let (taken, mut consumed) = (fill(&engine), 0);
    for _ in 0..100 {
        rig.time.pass(2_000);
        while engine.tick() {}
        let cases = finish(&engine, engine.try_cases()).unwrap().unwrap_or_default();
        finish(&engine, engine.resolve(cases.into_iter().map(park).collect())).unwrap();
        engine.redrive(&name("a"), &Redrive { state: State::Dead, ..Redrive::default() }).unwrap();
        consumed += consume(&engine, "a", 1_000);
        let _ = engine.do_chores();
    }
    assert_eq!(consumed, taken, "of {capacity} bytes");
}

#[test]
fn parking_leaves_the_room_that_another_queue_needs_to_expire() {
    let mut rig = Rig::new(0, SEGMENT);
    rig.disk.volume().capacity = 6 << 20;
    let engine = rig.open().unwrap();
    let settings = QueueSettings { ttl: Some(Span::from_secs(60)), ..QueueSettings::default() };
    finish(&engine, engine.change(0, &[Change::PutQueue(name("expiring"), Box::new(settings))])).unwrap();
    put_queues(&engine, &["a"]);
    commit(&engine, (0..16_000).map(|number| publish(number, 1, &["expiring"])).collect()).unwrap();
    fill(&engine);
    loop {
        let reject =
            settlement("a", &finish(&engine, lease(&engine, "a", 10)).unwrap(), Action::Reject { error: None });
        let cases = finish(&engine, engine.commit(reject)).unwrap().cases;
        engine.measure_space().unwrap();
        let resolved = finish(&engine, engine.resolve(cases.into_iter().map(park).collect())).unwrap();
        if resolved.outcomes[0].is_err() {
            break;
        }
    }
    rig.time.pass(61_000);
    while engine.tick() {}
    engine.flush().unwrap();
    engine.checkpoint_now().unwrap();
}

#[test]
fn long_errors_do_not_keep_housekeeping_busy() {
    let engine = Rig::new(0, 16 << 10).open().unwrap();
    put_queues(&engine, &["a"]);
    commit(&engine, (0..500).map(|number| publish(number, 10, &["a"])).collect()).unwrap();
    let nack = Action::Nack { error: Some("e".repeat(1024)), delay: Some(Span::from_secs(60)) };
    finish(&engine, engine.commit(settlement("a", &finish(&engine, lease(&engine, "a", 500)).unwrap(), nack))).unwrap();
    engine.checkpoint_now().unwrap();
    for number in 0..10 {
        commit(&engine, vec![publish(number, 10, &["a"])]).unwrap();
        engine.do_chores().unwrap();
    }
    assert_eq!((engine.metrics().checkpoints.get(), engine.metrics().compacted_bytes.get()), (1, 0));
}

#[test]
fn a_few_payloads_that_many_queues_share_do_not_keep_their_segments() {
    let (mut rig, names) = (Rig::new(0, 16 << 10), (0..12).map(|nth| format!("q{nth}")).collect::<Vec<_>>());
    let (engine, queues) = (rig.open().unwrap(), names.iter().map(String::as_str).collect::<Vec<_>>());
    put_queues(&engine, &queues);
    for round in 0..30 {
        let delayed = Publish { due: Due::After(Span::from_secs(1 << 20)), ..publish(round, 1000, &queues) };
        commit(&engine, vec![delayed, publish(1_000 + round, 15_000, &["q0"])]).unwrap();
        consume(&engine, "q0", 1);
    }
    for _ in 0..40 {
        rig.time.pass(10_000);
        engine.do_chores().unwrap();
    }
    let files = Disk::list(&rig.disk).unwrap();
    assert!(files.iter().filter_map(|(name, _)| name.segment()).count() < 12, "{files:?}");
    assert_eq!(contents(&engine).unwrap().len(), 30 * 12);
}
