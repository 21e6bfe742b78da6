//! Holds the users of the config file, each with the caller that it acts as.

use std::sync::Arc;

use super::{Caller, User};

pub struct Users {
    known: Vec<(User, Arc<Caller>)>,
    /// The caller that every client is, if the server has no logins.
    pub(super) anonymous: Option<Arc<Caller>>,
}

impl Users {
    pub fn new(users: &[User], has_oidc: bool) -> Self {
        let is_only_user = users.len() == 1 && !has_oidc;
        let known = |user: &User| {
            let User { name, role, tables, max_drops, .. } = user.clone();
            (user.clone(), Arc::new(Caller { id: format!("user:{name}"), name, role, tables, max_drops, is_only_user }))
        };
        let anonymous = (users.is_empty() && !has_oidc).then(|| Arc::new(Caller::unrestricted("anonymous")));
        Self { known: users.iter().map(known).collect(), anonymous }
    }

    /// Returns the user of this name. An open server returns its anonymous user for any name, or for none.
    pub fn caller(&self, name: Option<&str>) -> Option<Arc<Caller>> {
        name.and_then(|name| self.named(name)).map(|(_, caller)| caller).or(self.anonymous.as_ref()).cloned()
    }

    pub(super) fn named(&self, name: &str) -> Option<&(User, Arc<Caller>)> {
        self.known.iter().find(|(user, _)| user.name == name)
    }

    pub(super) fn with_token(&self, token: &str) -> Option<Arc<Caller>> {
        self.known.iter().find(|(user, _)| user.has_token(token)).map(|(_, caller)| Arc::clone(caller))
    }

    pub(super) fn any_password_hash(&self) -> Option<String> {
        self.known.iter().find_map(|(user, _)| user.password_hash.clone())
    }

    /// Returns the user as it is now, if it still has the password or the token with which it logged in.
    pub(super) fn still_holding(&self, name: &str, hash: &str) -> Option<Arc<Caller>> {
        let holds =
            |user: &User| user.password_hash.iter().chain(&user.token_hash).any(|own| own.eq_ignore_ascii_case(hash));
        self.anonymous.as_ref().or(self.named(name).filter(|(user, _)| holds(user)).map(|(_, caller)| caller)).cloned()
    }
}
