//! Which request gets which answer.

use std::sync::Arc;
use std::time::Duration;

use acceptance_tests::text;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};

use crate::Release;
use crate::answers::{self, Answer, Origin};
use crate::arguments::Arguments;
use crate::engine::{Engine, Pace};

pub struct Routes {
    pub arguments: Arguments,
    pub release: Release,
    pub engine: Arc<Engine>,
    pub api_key: Option<String>,
    pub host: String,
}

enum Task {
    Chat,
    Completion,
    Embed,
    Rerank,
}

impl Routes {
    pub async fn answer(&self, request: Request<Incoming>) -> Answer {
        let (head, body) = request.into_parts();
        let body = body.collect().await.unwrap_or_default().to_bytes();
        let presented = head
            .headers
            .get("authorization")
            .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let is_allowed = self.api_key.is_none() || presented == self.api_key.as_deref();
        match (head.method.as_str(), head.uri.path()) {
            (_, path) if path.starts_with("/v1") && !is_allowed => {
                answers::json(StatusCode::UNAUTHORIZED, &json!({"error": "Unauthorized"}))
            }
            ("GET", "/health") => answers::plain(""),
            ("GET", "/health_generate") if self.release == Release::Current => {
                self.health_generate(head.uri.query()).await
            }
            ("GET", "/metrics") => answers::metrics(&self.arguments.served_names[0], &self.engine),
            ("GET", "/v1/models") => answers::models(&self.arguments),
            // `/invocations` and `/rerank` are the same inference, outside the key's reach.
            ("POST", "/v1/chat/completions" | "/invocations") => {
                self.infer(Task::Chat, &body).await
            }
            ("POST", "/v1/completions") => self.infer(Task::Completion, &body).await,
            ("POST", "/v1/embeddings") => self.infer(Task::Embed, &body).await,
            ("POST", "/v1/rerank" | "/rerank") => self.infer(Task::Rerank, &body).await,
            ("POST", "/test/freeze") => {
                self.engine.freeze();
                answers::plain("")
            }
            ("POST", "/test/release") => {
                self.engine.release();
                answers::plain("")
            }
            _ => answers::json(StatusCode::NOT_FOUND, &json!({"detail": "Not Found"})),
        }
    }

    async fn health_generate(&self, query: Option<&str>) -> Answer {
        let reason = if self.engine.is_stopping() {
            "probe_failed"
        } else if self.engine.is_frozen() {
            let limit = form_urlencoded::parse(query.unwrap_or_default().as_bytes())
                .find(|(name, _)| name == "timeout_s")
                .and_then(|(_, seconds)| Duration::try_from_secs_f64(seconds.parse().ok()?).ok());
            tokio::time::sleep(limit.unwrap_or(Duration::from_secs(20))).await;
            "probe_timeout"
        } else {
            return answers::plain("");
        };
        answers::json(
            StatusCode::SERVICE_UNAVAILABLE,
            &json!({"status": "not_ready", "reason": reason}),
        )
    }

    async fn infer(&self, task: Task, body: &[u8]) -> Answer {
        let Ok(request) = serde_json::from_slice::<Value>(body) else {
            return answers::error(StatusCode::BAD_REQUEST, "Bad Request", "JSON decode error");
        };
        let asked = text(&request["model"]);
        let Some(model) = self.answering_name(asked) else {
            let message = format!("The model `{asked}` does not exist.");
            return answers::error(StatusCode::NOT_FOUND, "NotFoundError", &message);
        };
        let Some(mut generation) = self.engine.start(Pace {
            tokens: request["max_tokens"].as_u64().unwrap_or(2),
            interval: Duration::from_millis(request["token_interval_ms"].as_u64().unwrap_or(0)),
            is_held: request["hold"] == true,
        }) else {
            return answers::error(
                StatusCode::INTERNAL_SERVER_ERROR,
                "InternalServerError",
                "cannot schedule new futures after shutdown",
            );
        };
        let origin = Origin {
            model,
            host: &self.host,
        };
        if request["stream"] == true {
            match task {
                Task::Chat => return origin.chat_stream(generation),
                Task::Completion => return origin.completion_stream(generation),
                Task::Embed | Task::Rerank => {}
            }
        }
        let mut content = String::new();
        while let Some(token) = generation.next().await {
            content += token;
        }
        match task {
            Task::Chat => origin.chat(&content),
            Task::Completion => origin.completion(&content),
            Task::Embed => origin.embeddings(&request["input"]),
            Task::Rerank => origin.ranking(&request["documents"]),
        }
    }

    /// An adapter answers under its own name. Any served name, or none, is answered under the first.
    fn answering_name(&self, asked: &str) -> Option<&str> {
        let names = &self.arguments.served_names;
        if asked.is_empty() || names.iter().any(|name| name == asked) {
            return Some(&names[0]);
        }
        let mut adapters = self.arguments.adapters.iter();
        adapters.find(|name| *name == asked).map(String::as_str)
    }
}
