//! Black-box tests of the HTTP API.
//!
//! Those in `any_backend` hold on every back end. A test that needs what only the embedded broker has, or
//! that no back end bears on, goes in `embedded`.

mod any_backend;
mod embedded;
