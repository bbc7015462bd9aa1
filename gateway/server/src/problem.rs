//! The one place where errors become statuses.

use http::{
    HeaderValue, StatusCode,
    header::{RETRY_AFTER, WWW_AUTHENTICATE},
};
use serde::Serialize;
use sortyard_model::{Code, Error, ErrorParts, Receipt};
use sortyard_pipeline::Step;
use utoipa::ToSchema;

use crate::answer::{self, Response};

pub(crate) const PROBLEM_JSON: &str = "application/problem+json";

/// An error, as RFC 9457 describes.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Problem {
    title: &'static str,
    status: u16,
    code: Code,
    /// The cause, and what to do about it.
    detail: String,
    /// Which message of a batch is at fault, from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<usize>,
    /// The receipts that were stale.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>, required = false)]
    pub stale: Vec<Receipt>,
    /// How many receipts took effect all the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settled: Option<usize>,
    /// The steps of a dry run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub trace: Vec<Step>,
    /// Seconds, as in the `Retry-After` header.
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let ErrorParts { code, detail, retry_after, index } = ErrorParts::clone(&error);
        let retry_after = retry_after.map(|wait| wait.as_secs_f64().ceil() as u64);
        Self {
            title: "",
            status: 0,
            code,
            detail,
            index,
            stale: Vec::new(),
            settled: None,
            trace: Vec::new(),
            retry_after,
        }
        .with_status(status(code))
    }
}

impl Problem {
    pub fn with_status(self, status: StatusCode) -> Self {
        let passes = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        let retry_after = passes.then(|| self.retry_after.unwrap_or_default().max(1));
        Self { title: status.canonical_reason().unwrap_or_default(), status: status.as_u16(), retry_after, ..self }
    }

    pub fn into_response(self) -> Response {
        let mut response = answer::bytes(PROBLEM_JSON, serde_json::to_vec(&self).expect("its keys are text"));
        *response.status_mut() = StatusCode::from_u16(self.status).expect("it came from a status");
        if let Some(seconds) = self.retry_after {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        if response.status() == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

fn status(code: Code) -> StatusCode {
    match code {
        Code::Invalid => StatusCode::BAD_REQUEST,
        Code::Unauthorized | Code::BadSignature => StatusCode::UNAUTHORIZED,
        Code::Forbidden => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::StaleReceipt | Code::InUse | Code::IdConflict => StatusCode::CONFLICT,
        Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::Unroutable | Code::Rejected | Code::BadPlugin => StatusCode::UNPROCESSABLE_ENTITY,
        Code::QueueFull | Code::Throttled => StatusCode::TOO_MANY_REQUESTS,
        Code::Unsupported => StatusCode::NOT_IMPLEMENTED,
        Code::PluginFailed | Code::Overloaded | Code::BackendUnavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
    }
}
