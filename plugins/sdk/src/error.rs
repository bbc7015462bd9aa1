use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// `?` makes a [`Self::Failed`] of any other error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The message is at fault. From the publish hook it is refused with this reason; from others, as `Failed`.
    Invalid(String),
    /// The plugin cannot decide. The publisher is told to try again, or the message is parked with this reason.
    Failed(String),
}

impl Error {
    pub fn invalid(reason: impl fmt::Display) -> Self {
        Self::Invalid(reason.to_string())
    }

    pub fn failed(reason: impl fmt::Display) -> Self {
        Self::Failed(reason.to_string())
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self::failed(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Invalid(reason) | Self::Failed(reason)) = self;
        f.write_str(reason)
    }
}
