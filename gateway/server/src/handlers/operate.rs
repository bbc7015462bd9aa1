//! What an operator does to a queue's messages.

use serde::{Deserialize, Serialize};
use sortyard_model::{self as model, Cause, Change, Code, Error, Name, Result, State, Timestamp, clip};
use utoipa::ToSchema;

use crate::{
    access::Right,
    answer::{self, Response},
    call::Call,
    document::{List, object},
};

/// Give `ids` or `all`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Redrive {
    #[schema(value_type = Option<Vec<String>>)]
    ids: Option<List<String>>,
    #[serde(default)]
    all: bool,
    /// `dead`, the default, or `ready`.
    state: Option<State>,
    /// Of the newest death.
    cause: Option<Cause>,
    /// The routing key.
    key: Option<String>,
    limit: Option<u64>,
    /// Without it dead letters return to their queue, and ready messages to where they last died.
    into: Option<Name>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Replay {
    from: Option<Timestamp>,
    to: Option<Timestamp>,
    into: Option<Name>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Purge {
    state: State,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Moved {
    moved: u64,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Purged {
    purged: u64,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Cancelled {
    cancelled: u64,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Paused {
    paused: bool,
}

pub(crate) async fn cancel(call: Call) -> Result<Response> {
    let (queue, id) = (call.name(), &call.item);
    call.pipeline().topology().queue(queue)?;
    match call.pipeline().backend().cancel(queue, id).await? {
        0 => Err(Code::NotFound.because(format!("queue {queue:?} holds no message with the id {:?}", clip(id)))),
        cancelled => answer::json(&Cancelled { cancelled }),
    }
}

pub(crate) async fn redrive(mut call: Call) -> Result<Response> {
    let Redrive { ids, all, state, cause, key, limit, into } = object(&call.long_body().await?)?;
    if all == ids.is_some() {
        return Err(Error::invalid("give either \"ids\" or \"all\": true"));
    }
    call.limits().check_batch(ids.as_ref().map_or(0, |ids| ids.0.len()))?;
    let state = state.unwrap_or(State::Dead);
    match &into {
        Some(into) => may_move_into(&call, into)?,
        None if state == State::Ready => call.caller.require(Right::PublishAnywhere, None)?,
        None => {}
    }
    let redrive = model::Redrive { state, ids: ids.map(|ids| ids.0.into_iter().collect()), cause, key, limit, into };
    answer::json(&Moved { moved: call.pipeline().redrive(call.name(), redrive).await? })
}

pub(crate) async fn replay(mut call: Call) -> Result<Response> {
    let Replay { from, to, into } = call.document().await?;
    if from.zip(to).is_some_and(|(from, to)| from > to) {
        return Err(Error::invalid("\"from\" is later than \"to\""));
    }
    let into = into.unwrap_or_else(|| call.name().clone());
    may_move_into(&call, &into)?;
    answer::json(&Moved { moved: call.pipeline().replay(call.name(), model::Replay { from, to, into }).await? })
}

fn may_move_into(call: &Call, into: &Name) -> Result<()> {
    if into == call.name() { Ok(()) } else { call.caller.require(Right::Publish, Some(into)) }
}

pub(crate) async fn purge(mut call: Call) -> Result<Response> {
    call.pipeline().topology().queue(call.name())?;
    let Purge { state } = call.document().await?;
    answer::json(&Purged { purged: call.pipeline().backend().purge(call.name(), state).await? })
}

pub(crate) async fn pause(call: Call) -> Result<Response> {
    set_paused(&call, true).await
}

pub(crate) async fn resume(call: Call) -> Result<Response> {
    set_paused(&call, false).await
}

async fn set_paused(call: &Call, paused: bool) -> Result<Response> {
    call.pipeline().edit(|_| Ok(vec![Change::SetPaused(call.name().clone(), paused)])).await?;
    answer::json(&Paused { paused })
}
