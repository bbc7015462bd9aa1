//! Write sortyard plugins as plain functions.
//!
//! ```
//! use sortyard_plugin::{Message, Result, Verdict, plugin};
//!
//! plugin!(publish = check);
//!
//! fn check(message: &Message) -> Result<Verdict> {
//!     let amount: f64 = message.require("/amount")?;
//!     Ok(if amount > 0.0 { Verdict::Accept } else { Verdict::reject("the amount must be positive") })
//! }
//! # fn main() {
//! assert_eq!(check(&Message::new(r#"{"amount": 5}"#)), Ok(Verdict::Accept));
//! # }
//! ```
//!
//! Built for WASM, messages and [`host`] are the gateway's. Built natively they are stand-ins that a unit
//! test sets up: see `Message::new` and `testing`.

mod answers;
mod config;
mod error;
#[doc(hidden)]
pub mod export;
pub mod host;
mod message;
#[cfg(not(target_family = "wasm"))]
pub mod testing;
mod text;
mod values;
#[doc(hidden)]
pub mod wit;

pub use answers::*;
pub use config::config;
pub use error::{Error, Result};
pub use message::{History, Message};
pub use serde_json::{Value, json};
pub use values::{Source, Span};
