use std::{fmt, ops::Deref, time::Duration};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The stable `code` of an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    Invalid,
    Unauthorized,
    BadSignature,
    Forbidden,
    NotFound,
    StaleReceipt,
    InUse,
    IdConflict,
    TooLarge,
    Unroutable,
    Rejected,
    BadPlugin,
    QueueFull,
    Throttled,
    Unsupported,
    PluginFailed,
    Overloaded,
    BackendUnavailable,
    DiskFull,
}

impl Code {
    pub fn because(self, detail: impl Into<String>) -> Error {
        Error(Box::new(ErrorParts { code: self, detail: detail.into(), retry_after: None, index: None }))
    }
}

/// Boxed, so that each `Result` on a message's way is little larger than its value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error(Box<ErrorParts>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErrorParts {
    pub code: Code,
    /// The cause, and what to do about it.
    pub detail: String,
    pub retry_after: Option<Duration>,
    /// Which message of a batch is at fault.
    pub index: Option<usize>,
}

impl Error {
    pub fn invalid(detail: impl Into<String>) -> Self {
        Code::Invalid.because(detail)
    }

    pub fn not_found(kind: impl fmt::Display, name: &str) -> Self {
        Code::NotFound.because(format!("there is no {kind} named {name:?}; create it first"))
    }

    pub fn queue_full(queue: &str) -> Self {
        Code::QueueFull.because(format!("queue {queue:?} is full; try again once its consumers have caught up"))
    }

    pub fn queue_not_empty(queue: &str, messages: u64) -> Self {
        Code::InUse.because(format!("queue {queue:?} holds {messages} messages; purge them, or add ?force=true"))
    }

    pub fn bad_cursor() -> Self {
        Self::invalid("this cursor is not one that a listing gave; start again without it")
    }

    pub fn stopping() -> Self {
        Code::BackendUnavailable.because("the gateway is stopping; try again")
    }

    pub fn id_conflict(id: &str) -> Self {
        Code::IdConflict
            .because(format!("id {id:?} was used for another body or routing key; give this message its own id"))
    }

    pub fn retry_after(mut self, wait: Duration) -> Self {
        self.0.retry_after = Some(wait);
        self
    }

    pub fn at_index(mut self, index: impl Into<Option<usize>>) -> Self {
        self.0.index = index.into();
        self
    }

    /// Says where the fault lies, in front of the detail.
    pub fn within(mut self, place: impl fmt::Display) -> Self {
        self.0.detail = format!("{place}: {}", self.detail);
        self
    }
}

impl Deref for Error {
    type Target = ErrorParts;

    fn deref(&self) -> &ErrorParts {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for Error {}
