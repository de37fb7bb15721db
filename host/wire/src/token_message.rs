//! The tokens that stand for a user at the HTTP API.

use muster_model::{Timestamp, User};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TokenRequest {
    /// For the caller. Gives `Token`.
    Issue { seconds: u32, read_only: bool },
    /// All the tokens of the user with this uid. Gives `Done`.
    Revoke(u32),
    /// Gives `Bearer`.
    Check(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IssuedToken {
    pub token: String,
    pub expires: Timestamp,
    /// Of the leader's dashboard. None if it serves none.
    pub url: Option<String>,
}

/// What a token says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bearer {
    pub user: User,
    pub expires: Timestamp,
    pub read_only: bool,
}
