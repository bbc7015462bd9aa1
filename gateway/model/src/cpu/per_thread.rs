use std::cell::Cell;

use crossbeam_utils::CachePadded;

thread_local! {
    /// Threads that serve no requests share the first one's.
    static NUMBER: Cell<usize> = const { Cell::new(0) };
}

/// From now on this thread has the `nth` of each [`PerThread`].
pub(crate) fn count_as(nth: usize) {
    NUMBER.set(nth);
}

/// One for each request thread, on cache lines of its own, so that they do not take these from each other.
#[derive(Debug)]
pub struct PerThread<T>(Box<[CachePadded<T>]>);

impl<T> PerThread<T> {
    pub fn new(make: impl Fn() -> T) -> Self {
        Self((0..super::count()).map(|_| make().into()).collect())
    }

    pub fn map<U>(&self, make: impl Fn(&T) -> U) -> PerThread<U> {
        PerThread(self.iter().map(|own| make(own).into()).collect())
    }

    pub fn own(&self) -> &T {
        &self.0[NUMBER.get() % self.0.len()]
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|padded| &**padded)
    }
}
