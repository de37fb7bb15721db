//! A connection to the controller, as the user whose token a request carries.

use crate::Controller;
use crate::problem::{Outcome, Problem};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use muster_model::{ClusterView, Diagnostics, JobPage, User};
use muster_wire::{
    Bearer, FrameReader, FrameWriter, PluginReply, PluginRequest, Reply, Request, TokenRequest, WireError,
    local,
};
use std::sync::Arc;

pub struct Session {
    pub user: User,
    pub token: Token,
    read_only: bool,
    reader: FrameReader<muster_wire::Stream>,
    writer: FrameWriter<muster_wire::Stream>,
}

#[derive(Clone)]
pub struct Token {
    pub controller: Arc<Controller>,
    text: String,
}

impl FromRequestParts<Arc<Controller>> for Session {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, controller: &Arc<Controller>) -> Outcome<Self> {
        let given =
            request.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, text)) = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer")) else {
            let advice = "send the header `Authorization: Bearer TOKEN`, with a token from `muster token`";
            return Err(Problem::new(StatusCode::UNAUTHORIZED, advice));
        };
        let session = Token { controller: controller.clone(), text: text.trim().into() }.open().await?;
        let (method, path) = (&request.method, request.uri.path());
        tracing::debug!(user = session.user.name, %method, path, "an API request");
        if session.read_only && !method.is_safe() {
            return Err(Problem::new(StatusCode::FORBIDDEN, "the token is read-only"));
        }
        Ok(session)
    }
}

impl Token {
    /// Fails unless the token holds now.
    pub async fn open(self) -> Outcome<Session> {
        let (reader, writer) =
            local::connect_async(&self.controller.socket).map_err(WireError::from)?.split();
        let (reader, writer) = (FrameReader::new(reader), FrameWriter::new(writer));
        let check = Request::Token(TokenRequest::Check(self.text.clone()));
        let mut session = Session { user: User::default(), token: self, read_only: true, reader, writer };
        let Bearer { user, read_only, .. } = match session.call(check).await {
            Ok(Reply::Bearer(bearer)) => bearer,
            Ok(_) => return Err(Problem::unexpected()),
            Err(denied) if denied.is(StatusCode::FORBIDDEN) => {
                return Err(Problem::new(StatusCode::UNAUTHORIZED, denied.detail));
            }
            Err(problem) => return Err(problem),
        };
        session.call(Request::ActFor(user.clone())).await?;
        Ok(Session { user, read_only, ..session })
    }
}

/// Sends a request, and gives what is inside the one kind of reply that it has.
macro_rules! ask {
    ($session:expr, $request:expr, $kind:ident) => {
        match $session.call($request).await? {
            muster_wire::Reply::$kind(inside) => inside,
            _ => return Err($crate::problem::Problem::unexpected()),
        }
    };
}
pub(crate) use ask;

impl Session {
    pub async fn call(&mut self, request: Request) -> Outcome<Reply> {
        self.writer.send(&request).await?;
        self.next().await
    }

    pub async fn next(&mut self) -> Outcome<Reply> {
        match self.reader.read().await?.ok_or(WireError::Truncated)? {
            Reply::Refused(refusal) => Err(refusal.into()),
            reply => Ok(reply),
        }
    }

    /// Hands over each page of a listing, and gives the reply that ends it.
    pub async fn pages(&mut self, request: Request, mut take: impl FnMut(JobPage)) -> Outcome<Reply> {
        let mut reply = self.call(request).await?;
        while let Reply::Jobs(page) = reply {
            take(page);
            tokio::task::yield_now().await;
            reply = self.next().await?;
        }
        Ok(reply)
    }

    pub async fn cluster(&mut self, nodes: bool) -> Outcome<ClusterView> {
        Ok(*ask!(self, Request::Cluster { nodes }, Cluster))
    }

    pub async fn diagnostics(&mut self) -> Outcome<Diagnostics> {
        Ok(ask!(self, Request::Diagnostics { reset: false }, Diagnostics))
    }

    pub async fn plugin(&mut self, request: PluginRequest) -> Outcome<PluginReply> {
        Ok(ask!(self, Request::Plugin(request), Plugin))
    }
}
