use sortyard_model::{Limits, Text};
use sortyard_pipeline::Submission;

/// What a webhook's sender or a CloudEvent says of itself.
pub(crate) struct Event {
    pub kind: Option<Text>,
    pub id: Option<Text>,
    /// What the id is unique within.
    pub scope: Text,
}

impl Event {
    /// Fills in only what the submission lacks.
    pub fn apply(self, submission: &mut Submission, limits: &Limits) {
        let Self { kind, id, scope } = self;
        submission.event_type = submission.event_type.take().or(kind);
        // An id that the publisher gave keeps its own rules, or copied event headers would make distinct messages one.
        let has_id = submission.event_id.is_some() || submission.id.as_ref().is_some_and(|id| !id.is_empty());
        if let Some(id) = id.filter(|_| !has_id) {
            submission.event_id = Some(format!("{}:{scope}{id}", scope.len()).into());
            submission.id = (id.len() <= limits.key.bytes()).then_some(id);
        }
    }
}
