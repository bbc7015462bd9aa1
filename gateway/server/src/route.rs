//! One row of the route table: what it serves, who may call it, and how the OpenAPI document describes it.

use futures_util::future::BoxFuture;
use http::Method;
use sortyard_model::Result;
use utoipa::{
    IntoParams, ToSchema,
    openapi::path::{Parameter, ParameterIn},
};

use crate::{
    access::Right,
    answer::{JSON, Response},
    call::Call,
    openapi::{Describe, schema_of},
};

pub(crate) type Answering = BoxFuture<'static, Result<Response>>;
type Handler = Box<dyn Fn(Call) -> Answering + Send + Sync>;

pub(crate) struct Route {
    pub method: Method,
    pub path: &'static str,
    pub right: Right,
    pub handler: Handler,
    /// Each success is logged with the token's name.
    pub logged: bool,
    /// The operation's id and summary. Without them the route is left out of the OpenAPI document.
    pub about: Option<(&'static str, &'static str)>,
    /// Without it, a route under `/v1` refuses any query.
    pub query: Option<fn() -> Vec<Parameter>>,
    pub bodies: Vec<(&'static str, Describe)>,
    pub body_is_optional: bool,
    pub answers: Vec<(u16, &'static str, Describe)>,
}

/// `line` is a method and a path, in which `{name}` is [`Call::name`] and any other parameter is [`Call::item`].
pub(crate) fn route<F>(line: &'static str, right: Right, handler: impl Fn(Call) -> F + Send + Sync + 'static) -> Route
where
    F: Future<Output = Result<Response>> + Send + 'static,
{
    let (method, path) = line.split_once(' ').expect("a method and a path");
    Route {
        method: method.parse().expect("a known method"),
        path,
        right,
        handler: Box::new(move |call| Box::pin(handler(call))),
        logged: right == Right::Admin,
        about: None,
        query: None,
        bodies: Vec::new(),
        body_is_optional: false,
        answers: Vec::new(),
    }
}

impl Route {
    pub fn about(self, id: &'static str, summary: &'static str) -> Self {
        Self { about: Some((id, summary)), ..self }
    }

    pub fn logged(self) -> Self {
        Self { logged: true, ..self }
    }

    pub fn query<Q: IntoParams>(self) -> Self {
        Self { query: Some(|| Q::into_params(|| Some(ParameterIn::Query))), ..self }
    }

    pub fn takes<T: ToSchema>(self) -> Self {
        self.takes_as(JSON, schema_of::<T>)
    }

    pub fn may_take<T: ToSchema>(self) -> Self {
        Self { body_is_optional: true, ..self.takes::<T>() }
    }

    pub fn takes_as(mut self, media_type: &'static str, describe: Describe) -> Self {
        self.bodies.push((media_type, describe));
        self
    }

    pub fn gives<T: ToSchema>(self) -> Self {
        self.gives_as(200, JSON, schema_of::<T>)
    }

    pub fn gives_as(mut self, status: u16, media_type: &'static str, describe: Describe) -> Self {
        self.answers.push((status, media_type, describe));
        self
    }
}
