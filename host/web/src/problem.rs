//! Why a request failed, as a status and as JSON.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use muster_model::{Refusal, RefusalCode};
use muster_wire::WireError;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Problem {
    /// The HTTP status that it has, or would have by itself.
    pub status: u16,
    /// The kind of problem. For a refusal by the cluster, these are Slurm's words.
    pub error: &'static str,
    /// The cause, for people.
    pub detail: String,
}

pub type Outcome<T> = Result<T, Problem>;

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self {
            status: status.as_u16(),
            error: status.canonical_reason().unwrap_or_default(),
            detail: detail.into(),
        }
    }

    pub fn bad(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
    }

    pub fn unexpected() -> Self {
        Self::internal("the controller answered another question")
    }

    pub fn is(&self, status: StatusCode) -> bool {
        self.status == status.as_u16()
    }
}

impl From<Refusal> for Problem {
    fn from(Refusal { code, detail }: Refusal) -> Self {
        use RefusalCode::*;
        let status = match code {
            AccessDenied | GroupDenied | ReservationDenied => StatusCode::FORBIDDEN,
            InvalidJobId => StatusCode::NOT_FOUND,
            AlreadyFinished | NotPending | NotRunning | NotSuspended | Outdated | NodesBusy => {
                StatusCode::CONFLICT
            }
            Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Other => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self { error: muster_slurm::api::refusal_words(code), ..Self::new(status, detail) }
    }
}

impl From<WireError> for Problem {
    fn from(error: WireError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("the controller did not answer: {error}"))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let advice = match status {
            StatusCode::UNAUTHORIZED => {
                Some([(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))])
            }
            StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, HeaderValue::from(1))]),
            _ => None,
        };
        (status, advice, Json(self)).into_response()
    }
}
