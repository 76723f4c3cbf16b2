//! Keeps what each open connection has shown, so that a reload can judge it again.
//!
//! The gate is shared by all cores, and locked only when a connection opens or closes. A command reads one atomic.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use atomic_waker::AtomicWaker;
use rustls::pki_types::CertificateDer;
use slab::Slab;

use super::policy::Fingerprint;
use super::{Denied, Policy, Roles};
use crate::tls::Tls;

/// Gives every connection a [`Pass`] under the policy in force. Clones share one gate.
#[derive(Clone)]
pub struct Gate(Arc<Mutex<Register>>);

struct Register {
    policy: Arc<Policy>,
    holders: Slab<Arc<Holder>>,
}

/// One connection's standing. It can move between cores with its connection.
pub struct Pass {
    gate: Gate,
    key: usize,
    holder: Arc<Holder>,
}

struct Holder {
    /// What `shown` adds up to.
    roles: AtomicU8,
    withdrawn: AtomicBool,
    on_withdrawal: AtomicWaker,
    shown: Mutex<Shown>,
}

struct Shown {
    policy: Arc<Policy>,
    chain: Option<Vec<CertificateDer<'static>>>,
    connection_roles: Roles,
    /// Every valid token so far, as a subscription or a stream may outlive the token that opened it.
    tokens: Vec<Fingerprint>,
    signed_in_with: Option<Fingerprint>,
}

impl Gate {
    pub fn new(policy: Policy) -> Self {
        Self(Arc::new(Mutex::new(Register { policy: Arc::new(policy), holders: Slab::new() })))
    }

    /// The pass of a connection that has shown nothing yet.
    pub fn admit(&self) -> Pass {
        let mut register = lock(&self.0);
        let policy = register.policy.clone();
        let connection_roles = policy.connection_roles(None).unwrap_or_default();
        let holder = Arc::new(Holder {
            roles: AtomicU8::new(connection_roles.0),
            withdrawn: AtomicBool::new(false),
            on_withdrawal: AtomicWaker::new(),
            shown: Mutex::new(Shown {
                policy,
                chain: None,
                connection_roles,
                tokens: Vec::new(),
                signed_in_with: None,
            }),
        });
        Pass { gate: self.clone(), key: register.holders.insert(holder.clone()), holder }
    }

    /// Puts a new policy in force, withdraws each pass that loses a role by it, and counts those.
    ///
    /// Checks every client certificate again, so it belongs on a thread that serves no client.
    pub fn replace(&self, policy: Policy) -> usize {
        let policy = Arc::new(policy);
        let holders: Vec<_> = {
            let mut register = lock(&self.0);
            register.policy = policy.clone();
            register.holders.iter().map(|(_, holder)| holder.clone()).collect()
        };
        holders.iter().filter(|holder| !holder.review(&mut lock(&holder.shown), policy.clone())).count()
    }
}

impl Pass {
    /// What the connection may do now.
    #[inline]
    pub fn roles(&self) -> Roles {
        Roles(self.holder.roles.load(Relaxed))
    }

    /// Whether the connection has yet to show anything that gives a role.
    pub fn is_unauthenticated(&self) -> bool {
        self.roles() == Roles::NONE && lock(&self.holder.shown).tokens.is_empty()
    }

    /// Whether the server asks for credentials at all.
    pub fn authenticates(&self) -> bool {
        lock(&self.holder.shown).policy.authenticates
    }

    /// How long a new connection has for its handshake and its credential.
    pub fn auth_timeout(&self) -> Duration {
        lock(&self.holder.shown).policy.auth_timeout
    }

    /// Picks from the TLS settings, if the ports are encrypted.
    pub fn tls<T>(&self, pick: impl FnOnce(&Tls) -> T) -> Option<T> {
        lock(&self.holder.shown).policy.tls.as_ref().map(pick)
    }

    /// Takes the certificates, if any, of a finished handshake.
    pub fn show_certificates(&self, chain: &[CertificateDer<'static>]) {
        let mut shown = lock(&self.holder.shown);
        shown.chain = Some(chain.to_vec());
        // A reload may have come during the handshake, so its verdict is not relied on.
        let policy = shown.policy.clone();
        self.holder.review(&mut shown, policy);
    }

    /// Gives the connection a token's roles, in place of those of any earlier token.
    pub fn sign_in(&self, token: &[u8]) -> Result<(), Denied> {
        let mut shown = lock(&self.holder.shown);
        shown.signed_in_with = shown.accept(token)?;
        self.holder.publish(&shown);
        Ok(())
    }

    /// Removes the roles that [`Pass::sign_in`] granted. Revoking that token still closes the connection.
    pub fn sign_out(&self) {
        let mut shown = lock(&self.holder.shown);
        shown.signed_in_with = None;
        self.holder.publish(&shown);
    }

    /// The roles of one request that carries a token. Behind a proxy, the next may come from someone else.
    pub fn roles_with(&self, token: &[u8]) -> Result<Roles, Denied> {
        let mut shown = lock(&self.holder.shown);
        let token = shown.accept(token)?;
        Ok(if self.holder.withdrawn.load(Acquire) { Roles::NONE } else { shown.roles_with(token) })
    }

    /// Ready once a reload has taken a role away, after which the connection must close.
    pub fn poll_withdrawn(&self, context: &Context) -> Poll<()> {
        self.holder.on_withdrawal.register(context.waker());
        if self.holder.withdrawn.load(Acquire) { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        lock(&self.gate.0).holders.remove(self.key);
    }
}

impl Holder {
    /// Judges what was shown under `policy`. Returns whether it keeps every role that it had.
    fn review(&self, shown: &mut Shown, policy: Arc<Policy>) -> bool {
        let connection_roles = policy.connection_roles(shown.chain.as_deref());
        let keeps_all = connection_roles.is_some_and(|now| {
            let keeps = |token| (now | policy.token_roles(token)).includes(shown.policy.token_roles(token));
            now.includes(shown.connection_roles) && shown.tokens.iter().all(keeps)
        });
        shown.connection_roles = connection_roles.unwrap_or_default();
        shown.policy = policy;
        self.withdrawn.fetch_or(!keeps_all, Release);
        self.publish(shown);
        if !keeps_all {
            self.on_withdrawal.wake();
        }
        keeps_all
    }

    fn publish(&self, shown: &Shown) {
        let roles = if self.withdrawn.load(Acquire) { Roles::NONE } else { shown.roles_with(shown.signed_in_with) };
        self.roles.store(roles.0, Relaxed);
    }
}

impl Shown {
    /// An open server takes any token and keeps none, so that clients can be given theirs before it is closed.
    fn accept(&mut self, token: &[u8]) -> Result<Option<Fingerprint>, Denied> {
        if !self.policy.authenticates {
            return Ok(None);
        }
        let token = Fingerprint::of(token);
        if self.policy.token_roles(&token) == Roles::NONE {
            return Err(Denied::WrongToken);
        }
        if !self.tokens.contains(&token) {
            self.tokens.push(token);
        }
        Ok(Some(token))
    }

    fn roles_with(&self, token: Option<Fingerprint>) -> Roles {
        self.connection_roles | token.map_or(Roles::NONE, |token| self.policy.token_roles(&token))
    }
}

/// A panic on any thread ends the process, so a poisoned lock is only ever seen on the way out.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
