//! Things that happen while a commit is on its way to the disk.

use std::{pin::pin, sync::mpsc, thread, time::Duration};

use futures_util::FutureExt;
use sortyard_model::*;

use super::rig::*;

#[test]
fn a_commit_that_finds_the_lock_held_lets_its_thread_go_on() {
    let engine = Rig::new(0, 1 << 20).open().unwrap();
    put_queues(&engine, &["a"]);
    let publishes = vec![publish(7, 100, &["a"])];
    let mut committing = pin!(engine.commit(Transaction { publishes, ..Transaction::default() }));
    thread::scope(|scope| {
        let (held, (poll, polled)) = (engine.lock().unwrap(), mpsc::channel());
        let committing = committing.as_mut();
        scope.spawn(move || poll.send(committing.now_or_never().is_none()));
        let is_pending = polled.recv_timeout(Duration::from_secs(30));
        drop(held);
        assert_eq!(is_pending, Ok(true));
    });
    finish(&engine, committing).unwrap();
    assert_eq!(consume(&engine, "a", 2), 1);
}

#[test]
fn a_message_that_is_leased_before_its_sync_is_handed_over_only_after_it() {
    for sync_fails in [false, true] {
        let mut rig = Rig::new(0, 1 << 20);
        let engine = rig.open().unwrap();
        put_queues(&engine, &["a"]);
        let publishes = vec![publish(7, 100, &["a"])];
        assert!(engine.commit(Transaction { publishes, ..Transaction::default() }).now_or_never().is_none());
        let mut leasing = pin!(lease(&engine, "a", 1));
        assert!(leasing.as_mut().now_or_never().is_none());
        if sync_fails {
            rig.disk.volume().dies_in = Some(2);
        }
        let numbers = finish(&engine, leasing).map(|it| it.iter().map(|it| number_of(&it.message)).collect::<Vec<_>>());
        assert_eq!(numbers.ok(), (!sync_fails).then_some(vec![7]));
    }
}

#[test]
fn the_cases_of_a_caller_who_leaves_are_offered_again_at_once() {
    let engine = Rig::new(0, 1 << 20).open().unwrap();
    put_queues(&engine, &["a"]);
    commit(&engine, vec![publish(0, 1, &["a"])]).unwrap();
    let deliveries = finish(&engine, lease(&engine, "a", 1)).unwrap();
    {
        let mut reject = pin!(engine.commit(settlement("a", &deliveries, Action::Reject { error: None })));
        assert!(reject.as_mut().now_or_never().is_none());
        assert!(finish(&engine, engine.try_cases()).unwrap().is_none());
    }
    assert_eq!(finish(&engine, engine.try_cases()).unwrap().unwrap().len(), 1);
}

#[test]
fn a_lease_that_ends_before_its_message_is_durable_costs_no_attempt() {
    let mut rig = Rig::new(0, 1 << 20);
    let engine = rig.open().unwrap();
    put_queues(&engine, &["a"]);
    let publishes = vec![publish(7, 100, &["a"])];
    assert!(engine.commit(Transaction { publishes, ..Transaction::default() }).now_or_never().is_none());
    let mut stalled = pin!(lease(&engine, "a", 1));
    assert!(stalled.as_mut().now_or_never().is_none());
    rig.time.pass(2 * 3_600_000);
    assert!(engine.tick());
    assert_eq!(finish(&engine, lease(&engine, "a", 1)).unwrap()[0].attempt, 1);
}

#[test]
fn one_message_does_not_keep_its_batch_in_memory() {
    let engine = Rig::new(0, 1 << 20).open().unwrap();
    put_queues(&engine, &["a"]);
    assert!(finish(&engine, lease(&engine, "a", 1)).unwrap().is_empty());
    let claim = Some(Claim { key: 1, fingerprint: None, window: Window::For(Span::from_secs(60)) });
    commit(&engine, (0..100).map(|number| Publish { claim, ..publish(number, 1_000, &["a"]) }).collect()).unwrap();
    let deliveries = finish(&engine, lease(&engine, "a", 100)).unwrap();
    assert_eq!(deliveries.len(), 1);
    assert!(deliveries[0].message.body.is_unique());
}

#[test]
fn a_scattered_batch_that_was_read_ahead_needs_no_disk() {
    let mut rig = Rig::new(0, 1 << 20);
    let engine = rig.open().unwrap();
    put_queues(&engine, &["a"]);
    let mut publishes: Vec<_> = (0..90).map(|number| publish(number, 2_000, &["a"])).collect();
    publishes.iter_mut().zip([2, 1, 0].into_iter().cycle()).for_each(|(it, priority)| it.message.priority = priority);
    commit(&engine, publishes).unwrap();
    let request =
        LeaseRequest { max: 30, wait: Span::default(), lease: Span::from_secs(60), budget: &Budget::new(Size::mib(1)) };
    assert!(finish(&engine, engine.lease(&name("a"), request)).unwrap().1);
    engine.read_ahead(&name("a"), 30);

    rig.disk.volume().damage(&crate::disk::FileName::Segment(1), |bytes| bytes.fill(0));
    let next = finish(&engine, lease(&engine, "a", 30)).unwrap();
    assert!(next.iter().map(|it| number_of(&it.message)).eq((1..90).step_by(3)));
    assert!(finish(&engine, lease(&engine, "a", 30)).is_err());
}
