//! Who may do what. Whatever [`Role::reach`] does not grant is denied.

use crate::accounts::{Accounts, AdminLevel};
use crate::{JobSpec, Refusal, RefusalCode, User};
use std::sync::Arc;

/// Each may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A host that asks for a user whom its certificate does not cover.
    Node,
    User,
    Coordinator,
    Operator,
    Administrator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Whatever is the same for all who ask.
    Look,
    /// The token is the proof, whoever brings it.
    Join,
    Submit,
    /// Get and revoke tokens for the HTTP API.
    Token,
    /// Start a step, or attach to one. It runs as the job's owner.
    Step,
    /// Read a script, or change what a job opens or runs, which it does as its owner.
    Inside,
    /// Cancel, signal, hold, release, requeue or measure a job, or change what it asks for.
    Manage,
    /// A negative nice, more time for a running job, suspending, and an administrator's hold or comment.
    Favour,
    Accounts,
    Reserve,
    /// Make or unmake an administrator.
    Appoint,
    /// Change nodes and partitions.
    Nodes,
    /// Plugins and the configuration.
    Configure,
    Backup,
    /// Invite and revoke hosts.
    Hosts,
}

/// How far a right goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Own,
    /// The accounts that the caller coordinates, those beneath them, and their jobs.
    Coordinated,
    All,
}

/// An operation, the least role that has it, and how far. A later line widens an earlier one.
const GRANTS: &[(Operation, Role, Reach)] = &[
    (Operation::Look, Role::Node, Reach::All),
    (Operation::Join, Role::Node, Reach::All),
    (Operation::Submit, Role::User, Reach::Own),
    (Operation::Token, Role::User, Reach::Own),
    (Operation::Token, Role::Administrator, Reach::All),
    (Operation::Step, Role::User, Reach::Own),
    (Operation::Inside, Role::User, Reach::Own),
    (Operation::Inside, Role::Administrator, Reach::All),
    (Operation::Manage, Role::User, Reach::Own),
    (Operation::Manage, Role::Coordinator, Reach::Coordinated),
    (Operation::Manage, Role::Operator, Reach::All),
    (Operation::Favour, Role::Operator, Reach::All),
    (Operation::Accounts, Role::Coordinator, Reach::Coordinated),
    (Operation::Accounts, Role::Operator, Reach::All),
    (Operation::Reserve, Role::Operator, Reach::All),
    (Operation::Appoint, Role::Administrator, Reach::All),
    (Operation::Nodes, Role::Administrator, Reach::All),
    (Operation::Configure, Role::Administrator, Reach::All),
    (Operation::Backup, Role::Administrator, Reach::All),
    (Operation::Hosts, Role::Administrator, Reach::All),
];

impl Role {
    pub fn reach(self, operation: Operation) -> Option<Reach> {
        GRANTS
            .iter()
            .rfind(|&&(granted, least, _)| granted == operation && least <= self)
            .map(|grant| grant.2)
    }
}

/// What decides each user's role.
#[derive(Clone, Debug, Default)]
pub struct Roles {
    /// Besides root.
    pub admin_uids: Vec<u32>,
    pub accounts: Arc<Accounts>,
}

impl Roles {
    pub fn role(&self, user: &User) -> Role {
        match self.accounts.users.get(&user.name) {
            _ if user.uid == 0 || self.admin_uids.contains(&user.uid) => Role::Administrator,
            Some(person) if person.level == AdminLevel::Administrator => Role::Administrator,
            Some(person) if person.level == AdminLevel::Operator => Role::Operator,
            Some(person) if !person.coordinates.is_empty() => Role::Coordinator,
            _ => Role::User,
        }
    }

    pub fn may(&self, user: &User, operation: Operation) -> bool {
        self.role(user).reach(operation).is_some()
    }

    /// `what` completes "only an administrator may".
    pub fn require(&self, user: &User, operation: Operation, what: &str) -> Result<Reach, Refusal> {
        self.role(user).reach(operation).ok_or_else(|| {
            let others = match [Role::Coordinator, Role::Operator].map(|role| role.reach(operation)) {
                [Some(_), _] => ", an operator or a coordinator",
                [_, Some(_)] => " or an operator",
                _ => "",
            };
            RefusalCode::AccessDenied.because(format!("only an administrator{others} may {what}"))
        })
    }

    pub fn reaches(&self, user: &User, operation: Operation, job: &JobSpec) -> bool {
        match self.role(user).reach(operation) {
            None => false,
            Some(Reach::All) => true,
            Some(_) if job.owner.uid == user.uid => true,
            Some(Reach::Own) => false,
            Some(Reach::Coordinated) => {
                let account = job.request.account.as_deref().unwrap_or(crate::accounts::ROOT);
                self.accounts.coordinated_by(&user.name, account).is_some()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The manual's table is the specification: every cell of it, and no grant that it leaves out.
    #[test]
    fn each_role_has_exactly_what_the_manual_says() {
        use Operation::*;
        let all = [
            Look, Join, Submit, Token, Step, Inside, Manage, Favour, Accounts, Reserve, Appoint, Nodes,
            Configure, Backup, Hosts,
        ];
        let roles = [Role::Node, Role::User, Role::Coordinator, Role::Operator, Role::Administrator];
        let manual = include_str!("../../../docs/security.md");
        assert!(GRANTS.iter().all(|(operation, ..)| all.contains(operation)));
        for operation in all {
            let row = manual.lines().find(|line| line.starts_with(&format!("| {operation:?} |"))).unwrap();
            let said: Vec<_> = row.split('|').skip(3).take(roles.len()).map(str::trim).collect();
            let granted =
                roles.map(|role| role.reach(operation).map(|reach| format!("{reach:?}").to_lowercase()));
            assert_eq!(said, granted.map(Option::unwrap_or_default), "{operation:?}");
        }
    }
}
