//! A stand-in for the Hugging Face hub. Every model is the same 8B Llama, of 16 GB in two shards, and its name says how it is
//! served: `gated`, `missing`, `slow`, `mirrored` (with no API), `hybrid` (with linear attention), `exotic` (an unknown
//! architecture), `modelopt` (with an FP8 cache in `hf_quant_config.json`), `embedding` (with Sentence Transformers' pooling) or
//! `encoder` (a BERT).

use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytes::Bytes;
use http::{HeaderValue, Request, Response};
use kube::client::Body;
use serde_json::json;

use crate::https::{Certificates, Server, respond};
use crate::{Workspace, lock};

const SHARDS: [(&str, u64); 2] = [
    ("model-00001-of-00002.safetensors", 9_000_000_000),
    ("model-00002-of-00002.safetensors", 7_000_000_000),
];

/// Serves until dropped.
pub struct Hub {
    seen: Arc<Mutex<Vec<String>>>,
    authority: String,
    server: Server,
}

impl Hub {
    /// The token that opens `gated`.
    pub const TOKEN: &str = "hf_sesame";

    /// Starts it.
    pub fn start() -> Result<Self> {
        let (seen, certificates) = (Arc::<Mutex<Vec<String>>>::default(), Certificates::new()?);
        let log = seen.clone();
        let server = Server::start(&certificates, move |request| {
            lock(&log).push(format!("{} {}", request.method(), request.uri().path()));
            async move {
                if request.uri().path().contains("/slow") {
                    std::future::pending().await
                } else {
                    Some(answer(&request))
                }
            }
        })?;
        Ok(Self {
            seen,
            authority: certificates.authority,
            server,
        })
    }

    /// Its address.
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Makes a workspace trust it and use it, with the fit check on.
    pub fn serve(&self, workspace: Workspace) -> Result<Workspace> {
        let authority = workspace.file("hub.crt", &self.authority)?;
        Ok(workspace
            .env("SSL_CERT_FILE", authority)
            .env("HF_ENDPOINT", self.url())
            .env("HARMONY_FIT_CHECK", ""))
    }

    /// The method and path of each request since the last call, sorted.
    pub fn take(&self) -> Vec<String> {
        let mut seen = std::mem::take(&mut *lock(&self.seen));
        seen.sort();
        seen
    }
}

fn with(mut response: Response<Body>, name: &'static str, value: HeaderValue) -> Response<Body> {
    response.headers_mut().insert(name, value);
    response
}

/// The name and content of a file that only this model has.
fn extra_file(path: &str) -> Option<(&'static str, serde_json::Value)> {
    if path.contains("modelopt") {
        let quantization = json!({ "quant_algo": "FP8", "kv_cache_quant_algo": "FP8" });
        let content = json!({ "producer": { "name": "modelopt" }, "quantization": quantization });
        Some(("hf_quant_config.json", content))
    } else if path.contains("/embedding") {
        let content =
            json!([{ "path": "1_Pooling", "type": "sentence_transformers.models.Pooling" }]);
        Some(("modules.json", content))
    } else {
        None
    }
}

fn answer(request: &Request<Bytes>) -> Response<Body> {
    let (path, json) = (request.uri().path(), |value: serde_json::Value| {
        respond(200, "application/json", value.to_string())
    });
    let refusal = |code, reason| {
        with(
            respond(code, "text/plain", reason),
            "x-error-code",
            HeaderValue::from_static(reason),
        )
    };
    let has_token = request
        .headers()
        .get("authorization")
        .is_some_and(|header| *header == format!("Bearer {}", Hub::TOKEN));
    let (is_api, file) = (
        path.starts_with("/api/"),
        path.rsplit('/').next().unwrap_or_default(),
    );
    let extra = extra_file(path);
    match SHARDS.iter().find(|(name, _)| *name == file) {
        // The hub does not tell a stranger whether a model exists.
        _ if path.contains("/missing") => refusal(401, "RepoNotFound"),
        _ if !path.contains("/main") && !path.contains("/refs%2Fpr%2F1") => {
            refusal(404, "RevisionNotFound")
        }
        _ if is_api && path.contains("/mirrored") => {
            respond(404, "text/html", "<h1>Not found</h1>")
        }
        _ if is_api => {
            let copies = [
                ("consolidated.safetensors", 16_000_000_000),
                ("original/model.safetensors", 1 << 34),
                ("pytorch_model.bin", 1 << 34),
            ];
            let extra = extra.map(|(name, _)| (name, 300));
            let files = SHARDS.iter().chain(&copies).chain(&extra);
            let files = files.map(|(name, size)| json!({ "rfilename": name, "size": size }));
            json(json!({ "siblings": files.collect::<Vec<_>>() }))
        }
        _ if path.contains("/gated") && !has_token => refusal(401, "GatedRepo"),
        _ if file == "config.json" && path.contains("/hybrid") => json(json!({
            "model_type": "qwen3_5_text", "num_hidden_layers": 64, "hidden_size": 5120, "num_attention_heads": 24,
            "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131_072, "linear_num_key_heads": 16,
            "linear_num_value_heads": 48, "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4,
            "mamba_ssm_dtype": "float32",
        })),
        _ if file == "config.json" && path.contains("/encoder") => json(json!({
            "model_type": "bert", "architectures": ["BertModel"], "num_hidden_layers": 6, "hidden_size": 384,
            "num_attention_heads": 12, "max_position_embeddings": 512,
        })),
        _ if file == "config.json" => json(json!({
            "model_type": if path.contains("/exotic") { "jamba" } else { "llama" }, "num_hidden_layers": 32, "hidden_size": 4096,
            "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131_072, "torch_dtype": "bfloat16",
            "intermediate_size": 14_336, "vocab_size": 128_256,
        })),
        _ if file == "model.safetensors.index.json" => json(
            json!({ "metadata": { "total_size": 1 }, "weight_map": { "a": SHARDS[0].0, "b": SHARDS[0].0, "c": SHARDS[1].0 } }),
        ),
        Some((_, size)) if request.method() == "HEAD" => with(
            respond(200, "application/octet-stream", ""),
            "content-length",
            (*size).into(),
        ),
        _ => match extra {
            Some((name, content)) if name == file => json(content),
            _ => refusal(404, "EntryNotFound"),
        },
    }
}
