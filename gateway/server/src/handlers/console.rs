//! The console's files, which are part of the binary.

use http::{HeaderValue, header};
use sortyard_model::{Code, Result, clip};

use crate::{
    answer::{self, Response},
    call::Call,
};

/// The page runs its own files and talks to its own gateway, and no string can become markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "api.js",
    "app.js",
    "base.css",
    "chart.js",
    "dom.js",
    "format.js",
    "graph.js",
    "health.js",
    "icon.svg",
    "live.js",
    "message.js",
    "messages.js",
    "plugin.js",
    "plugins.js",
    "publish.js",
    "queue.js",
    "queues.js",
    "topology.js",
    "views.css",
    "widgets.js",
];

pub(crate) async fn page(_: Call) -> Result<Response> {
    Ok(serve("text/html; charset=utf-8", include_str!("../../console/index.html")))
}

pub(crate) async fn file(call: Call) -> Result<Response> {
    let found = FILES.iter().find(|(name, _)| *name == call.item);
    let (name, text) =
        found.ok_or_else(|| Code::NotFound.because(format!("the console has no file {:?}", clip(&call.item))))?;
    let content_type = match name.rsplit_once('.') {
        Some((_, "css")) => "text/css; charset=utf-8",
        Some((_, "svg")) => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(serve(content_type, text))
}

fn serve(content_type: &'static str, text: &'static str) -> Response {
    let mut response = answer::bytes(content_type, text);
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // After an upgrade, no old module may meet a new one.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
