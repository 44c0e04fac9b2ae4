//! The bodies of the answers, with the fields that OpenAI's clients read.

use std::convert::Infallible;

use acceptance_tests::items;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use serde_json::{Value, json};

use crate::arguments::Arguments;
use crate::engine::{Engine, Generation};

type Body = UnsyncBoxBody<Bytes, Infallible>;
pub type Answer = Response<Body>;

fn respond(status: StatusCode, content_type: &'static str, body: Body) -> Answer {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let content_type = HeaderValue::from_static(content_type);
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

pub fn plain(body: impl Into<Bytes>) -> Answer {
    let body = Full::new(body.into()).boxed_unsync();
    respond(StatusCode::OK, "text/plain", body)
}

pub fn json(status: StatusCode, body: &Value) -> Answer {
    let body = Full::from(body.to_string()).boxed_unsync();
    respond(status, "application/json", body)
}

pub fn error(status: StatusCode, kind: &str, message: &str) -> Answer {
    let error = json!({"message": message, "type": kind, "param": null, "code": status.as_u16()});
    json(status, &json!({"error": error}))
}

pub fn metrics(model: &str, engine: &Engine) -> Answer {
    let gauges = [("running", engine.running()), ("waiting", engine.waiting())];
    let lines = gauges.map(|(state, count)| {
        let name = format!("vllm:num_requests_{state}");
        format!("# TYPE {name} gauge\n{name}{{engine=\"0\",model_name={model:?}}} {count}.0\n")
    });
    plain(lines.concat())
}

pub fn models(arguments: &Arguments) -> Answer {
    let card = |name: &String, parent: Option<&String>| json!({"id": name, "object": "model", "created": 0, "owned_by": "vllm", "parent": parent});
    let names = &arguments.served_names;
    let served = names.iter().map(|name| card(name, None));
    let adapters = arguments.adapters.iter();
    let cards: Vec<_> = served
        .chain(adapters.map(|name| card(name, names.first())))
        .collect();
    json(StatusCode::OK, &json!({"object": "list", "data": cards}))
}

/// Who gives an answer.
pub struct Origin<'a> {
    pub model: &'a str,
    pub host: &'a str,
}

impl Origin<'_> {
    pub fn chat(&self, content: &str) -> Answer {
        let message = json!({"role": "assistant", "content": content});
        let choice = json!({"index": 0, "message": message, "finish_reason": "length"});
        self.whole("chat.completion", "choices", vec![choice])
    }

    pub fn completion(&self, content: &str) -> Answer {
        let choice = json!({"index": 0, "text": content, "finish_reason": "length"});
        self.whole("text_completion", "choices", vec![choice])
    }

    pub fn embeddings(&self, input: &Value) -> Answer {
        let count = input.as_array().map_or(1, Vec::len);
        let embedding =
            |index| json!({"index": index, "object": "embedding", "embedding": [0.6, 0.8]});
        self.whole("list", "data", (0..count).map(embedding).collect())
    }

    pub fn ranking(&self, documents: &Value) -> Answer {
        let results = items(documents).zip(0_u32..).map(|(text, index)| {
            let score = 1.0 / f64::from(index + 1);
            json!({"index": index, "document": {"text": text}, "relevance_score": score})
        });
        self.whole("list", "results", results.collect())
    }

    pub fn chat_stream(&self, generation: Generation) -> Answer {
        self.events("chat.completion.chunk", generation, |token| {
            format!(r#""delta":{{"content":"{token}"}}"#)
        })
    }

    pub fn completion_stream(&self, generation: Generation) -> Answer {
        self.events("text_completion", generation, |token| {
            format!(r#""text":"{token}""#)
        })
    }

    fn envelope(&self, object: &str) -> Value {
        json!({"id": "1", "object": object, "created": 0, "model": self.model, "system_fingerprint": self.host})
    }

    fn whole(&self, object: &str, field: &str, elements: Vec<Value>) -> Answer {
        let mut body = self.envelope(object);
        body[field] = elements.into();
        json(StatusCode::OK, &body)
    }

    /// An event for each token, one with the reason for the end, and `[DONE]`. They are put together as text, since a
    /// benchmark asks a debug build for thousands in a second.
    fn events(&self, object: &str, generation: Generation, content: fn(&str) -> String) -> Answer {
        let mut fields = self.envelope(object).to_string();
        fields.pop();
        let event = move |token: &str, reason: &str| {
            let choice = format!(
                r#"{{"index":0,{},"finish_reason":{reason}}}"#,
                content(token)
            );
            format!("data: {fields},\"choices\":[{choice}]}}\n\n")
        };
        let end = [event("", "\"length\""), "data: [DONE]\n\n".to_owned()];
        let tokens = stream::unfold(generation, |mut generation| async {
            Some((generation.next().await?, generation))
        });
        let frames = tokens
            .map(move |token| event(token, "null"))
            .chain(stream::iter(end))
            .map(|event| Ok(Frame::data(Bytes::from(event))));
        let body = StreamBody::new(frames).boxed_unsync();
        respond(StatusCode::OK, "text/event-stream; charset=utf-8", body)
    }
}
