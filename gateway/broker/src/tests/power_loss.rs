//! Crashes, power cuts and failing writes at every point. The journal is serial, so what comes back must be
//! exactly what was there after some call, and no earlier than the last one that anybody was told of.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use futures_util::{FutureExt, future::LocalBoxFuture};
use sortyard_model::*;

use super::{for_each_seed, rig::*, simulated_disk::Sabotage};
use crate::{
    disk::{Disk, FileName},
    engine::Engine,
    journal::{frame::HEADER_BYTES, seal},
    replay::Replayed,
};

const QUEUES: [&str; 3] = ["a", "b", "c"];

#[test]
fn nothing_acknowledged_is_lost_and_nothing_is_half_done() {
    for_each_seed(300, |seed| drop(run(seed, None)));
}

#[test]
fn a_commit_that_one_recovery_passed_over_does_not_come_back_in_the_next() {
    let numbers = |rig: &mut Rig| Vec::from_iter(contents(&rig.open().unwrap()).unwrap().into_iter().map(|it| it.1));
    let mut at_risk = 0;
    for seed in 0..20 {
        let mut rig = after_two_failed_syncs(seed);
        let mut not_restarted = Rig { disk: rig.disk.copy(), ..rig.clone() };
        not_restarted.disk.volume().cut_power();
        at_risk += usize::from(numbers(&mut not_restarted) == [1, 2]);

        assert_eq!(numbers(&mut rig), [1]);
        rig.disk.volume().cut_power();
        assert_eq!(numbers(&mut rig), [1], "seed {seed}");
    }
    assert!(at_risk > 0, "the second commit was never on the disk");
}

/// Message 2 reached the disk, though its sync failed. So did the sync of the zeros that were then written over its
/// header, which may leave them only in the cache.
fn after_two_failed_syncs(seed: u64) -> Rig {
    let mut rig = Rig::new(seed, 8 << 10);
    let engine = rig.open().unwrap();
    put_queues(&engine, &["a"]);
    commit(&engine, vec![publish(1, 100, &["a"])]).unwrap();
    let end = Replayed::read(&rig.disk, None).unwrap().head.tip.position;
    commit(&engine, vec![publish(2, 100, &["a"])]).unwrap();
    drop(engine);
    // A failed sync does not move the seal.
    seal::create(&rig.disk, end).unwrap();

    let segment = rig.disk.open(&FileName::Segment(end.segment)).unwrap();
    segment.write_at(&[&[0; HEADER_BYTES as usize]], end.offset.into()).unwrap();
    rig.disk.volume().fails_one_in = Some(1);
    segment.sync().unwrap_err();
    rig.disk.volume().fails_one_in = None;
    rig
}

#[test]
fn the_runs_reach_checkpoints_compaction_reuse_and_reloads() {
    let reached: BTreeSet<_> = (0..30).flat_map(|seed| run(seed, None)).collect();
    assert_eq!(Vec::from_iter(reached), ["checkpoint", "compaction", "crash in recovery", "reload", "spare"]);
}

#[test]
fn a_sync_that_is_left_out_is_caught() {
    for sabotage in [Sabotage::Journal, Sabotage::Drafts, Sabotage::Names] {
        let is_caught = |seed| catch_unwind(AssertUnwindSafe(|| run(seed, Some(sabotage)))).is_err();
        assert!((0..20).any(is_caught), "{sabotage:?} went unnoticed");
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
struct World {
    queues: BTreeSet<String>,
    contents: Contents,
    dedup_keys: BTreeSet<u32>,
}

enum Answer {
    Durable,
    Leased(&'static str, Vec<Delivery>),
    Cases(Vec<Case>),
}

struct Run {
    rig: Rig,
    engine: Arc<Engine>,
    /// After each call.
    history: Vec<World>,
    /// The last point of the history that a client knows to be durable.
    known: usize,
    /// The point at which each message was published.
    born: BTreeMap<u32, usize>,
    in_flight: Vec<(usize, LocalBoxFuture<'static, Result<Answer>>)>,
    held: Vec<(&'static str, Delivery)>,
    cases: Vec<Case>,
    receipts: BTreeSet<Receipt>,
    next_number: u32,
    reached: BTreeSet<&'static str>,
}

fn run(seed: u64, sabotage: Option<Sabotage>) -> BTreeSet<&'static str> {
    let mut rig = Rig::new(seed, [1 << 10, 3 << 10, 8 << 10][seed as usize % 3]);
    rig.disk.volume().sabotage = sabotage;
    let mut reached = BTreeSet::new();
    let engine = start(&mut rig, &mut reached);
    let (known, born, in_flight, held, cases, receipts, next_number) = Default::default();
    let mut run = Run {
        rig,
        engine,
        history: vec![World::default()],
        known,
        born,
        in_flight,
        held,
        cases,
        receipts,
        next_number,
        reached,
    };
    run.check();
    for _ in 0..250 {
        run.step();
    }
    run.crash();
    run.reached
}

/// Recovery itself is cut short, and fails, too.
fn start(rig: &mut Rig, reached: &mut BTreeSet<&'static str>) -> Arc<Engine> {
    loop {
        let is_risky = rig.random.u8(..3) == 0;
        rig.disk.volume().dies_in = is_risky.then(|| rig.random.u32(1..8));
        rig.disk.volume().fails_one_in = is_risky.then_some(6);
        match rig.open() {
            Ok(engine) => return engine,
            Err(error) => assert!(is_risky && error.kind() != std::io::ErrorKind::InvalidData, "{error}"),
        }
        reached.insert("crash in recovery");
        if rig.random.bool() {
            rig.disk.volume().cut_power();
        }
    }
}

fn claim(number: u32) -> Option<Claim> {
    Some(Claim {
        key: u128::from(number) * 0x9E37_79B9_7F4A_7C15,
        fingerprint: None,
        window: Window::For(Span::from_secs(1 << 30)),
    })
}

impl Run {
    fn step(&mut self) {
        let queue = QUEUES[self.rig.random.usize(..QUEUES.len())];
        let (mut world, engine) = (self.history.last().unwrap().clone(), self.engine.clone());
        match self.rig.random.u8(..100) {
            _ if !world.queues.contains(queue) => {
                world.queues.insert(queue.into());
                self.change(
                    world,
                    Change::PutQueue(
                        name(queue),
                        Box::new(QueueSettings { max_attempts: u32::MAX, ..Default::default() }),
                    ),
                );
            }
            0..20 => {
                let publishes = self.publishes(&mut world);
                self.commit(world, Transaction { publishes, ..Transaction::default() });
            }
            20..40 => self.call(world, async move { Ok(Answer::Leased(queue, lease(&engine, queue, 6).await?)) }),
            40..58 => self.settle(world, queue),
            58..63 => self.resolve(world),
            63 => {
                world.queues.remove(queue);
                world.contents.retain(|(holder, ..)| holder != queue);
                self.change(world, Change::DeleteQueue { name: name(queue), force: true });
            }
            64..66 => {
                let is_parked = |(holder, _, dead): &(String, u32, bool)| holder == queue && *dead;
                world.contents =
                    world.contents.into_iter().map(|it| (it.0.clone(), it.1, it.2 && !is_parked(&it))).collect();
                self.call(world, async move {
                    engine
                        .redrive(&name(queue), &Redrive { state: State::Dead, ..Redrive::default() })
                        .map(|_| Answer::Durable)
                });
            }
            66..88 => drop(engine.flush()),
            88..97 => self.chores(),
            97..99 => self.rig.time.pass(self.rig.random.u64(..5_000)),
            _ => self.crash(),
        }
        self.engine.tick();
        self.collect_answers();
        if self.rig.disk.volume().is_dead() {
            self.crash();
        } else if self.engine.lock().is_err() {
            self.recover_from_failure();
        }
        self.engine.measure_space().unwrap();
    }

    fn publishes(&mut self, world: &mut World) -> Vec<Publish> {
        let mut publishes = Vec::new();
        for _ in 0..self.rig.random.u8(1..4) {
            self.next_number += 1;
            let (number, random) = (self.next_number, &mut self.rig.random);
            let queues: Vec<_> =
                QUEUES.into_iter().filter(|it| world.queues.contains(*it) && random.u8(..5) < 2).collect();
            if queues.is_empty() {
                continue;
            }
            let mut publish = publish(number, random.usize(..700), &queues);
            match random.u8(..12) {
                0 => publish.due = Due::After(Span::from_secs(365 * 86_400)),
                1 => publish.message.priority = 7,
                2..5 => publish.claim = claim(number),
                _ => {}
            }
            world.dedup_keys.extend(publish.claim.map(|_| number));
            world.contents.extend(queues.iter().map(|queue| (queue.to_string(), number, false)));
            self.born.insert(number, self.history.len());
            publishes.push(publish);
        }
        publishes
    }

    fn settle(&mut self, mut world: World, queue: &'static str) {
        let held = self.held.extract_if(.., |(holder, _)| *holder == queue).map(|(_, delivery)| delivery);
        let key = |delivery: &Delivery| (queue.to_string(), number_of(&delivery.message), false);
        let deliveries: Vec<_> = held.filter(|delivery| world.contents.contains(&key(delivery))).collect();
        let transaction = match self.rig.random.u8(..10) {
            0 => settlement(queue, &deliveries, Action::Nack { error: Some("failed".into()), delay: None }),
            1 => settlement(queue, &deliveries, Action::Reject { error: None }),
            choice => {
                world.contents.retain(|it| !deliveries.iter().any(|delivery| key(delivery) == *it));
                let publishes = if choice < 4 { self.publishes(&mut world) } else { Vec::new() };
                Transaction { publishes, ..settlement(queue, &deliveries, Action::Ack) }
            }
        };
        self.commit(world, transaction);
    }

    fn resolve(&mut self, mut world: World) {
        let mut resolutions = Vec::new();
        for Case { queue, token, message, .. } in std::mem::take(&mut self.cases) {
            let number = number_of(&message);
            if !world.contents.remove(&(queue.to_string(), number, false)) {
                continue;
            }
            let free = world
                .queues
                .iter()
                .find(|it| !world.contents.iter().any(|(holder, held, _)| holder == *it && *held == number));
            let disposal = match free.filter(|it| **it != queue.as_str() && self.rig.random.bool()) {
                Some(target) => {
                    world.contents.insert((target.clone(), number, false));
                    Disposal::Forward(Publish { message, queues: Queues::from([name(target)]), ..Publish::default() })
                }
                None => {
                    world.contents.insert((queue.to_string(), number, true));
                    Disposal::Park(message)
                }
            };
            resolutions.push(Resolution { queue, token, disposal });
        }
        let engine = self.engine.clone();
        self.call(world, async move {
            assert!(engine.resolve(resolutions).await?.outcomes.iter().all(|outcome| *outcome == Ok(true)));
            Ok(Answer::Durable)
        });
    }

    fn commit(&mut self, world: World, transaction: Transaction) {
        let engine = self.engine.clone();
        self.call(world, async move {
            let committed = engine.commit(transaction).await?;
            assert_eq!(committed.stale, Vec::<Receipt>::new());
            Ok(Answer::Cases(committed.cases))
        });
    }

    /// Clients wait for a new queue before they use it, and forget what they held of a deleted one.
    fn change(&mut self, world: World, change: Change) {
        let engine = self.engine.clone();
        let revision = engine.lock().unwrap().state.topology.revision;
        self.call(world, async move { engine.change(revision, &[change]).await.map(|_| Answer::Durable) });
        let _ = self.engine.flush();
        self.collect_answers();
        let queues = &self.history.last().unwrap().queues;
        self.held.retain(|(queue, _)| queues.contains(*queue));
        self.cases.retain(|case| queues.contains(case.queue.as_str()));
    }

    fn call(&mut self, world: World, call: impl Future<Output = Result<Answer>> + 'static) {
        self.history.push(world);
        self.in_flight.push((self.history.len() - 1, call.boxed_local()));
        self.collect_answers();
    }

    fn collect_answers(&mut self) {
        for (point, mut call) in std::mem::take(&mut self.in_flight) {
            match call.as_mut().now_or_never() {
                None => self.in_flight.push((point, call)),
                Some(Err(error)) => assert!(self.engine.lock().is_err(), "a call failed for no reason: {error}"),
                Some(Ok(Answer::Durable)) => self.known = self.known.max(point),
                Some(Ok(Answer::Cases(cases))) => {
                    self.known = self.known.max(point);
                    self.cases.extend(cases);
                }
                Some(Ok(Answer::Leased(queue, deliveries))) => {
                    for delivery in deliveries {
                        // A consumer may see only what is durable.
                        self.known = self.known.max(self.born.get(&number_of(&delivery.message)).copied().unwrap_or(0));
                        assert!(self.receipts.insert(delivery.receipt.clone()), "a receipt was given out twice");
                        self.held.push((queue, delivery));
                    }
                }
            }
        }
    }

    fn chores(&mut self) {
        let _ = self.engine.do_chores();
        let metrics = self.engine.metrics();
        self.reached.extend((metrics.checkpoints.get() > 0).then_some("checkpoint"));
        self.reached.extend((metrics.compacted_bytes.get() > 0).then_some("compaction"));
        let files = self.rig.disk.list().unwrap();
        self.reached.extend(files.iter().any(|(name, _)| matches!(name, FileName::Spare(_))).then_some("spare"));
    }

    fn recover_from_failure(&mut self) {
        while self.rig.random.u8(..4) > 0 && !self.rig.disk.volume().is_dead() {
            match self.engine.reload(self.rig.random.u64(..)) {
                Ok(()) => {
                    self.reached.insert("reload");
                    self.in_flight.clear();
                    return self.check();
                }
                Err(error) => assert_ne!(error.kind(), std::io::ErrorKind::InvalidData, "{error}"),
            }
        }
        self.crash();
    }

    fn crash(&mut self) {
        self.in_flight.clear();
        if self.rig.random.u8(..3) > 0 {
            self.rig.disk.volume().cut_power();
        }
        self.engine = start(&mut self.rig, &mut self.reached);
        self.check();
    }

    fn check(&mut self) {
        let random = &mut self.rig.random;
        let (dies_in, fails_one_in) = (random.u32(1..150), [None, None, Some(25), Some(100)][random.usize(..4)]);
        (self.rig.disk.volume().dies_in, self.rig.disk.volume().fails_one_in) = (None, None);
        // Leases whose consumers are gone run out.
        self.rig.time.pass(2 * 3_600_000);
        let found = self.observe();
        let expected = &self.history[self.known..];
        assert!(expected.contains(&found), "found {found:?}\nbut clients were told of {:?}", expected[0]);
        (self.history, self.known) = (vec![found], 0);
        (self.born, self.held, self.cases) = Default::default();
        while let Some(cases) = finish(&self.engine, self.engine.try_cases()).unwrap() {
            self.cases.extend(cases);
        }
        (self.rig.disk.volume().dies_in, self.rig.disk.volume().fails_one_in) = (Some(dies_in), fails_one_in);
    }

    /// Syncs nothing, so that a second crash can undo what recovery has failed to make durable.
    fn observe(&self) -> World {
        let queues = self.engine.topology.borrow().queues.keys().map(Name::to_string).collect();
        let contents = contents(&self.engine).unwrap();
        let ledger = self.engine.lock().unwrap();
        let is_remembered =
            |number: &u32| ledger.state.dedup.get(claim(*number).unwrap().key, ledger.now.moment).is_some();
        World { queues, contents, dedup_keys: (1..=self.next_number).filter(is_remembered).collect() }
    }
}
