//! Responses, and the one place where errors get their statuses.

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::StatusCode;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};

use super::media::BODIES;
use super::route::NoRoute;
use super::take::TakeBody;
use crate::access::Denied;
use crate::api::{self, Answer, Encode};
use crate::job::JobError;
use crate::job::payload::Format;

pub type Response = hyper::Response<Either<Full<Bytes>, Box<TakeBody>>>;

/// A response with no body, and so no type.
pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Either::Left(Full::default()));
    *response.status_mut() = status;
    response
}

pub fn with_body(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = empty(status);
    *response.body_mut() = Either::Left(Full::new(body.into()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn encoded(status: StatusCode, format: Format, value: impl Encode) -> Response {
    let mut body = Vec::new();
    api::encode(format, value, &mut body);
    with_body(status, BODIES.name_of(format), body)
}

pub fn answered(answer: Answer, format: Format) -> Response {
    let (status, body) = match answer {
        Answer::Done => return empty(StatusCode::NO_CONTENT),
        Answer::Ok(body) => (StatusCode::OK, body),
        Answer::Created(body) => (StatusCode::CREATED, body),
        Answer::Partial(body) => (StatusCode::UNPROCESSABLE_ENTITY, body),
    };
    with_body(status, BODIES.name_of(format), body)
}

/// Why a request was not carried out. Clients give up on any 4xx, so whatever may pass must be a 503.
#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    message: String,
    /// The media types or methods that would have done.
    choices: Vec<&'static str>,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), choices: Vec::new() }
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn out_of_memory() -> Self {
        Self::unavailable("out of memory")
    }

    pub fn not_acceptable(choices: Vec<&'static str>) -> Self {
        Self { choices, ..Self::new(StatusCode::NOT_ACCEPTABLE, "Accept names no type that this route can send") }
    }

    pub fn unsupported_type(choices: Vec<&'static str>) -> Self {
        Self { choices, ..Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the body's Content-Type cannot be read") }
    }

    pub fn into_response(self, format: Format) -> Response {
        if self.status == StatusCode::METHOD_NOT_ALLOWED {
            let mut response = empty(self.status);
            response.headers_mut().extend(HeaderValue::try_from(self.choices.join(", ")).map(|list| (ALLOW, list)));
            return response;
        }
        let supported = (!self.choices.is_empty()).then(|| api::array(self.choices));
        let error = api::object(|error| error.field("error", &*self.message).optional("supported", supported));
        let mut response = encoded(self.status, format, error);
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<JobError> for Refusal {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Invalid(message) => Self::new(StatusCode::BAD_REQUEST, message),
            JobError::Missing(message) => Self::new(StatusCode::NOT_FOUND, message),
            JobError::Conflict(message) => Self::new(StatusCode::CONFLICT, message),
            JobError::Oversized(message) => Self::new(StatusCode::PAYLOAD_TOO_LARGE, message),
            JobError::Inapplicable(message) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, message),
            JobError::Unavailable(message) => Self::unavailable(message),
        }
    }
}

impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::Unauthenticated | Denied::WrongToken => Self::new(StatusCode::UNAUTHORIZED, denied.to_string()),
            Denied::Lacks(_) => Self::forbidden(denied.to_string()),
        }
    }
}

impl From<NoRoute> for Refusal {
    fn from(no_route: NoRoute) -> Self {
        match no_route {
            NoRoute::UnknownPath => Self::new(StatusCode::NOT_FOUND, "no such route"),
            NoRoute::WrongMethod(choices) => Self { choices, ..Self::new(StatusCode::METHOD_NOT_ALLOWED, "") },
        }
    }
}
