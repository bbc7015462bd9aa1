//! Calls hooks, and turns their answers into the model's.

use sortyard_model::{Cause, Destination, Edit, Fate, Hook, Identity, Recovery, Span, Verdict};
use wasmtime::{
    Store,
    component::{Instance, Resource},
};

use super::{
    Setup, State,
    wit::{
        exports::sortyard::plugin::{configure, dead_letter, dedup, exhausted, publish, route},
        sortyard::plugin::types,
    },
};
use crate::{Answer, Question, compile::Compiled, failure::FailureKind};

#[derive(Default)]
pub(super) struct Exports {
    publish: Option<publish::Guest>,
    dedup: Option<dedup::Guest>,
    route: Option<route::Guest>,
    exhausted: Option<exhausted::Guest>,
    dead_letter: Option<dead_letter::Guest>,
}

impl Exports {
    /// Also checks their types.
    pub fn find(compiled: &Compiled, store: &mut Store<State>, instance: &Instance) -> wasmtime::Result<Self> {
        let mut exports = Self::default();
        macro_rules! find {
            ($hook:ident) => {
                exports.$hook = Some($hook::GuestIndices::new(&compiled.pre)?.load(&mut *store, instance)?)
            };
        }
        for hook in &compiled.hooks {
            match hook {
                Hook::Publish => find!(publish),
                Hook::Dedup => find!(dedup),
                Hook::Route => find!(route),
                Hook::Exhausted => find!(exhausted),
                Hook::DeadLetter => find!(dead_letter),
            }
        }
        Ok(exports)
    }

    /// A hook that the plugin does not have changes nothing.
    pub fn call(&self, store: &mut Store<State>, question: &Question) -> wasmtime::Result<Answer> {
        // A call has one message and one history, which are in the state, so the handles need no number.
        let (message, history) = (Resource::new_borrow(0), Resource::new_borrow(0));
        Ok(match (question, self) {
            (Question::Publish, Self { publish: Some(hook), .. }) => {
                Answer::Publish(verdict(hook.call_on_publish(store, message)?))
            }
            (Question::Dedup, Self { dedup: Some(hook), .. }) => {
                Answer::Dedup(hook.call_on_dedup(store, message)?.map(identity))
            }
            (Question::Route(matched), Self { route: Some(hook), .. }) => {
                Answer::Route(hook.call_on_route(store, message, matched)?)
            }
            (Question::Exhausted(_), Self { exhausted: Some(hook), .. }) => {
                Answer::Exhausted(recovery(hook.call_on_exhausted(store, message, history)?))
            }
            (Question::DeadLetter(why, _), Self { dead_letter: Some(hook), .. }) => {
                Answer::DeadLetter(fate(hook.call_on_dead_letter(store, message, cause(*why), history)?))
            }
            _ => Answer::neutral(question.hook()),
        })
    }
}

/// An empty config is not checked, because a module is often uploaded first and configured after.
pub(super) fn configure(setup: &Setup, store: &mut Store<State>, instance: &Instance) -> wasmtime::Result<()> {
    let keys: Vec<_> = setup.config.keys().cloned().collect();
    let (Ok(export), false) = (configure::GuestIndices::new(&setup.compiled.pre), keys.is_empty()) else {
        return Ok(());
    };
    Ok(export
        .load(&mut *store, instance)?
        .call_on_configure(store, &keys)?
        .map_err(|why| FailureKind::Error.because(why))?)
}

fn verdict(verdict: publish::Verdict) -> Verdict {
    match verdict {
        publish::Verdict::Accept => Verdict::Accept,
        publish::Verdict::Drop => Verdict::Drop,
        publish::Verdict::Reject(reason) => Verdict::Reject(reason),
        publish::Verdict::Throttle(wait) => Verdict::Throttle(Span::from_millis(wait)),
        publish::Verdict::Edit(edit) => Verdict::Edit(Box::new(Edit {
            key: edit.routing_key,
            body: edit.body.map(Into::into),
            content_type: edit.content_type,
            set_headers: edit.set_headers,
            remove_headers: edit.remove_headers,
            priority: edit.priority,
            delay: edit.delay_ms.map(Span::from_millis),
            ttl: edit.ttl_ms.map(Span::from_millis),
            order_key: edit.order_key,
        })),
    }
}

fn identity(identity: dedup::Identity) -> Identity {
    Identity { key: identity.key, window: identity.window_ms.map(Span::from_millis) }
}

fn recovery(recovery: exhausted::Recovery) -> Recovery {
    match recovery {
        exhausted::Recovery::Default => Recovery::Default,
        exhausted::Recovery::Retry(delay) => Recovery::Retry(Span::from_millis(delay)),
        exhausted::Recovery::Republish(to) => Recovery::Republish(destination(to)),
        exhausted::Recovery::DeadLetter => Recovery::DeadLetter,
        exhausted::Recovery::Discard => Recovery::Discard,
    }
}

fn cause(cause: Cause) -> dead_letter::Cause {
    match cause {
        Cause::Rejected => dead_letter::Cause::Rejected,
        Cause::Expired => dead_letter::Cause::Expired,
        Cause::Overflow => dead_letter::Cause::Overflow,
        Cause::Exhausted => dead_letter::Cause::Exhausted,
    }
}

fn fate(fate: dead_letter::Fate) -> Fate {
    match fate {
        dead_letter::Fate::Default => Fate::Default,
        dead_letter::Fate::Park(note) => Fate::Park(note),
        dead_letter::Fate::Republish(to) => Fate::Republish(destination(to)),
        dead_letter::Fate::Discard => Fate::Discard,
    }
}

fn destination(to: types::Destination) -> Destination {
    let delay = Span::from_millis(to.delay_ms);
    Destination { exchange: to.exchange, key: to.routing_key, delay, set_headers: to.set_headers }
}
