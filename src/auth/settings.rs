//! Describes the users and the OIDC provider of the config file.

use serde::Deserialize;

use super::{Role, TablePattern, verify_token};
use crate::secrets::expand;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct User {
    #[serde(deserialize_with = "expand::text")]
    pub name: String,
    #[serde(default, deserialize_with = "expand::optional")]
    pub password_hash: Option<String>,
    /// A user may have several tokens, so that one can be replaced while the other still works.
    #[serde(default, deserialize_with = "expand::list")]
    pub token_hash: Vec<String>,
    pub role: Role,
    pub tables: Option<Vec<TablePattern>>,
    pub max_drops: Option<usize>,
}

impl User {
    pub fn has_token(&self, token: &str) -> bool {
        self.token_hash.iter().any(|hash| verify_token(token, hash))
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OidcSettings {
    #[serde(deserialize_with = "expand::text")]
    pub issuer: String,
    #[serde(deserialize_with = "expand::text")]
    pub audience: String,
    #[serde(default, deserialize_with = "expand::optional")]
    pub jwks_url: Option<String>,
    #[serde(default = "subject_claim")]
    pub user_claim: String,
    #[serde(default = "role_claim")]
    pub role_claim: String,
    pub tables: Option<Vec<TablePattern>>,
    pub max_drops: Option<usize>,
}

fn subject_claim() -> String {
    "sub".to_owned()
}

fn role_claim() -> String {
    "role".to_owned()
}
