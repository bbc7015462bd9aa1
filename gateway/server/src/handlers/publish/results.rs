//! The answer to a publish.

use http::StatusCode;
use sortyard_model::{Error, Name};
use sortyard_pipeline::{Mode, Published, Report, Status, Step};
use utoipa::ToSchema;

use crate::{
    answer::{self, JSON, Response},
    json::Json,
    problem::Problem,
};

#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes what `accepted` writes")]
pub(crate) struct Accepted {
    id: String,
    status: Status,
    /// Empty unless it was queued.
    queues: Vec<Name>,
    /// The steps of a dry run.
    #[schema(required = false)]
    trace: Vec<Step>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes what `batch` writes")]
pub(crate) struct Results {
    /// One for each message, in order.
    results: Vec<BatchResult>,
}

#[derive(ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it describes what `batch` writes")]
enum BatchResult {
    Accepted(Accepted),
    Refused { error: Problem },
}

pub(super) fn single(Report { result, trace }: Report) -> Response {
    match result {
        Ok(published) => {
            let mut json = Json::with_capacity(256);
            accepted(&mut json, &published, &trace);
            answer::bytes(JSON, json.bytes)
        }
        Err(error) => refused(error.at_index(None), trace).into_response(),
    }
}

pub(super) fn batch(mut reports: Vec<Report>, mode: Mode) -> Response {
    let first_refusal = reports.iter().position(|report| report.result.is_err());
    // A dry run fails as the real batch would.
    if let Some(index) = first_refusal.filter(|_| !mode.partial)
        && let Report { result: Err(error), trace } = reports.swap_remove(index)
    {
        return refused(error.at_index(index), trace).into_response();
    }
    let mut json = Json::with_capacity(256 + 80 * reports.len());
    json.raw("{\"results\":").list(reports.into_iter().enumerate(), |json, (index, Report { result, trace })| {
        match result {
            Ok(published) => accepted(json, &published, &trace),
            Err(error) => json.raw("{\"error\":").value(&refused(error.at_index(index), trace)).raw("}"),
        }
    });
    json.raw("}");
    let mut response = answer::bytes(JSON, json.bytes);
    if first_refusal.is_some() {
        *response.status_mut() = StatusCode::MULTI_STATUS;
    }
    response
}

fn accepted<'a>(json: &'a mut Json, published: &Published, trace: &[Step]) -> &'a mut Json {
    json.raw("{\"id\":").text(&published.id).raw(",\"status\":\"").raw(published.status.into());
    json.raw("\",\"queues\":").list(&published.queues, |json, queue| json.text(queue));
    if !trace.is_empty() {
        json.raw(",\"trace\":").value(&trace);
    }
    json.raw("}")
}

fn refused(error: Error, trace: Vec<Step>) -> Problem {
    let mut problem = Problem::from(error);
    problem.trace = trace;
    problem
}
