use std::fmt;

use sortyard_model::{Code, Error};

use crate::disk::FileName;

/// Damage to data that was acknowledged.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub(crate) file: FileName,
    problem: String,
}

impl Fault {
    pub(crate) fn new(file: FileName, problem: impl fmt::Display) -> Self {
        Self { file, problem: problem.to_string() }
    }

    pub(crate) fn missing(file: FileName) -> Self {
        Self::new(file, "the file is missing")
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.file, self.problem)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Code::BackendUnavailable.because(format!(
            "stored data is damaged ({fault}); with the gateway stopped, run `sortyard verify`, then `sortyard repair`"
        ))
    }
}
