//! What a publish hook changes.

use sortyard_model::{Due, Edit, Limits, Publish, Result, Verdict};

/// The result is held to the same limits as a client's message.
pub(super) fn apply(edit: Edit, publish: &mut Publish, limits: &Limits) -> Result<()> {
    publish.due = edit.delay.map_or(publish.due, Due::After);
    publish.ttl = edit.ttl.or(publish.ttl);
    edit.apply_to(&mut publish.message)?;
    limits.check_message(&publish.message)?;
    limits.check_due(publish.due)
}

pub(super) fn describe(verdict: &Verdict) -> String {
    match verdict {
        Verdict::Accept => "accept".into(),
        Verdict::Edit(edit) => format!("edit: {}", describe_edit(edit)),
        Verdict::Drop => "drop".into(),
        Verdict::Reject(reason) => format!("reject: {}", sortyard_model::clip(reason)),
        Verdict::Throttle(wait) => format!("throttle for {wait}"),
    }
}

fn describe_edit(edit: &Edit) -> String {
    let single = [
        edit.key.as_ref().map(|key| format!("routing key {key:?}")),
        edit.body.as_ref().map(|body| format!("a body of {} bytes", body.len())),
        edit.content_type.as_ref().map(|kind| format!("content type {kind:?}")),
        edit.priority.map(|priority| format!("priority {priority}")),
        edit.delay.map(|delay| format!("delay {delay}")),
        edit.ttl.map(|ttl| format!("ttl {ttl}")),
        edit.order_key.as_ref().map(|key| format!("order key {key:?}")),
    ];
    let set = edit.set_headers.iter().map(|(name, value)| format!("header {name} = {value:?}"));
    let removed = edit.remove_headers.iter().map(|name| format!("no header {name}"));
    single.into_iter().flatten().chain(set).chain(removed).collect::<Vec<_>>().join(", ")
}
