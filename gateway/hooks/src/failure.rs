//! Why a call gave no answer.

use std::fmt;

use sortyard_model::clip;
use wasmtime::Trap;

/// The `cause` label of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray, strum::EnumCount)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum FailureKind {
    /// The plugin said so itself, with `host.fail`.
    Error,
    Trap,
    Timeout,
    Memory,
    Stack,
    /// It tried to sleep or to wait for input.
    Wait,
    BadAnswer,
    Tallies,
    Overloaded,
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub kind: FailureKind,
    pub detail: String,
}

impl FailureKind {
    pub fn because(self, detail: impl AsRef<str>) -> Failure {
        Failure { kind: self, detail: clip(detail.as_ref()).into() }
    }

    pub fn label(self) -> &'static str {
        self.into()
    }
}

impl Failure {
    /// `last_words` is what the plugin last logged as an error, which is where a panic's message is.
    pub fn of_trap(error: &wasmtime::Error, last_words: &str) -> Self {
        if let Some(failure) = error.downcast_ref::<Self>() {
            return failure.clone();
        }
        let cause = error.root_cause().to_string();
        match error.downcast_ref::<Trap>() {
            Some(Trap::StackOverflow) => FailureKind::Stack.because("it ran out of stack; look for deep recursion"),
            // Wasmtime has no public type for this error.
            None if cause.contains("fuel") => {
                FailureKind::BadAnswer.because("it handed over more data than its memory holds")
            }
            _ if last_words.is_empty() => FailureKind::Trap.because(cause),
            Some(Trap::UnreachableCodeReached) => FailureKind::Trap.because(last_words),
            _ => FailureKind::Trap.because(format!("{cause}, after: {last_words}")),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "failed ({}): {}", self.kind.label(), self.detail)
    }
}

impl std::error::Error for Failure {}
