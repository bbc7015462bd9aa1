//! hyper wakes an HTTP/1 connection whenever its handler takes a piece of the body, to read the next. After a body
//! that came whole there is none, and polling the connection for nothing takes a hundredth of a small request's CPU.

use std::{
    cell::Cell,
    future::poll_fn,
    pin::Pin,
    ptr,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

thread_local! {
    /// The connection that this thread is polling.
    static POLLED: Cell<*const Relay> = const { Cell::new(ptr::null()) };
    static HAS_WOKEN_ITSELF: Cell<bool> = const { Cell::new(false) };
}

struct Relay(Waker);

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if POLLED.get() == Arc::as_ptr(self) { HAS_WOKEN_ITSELF.set(true) } else { self.0.wake_by_ref() }
    }
}

/// Stands between a connection and the one task that polls it.
pub(super) struct Poller {
    relay: Arc<Relay>,
    waker: Waker,
}

impl Poller {
    pub async fn of_this_task() -> Self {
        let relay = Arc::new(Relay(poll_fn(|context| Poll::Ready(context.waker().clone())).await));
        Self { waker: relay.clone().into(), relay }
    }

    /// A connection that wakes itself meanwhile is woken once the poll has ended.
    pub fn poll<F: Future>(&self, connection: Pin<&mut F>) -> Poll<F::Output> {
        let _polling = Polling::begin(&self.relay);
        connection.poll(&mut Context::from_waker(&self.waker))
    }
}

/// Ends in a panic too, so that no later wake-up is taken for one during a poll.
struct Polling<'a>(&'a Relay);

impl<'a> Polling<'a> {
    fn begin(relay: &'a Relay) -> Self {
        POLLED.set(relay);
        Self(relay)
    }
}

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        POLLED.set(ptr::null());
        if HAS_WOKEN_ITSELF.take() {
            self.0.0.wake_by_ref();
        }
    }
}

/// `work` gives its outcome, and whether the connection that it runs in needs the wake-up that it may have caused.
pub(crate) fn only_if_needed<T>(work: impl FnOnce() -> (T, bool)) -> T {
    let before = HAS_WOKEN_ITSELF.get();
    let (outcome, is_needed) = work();
    if !is_needed {
        HAS_WOKEN_ITSELF.set(before);
    }
    outcome
}

#[cfg(test)]
mod tests {
    use std::{
        pin::pin,
        sync::atomic::{AtomicUsize, Ordering::Relaxed},
    };

    use super::*;

    #[derive(Default)]
    struct Count(AtomicUsize);

    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    /// How often the task is woken by one poll in which `work` gets the connection's waker.
    fn wakes(work: fn(&Waker)) -> usize {
        let count = Arc::new(Count::default());
        let connection = pin!(poll_fn(|context| {
            work(context.waker());
            Poll::<()>::Pending
        }));
        let task = pin!(async { Poller::of_this_task().await.poll(connection) });
        assert_eq!(task.poll(&mut Context::from_waker(&count.clone().into())), Poll::Ready(Poll::Pending));
        count.0.load(Relaxed)
    }

    #[test]
    fn only_the_needless_wake_up_is_dropped() {
        fn needless(waker: &Waker) {
            only_if_needed(|| (waker.wake_by_ref(), false));
        }
        assert_eq!(wakes(needless), 0);
        assert_eq!(wakes(Waker::wake_by_ref), 1);
        assert_eq!(wakes(|waker| only_if_needed(|| (waker.wake_by_ref(), true))), 1);
        assert_eq!(wakes(|waker| [Waker::wake_by_ref, needless].iter().for_each(|wake| wake(waker))), 1);
        // As from the task of an HTTP/2 stream.
        assert_eq!(wakes(|waker| std::thread::scope(|scope| _ = scope.spawn(|| needless(waker)))), 1);
    }
}
