//! A lone publisher does the journal's work itself. There is no journal thread here, so nobody else could.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use futures_util::FutureExt;
use sortyard_model::*;
use tokio::runtime::{Builder, Runtime};

use super::rig::*;
use crate::engine::Engine;

const EARLIER: u32 = 5;

fn after_lone_commits() -> (Rig, Arc<Engine>, Runtime) {
    let mut rig = Rig::new(0, 1 << 20);
    let engine = rig.open().unwrap();
    put_queues(&engine, &["a"]);
    (0..EARLIER).for_each(|number| _ = commit(&engine, vec![publish(number, 100, &["a"])]).unwrap());
    (rig, engine, Builder::new_multi_thread().worker_threads(1).build().unwrap())
}

fn one(number: u32) -> Transaction {
    Transaction { publishes: vec![publish(number, 100, &["a"])], ..Transaction::default() }
}

#[test]
fn its_answer_still_means_that_the_message_is_durable() {
    let (mut rig, engine, runtime) = after_lone_commits();
    let _inside = runtime.enter();
    engine.commit(one(EARLIER)).now_or_never().unwrap().unwrap();
    rig.disk.volume().cut_power();
    assert_eq!(contents(&rig.open().unwrap()).unwrap().len(), EARLIER as usize + 1);
}

#[test]
fn it_hears_of_a_failed_write_and_the_broker_recovers() {
    let (rig, engine, runtime) = after_lone_commits();
    let _inside = runtime.enter();
    rig.disk.volume().fails_one_in = Some(1);
    engine.commit(one(EARLIER)).now_or_never().unwrap().unwrap_err();
    rig.disk.volume().fails_one_in = None;
    engine.reload(1).unwrap();
    assert_eq!(contents(&engine).unwrap().len(), EARLIER as usize);
    finish(&engine, engine.commit(one(EARLIER))).unwrap();
}

#[test]
fn a_stalled_disk_holds_up_no_other_task_of_its_thread() {
    let (rig, engine, runtime) = after_lone_commits();
    let (stall, (tell, told)) = (rig.disk.volume(), mpsc::channel());
    let committing = runtime.spawn(async move {
        tokio::spawn(async move { tell.send(()) });
        engine.commit(one(EARLIER)).now_or_never()
    });
    let other_task = told.recv_timeout(Duration::from_secs(30));
    drop(stall);
    assert_eq!(other_task, Ok(()));
    runtime.block_on(committing).unwrap().unwrap().unwrap();
}

#[test]
fn publishers_that_meet_share_a_sync_again() {
    let (_rig, engine, runtime) = after_lone_commits();
    let mut first = Box::pin(engine.commit(one(EARLIER)));
    assert!(first.as_mut().now_or_never().is_none());
    let _inside = runtime.enter();
    assert!(engine.commit(one(EARLIER + 1)).now_or_never().is_none());
    finish(&engine, first).unwrap();
    assert!(engine.commit(one(EARLIER + 2)).now_or_never().is_none());
}

#[test]
fn an_ack_leaves_the_write_for_a_lease_to_share() {
    let (_rig, engine, runtime) = after_lone_commits();
    let deliveries = finish(&engine, lease(&engine, "a", 1)).unwrap();
    let _inside = runtime.enter();
    assert!(engine.commit(settlement("a", &deliveries, Action::Ack)).now_or_never().is_none());
}
