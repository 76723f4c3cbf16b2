//! Typed calls. A request carries a [`ReplyHandle<T>`], which can only be answered with a `T`.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

use slab::Slab;

use crate::layout::CoreId;

/// The obligation to answer one call. The caller waits until it is answered.
#[must_use]
pub struct ReplyHandle<T> {
    caller: CoreId,
    call_index: usize,
    response_type: PhantomData<fn(T)>,
}

/// A response on its way to the caller's [`PendingCalls`].
pub struct Response {
    call_index: usize,
    /// Of the type that the call's [`ReplyHandle`] names.
    value: Box<dyn Any + Send>,
}

impl<T: Send + 'static> ReplyHandle<T> {
    /// Returns the response and its destination.
    pub fn create_response(self, value: T) -> (CoreId, Response) {
        (self.caller, Response { call_index: self.call_index, value: Box::new(value) })
    }
}

impl<T> fmt::Debug for ReplyHandle<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "call {} of shard {}", self.call_index, self.caller.0)
    }
}

/// The calls of one shard's tasks that have not been answered, or whose response has not been taken.
#[derive(Clone)]
pub struct PendingCalls {
    caller: CoreId,
    calls: Rc<RefCell<Slab<CallState>>>,
}

enum CallState {
    Waiting(Waker),
    Completed(Box<dyn Any + Send>),
    Abandoned,
}

impl PendingCalls {
    pub fn new(caller: CoreId) -> Self {
        Self { caller, calls: Rc::default() }
    }

    pub fn open_call<T>(&self) -> (ReplyHandle<T>, ResponseFuture<T>) {
        let call_index = self.calls.borrow_mut().insert(CallState::Waiting(Waker::noop().clone()));
        let future = ResponseFuture { calls: self.calls.clone(), call_index: Some(call_index), output: PhantomData };
        (ReplyHandle { caller: self.caller, call_index, response_type: PhantomData }, future)
    }

    pub fn complete_call(&self, Response { call_index, value }: Response) {
        let mut calls = self.calls.borrow_mut();
        match mem::replace(&mut calls[call_index], CallState::Completed(value)) {
            CallState::Waiting(waker) => waker.wake(),
            CallState::Abandoned => drop(calls.remove(call_index)),
            CallState::Completed(_) => panic!("call {call_index} was answered twice"),
        }
    }
}

/// The response to a call. Dropping it does not cancel the request.
pub struct ResponseFuture<T> {
    calls: Rc<RefCell<Slab<CallState>>>,
    /// `None` once the response has been taken.
    call_index: Option<usize>,
    output: PhantomData<fn() -> T>,
}

impl<T: 'static> Future for ResponseFuture<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let Self { calls, call_index, .. } = self.get_mut();
        let (mut calls, index) = (calls.borrow_mut(), call_index.expect("a completed future is not polled"));
        match &mut calls[index] {
            CallState::Completed(value) => {
                let value = mem::replace(value, Box::new(()));
                calls.remove(index);
                *call_index = None;
                Poll::Ready(*value.downcast().expect("a reply handle has the type of its future"))
            }
            CallState::Waiting(waker) => {
                waker.clone_from(context.waker());
                Poll::Pending
            }
            CallState::Abandoned => panic!("call {index} is abandoned, but its future is alive"),
        }
    }
}

impl<T> Drop for ResponseFuture<T> {
    fn drop(&mut self) {
        let Some(index) = self.call_index else { return };
        let mut calls = self.calls.borrow_mut();
        if let CallState::Completed(_) = mem::replace(&mut calls[index], CallState::Abandoned) {
            calls.remove(index);
        }
    }
}
