//! Sets of roles, and the one test that every command and route goes through.

use std::ops::BitOr;

use crate::config::Role;

/// What a connection or a request has proved. The default has proved nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Roles(pub(super) u8);

/// What a command or route asks of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Nothing: it is how a caller gets in or out, or it shows no data.
    Nothing,
    /// Any role at all.
    AnyRole,
    /// This role, or admin.
    Role(Role),
    /// One of these two roles, or admin.
    Either(Role, Role),
}

/// Why a caller was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    /// The caller holds no role.
    #[error("authentication required: show a token, or a certificate that has a role")]
    Unauthenticated,
    /// The token is not one that the server knows.
    #[error("the token is not valid")]
    WrongToken,
    /// The caller holds other roles.
    #[error("this needs the {0} role")]
    Lacks(Role),
}

impl Roles {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(0b1111);

    /// Refuses unless these roles meet the need.
    #[inline]
    pub fn permit(self, need: Need) -> Result<(), Denied> {
        match need {
            Need::Nothing => Ok(()),
            _ if self == Self::NONE => Err(Denied::Unauthenticated),
            Need::AnyRole => Ok(()),
            Need::Role(role) | Need::Either(role, _) | Need::Either(_, role) if self.includes(role.into()) => Ok(()),
            Need::Role(role) | Need::Either(role, _) => Err(Denied::Lacks(role)),
        }
    }

    pub(super) fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl From<Role> for Roles {
    fn from(role: Role) -> Self {
        if role == Role::Admin { Self::ALL } else { Self(1 << role as u8) }
    }
}

impl<'a> FromIterator<&'a Role> for Roles {
    fn from_iter<I: IntoIterator<Item = &'a Role>>(roles: I) -> Self {
        roles.into_iter().fold(Self::NONE, |all, &role| all | role.into())
    }
}

impl BitOr for Roles {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
