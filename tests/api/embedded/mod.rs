//! What needs the embedded broker, and what no back end bears on.

mod access;
mod compression;
mod config;
mod lifecycle;
mod openapi;
mod overload;
mod streams;
mod tls;
mod wire;
