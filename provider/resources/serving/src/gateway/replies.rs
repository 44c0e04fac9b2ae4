//! The answers that the gateway gives by itself, in the JSON of OpenAI's API.

use super::Gateway;
use serde_json::{Value as Json, json};

/// An error, whose body is in a file of its own.
pub struct ErrorReply {
    /// OpenAI's `code`, and the name of the file.
    pub code: &'static str,
    pub status: u16,
    message: String,
}

impl ErrorReply {
    pub fn body(&self) -> Json {
        let kind = match self.status {
            429 => "requests",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": self.message, "type": kind, "param": null, "code": self.code}})
    }

    /// The headers to send with it, as HAProxy's `http-request return` takes them.
    pub fn headers(&self) -> &'static str {
        match self.status {
            401 => " hdr WWW-Authenticate Bearer",
            // A burst blocks a key for a minute, which the two retries of OpenAI's clients then outlast.
            429 => " hdr Retry-After 30",
            503 => " hdr Retry-After 10",
            _ => "",
        }
    }
}

pub fn errors(gateway: &Gateway) -> Vec<ErrorReply> {
    let too_large = format!(
        "The request body is larger than {} bytes.",
        gateway.max_request_size.units()
    );
    let silent = format!("The model sent nothing for {}.", gateway.timeout);
    let all = [
        ("bad_request", 400, "The request is not valid HTTP."),
        (
            "missing_model",
            400,
            "The request body must be a JSON object with a string in `model`.",
        ),
        (
            "repeated_model",
            400,
            "The request body must be one JSON object that has `model` only once.",
        ),
        (
            "invalid_api_key",
            401,
            "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.",
        ),
        (
            "model_not_found",
            404,
            "The model does not exist, or this key may not use it. GET /v1/models lists those that it may.",
        ),
        (
            "unknown_url",
            404,
            "The gateway does not serve this method and path.",
        ),
        (
            "request_timeout",
            408,
            "The request did not arrive in time.",
        ),
        (
            "headers_too_large",
            431,
            "The request's headers or URL are too large.",
        ),
        ("request_too_large", 413, &too_large),
        (
            "rate_limit_exceeded",
            429,
            "This key has used its requests for the minute.",
        ),
        ("gateway_error", 500, "The gateway has failed."),
        (
            "bad_model_answer",
            502,
            "The model closed the connection, or sent no valid answer.",
        ),
        (
            "model_key_refused",
            502,
            "The model refused the gateway's key for it. Apply the gateway's configuration again.",
        ),
        (
            "model_unavailable",
            503,
            "The model is starting, or none of its replicas is ready. Try again shortly.",
        ),
        ("model_timeout", 504, &silent),
    ];
    let reply = |(code, status, message): (_, _, &str)| ErrorReply {
        code,
        status,
        message: message.to_owned(),
    };
    all.map(reply).into()
}

fn model(name: &str) -> Json {
    json!({"id": name, "object": "model", "created": 0, "owned_by": "harmony"})
}

pub fn model_list<'a>(names: impl Iterator<Item = &'a str>) -> Json {
    json!({"object": "list", "data": names.map(model).collect::<Json>()})
}

/// For HAProxy to fill in with the name that the client has asked for.
pub fn requested_model() -> Json {
    model("%[var(txn.model)]")
}
