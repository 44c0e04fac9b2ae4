//! The Hugging Face hub, or a mirror of it. Only metadata is read, never the weights.

use super::config::parse_json;
use super::shape::{Shape, Unsized};
use harmony_engine::types::{Secret, Token};
use harmony_kubernetes::Object;
use harmony_transport::tls::{Authorities, Trust, Verifier};
use reqwest::{Client, Method, Response, StatusCode, Url};
use serde_json::Value as Json;
use std::collections::BTreeSet;
use std::time::Duration;
use tfplugin::Model;

const PUBLIC: &str = "https://huggingface.co";
const TIMEOUT: Duration = Duration::from_secs(20);
/// The index files of the largest models have about 10 MiB.
const MAX_BYTES: usize = 64 << 20;
/// Older ModelOpt checkpoints describe their quantization here, and not in `config.json`.
const QUANTIZATION: &str = "hf_quant_config.json";
/// vLLM serves a repository with this file of Sentence Transformers for embeddings.
const POOLING: &str = "modules.json";
/// How the names of the weights start and end, in the order of preference.
const WEIGHTS: [(&str, &str); 3] = [
    ("model", ".safetensors"),
    ("", ".safetensors"),
    ("pytorch_model", ".bin"),
];

/// Where `harmony_vllm_fit` and the fit check of `harmony_vllm_deployment` read about a model. The pods do not use it.
#[derive(Model, Default, Clone)]
pub struct Hub {
    /// The hub or a mirror. Default: `HF_ENDPOINT`, then `https://huggingface.co`.
    endpoint: Option<String>,
    /// A token for gated and private models. Default: `HF_TOKEN`.
    token: Option<Token>,
}

/// What the hub says about a model.
#[derive(Clone)]
pub struct Listing {
    config: String,
    quantization: Option<String>,
    has_pooling: bool,
    /// The size of the weights that vLLM would load.
    pub bytes: u64,
}

impl Listing {
    pub fn shape(&self) -> Result<Shape, Unsized> {
        let mut shape = Shape::parse(&self.config, self.quantization.as_deref())?;
        shape.is_pooling |= self.has_pooling;
        Ok(shape)
    }
}

/// Whether the hub could have a model of this name. A URL such as `s3://…` or a path such as `/models/…` is none.
pub fn is_model_id(model: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(char::is_alphanumeric)
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    model.split('/').count() <= 2 && model.split('/').all(is_part)
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum HubError {
    #[error(
        "The hub's address is not an http or https URL. Correct `endpoint` in the provider's `huggingface` block, or HF_ENDPOINT."
    )]
    Endpoint,
    #[error(
        "{0:?} is not a model's id, such as \"Qwen/Qwen3-4B\". For a model in a folder, a bucket or an image, give `config_json` and `weights_size`."
    )]
    Id(String),
    #[error(
        "{0} cannot be reached: {1}.\n\nWithout a way there, name a mirror in HF_ENDPOINT, or give `config_json` and `weights_size`."
    )]
    Unreachable(String, String),
    #[error(
        "The model is gated. Accept its terms on its page, and give that account's token in HF_TOKEN or in the provider's \
         `huggingface` block."
    )]
    Gated,
    #[error("The model has no such revision.")]
    Revision,
    #[error(
        "{0} has no such model with a config.json, or the token does not open it. Check the id, any `revision` and, if it is private, HF_TOKEN."
    )]
    Missing(String),
    #[error(
        "It has no weights in safetensors or PyTorch files, or the hub does not tell their size. Give `weights_size`."
    )]
    NoWeights,
    #[error("{0} answered {1}.")]
    Status(String, StatusCode),
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

/// One model at one revision.
pub struct Repository<'a> {
    client: Client,
    endpoint: Url,
    token: Option<String>,
    id: &'a str,
    revision: &'a str,
}

impl Hub {
    /// `spare_token` is one that was meant for the public hub, and so is sent nowhere else.
    pub fn repository<'a>(
        &self,
        id: &'a str,
        revision: Option<&'a str>,
        spare_token: Option<&Secret>,
    ) -> Result<Repository<'a>, HubError> {
        if !is_model_id(id) {
            return Err(HubError::Id(id.to_owned()));
        }
        let named = self.endpoint.clone().or_else(|| variable("HF_ENDPOINT"));
        let spare = match named {
            Some(_) => None,
            None => spare_token.map(|token| token.expose().to_owned()),
        };
        let token = self
            .token
            .as_ref()
            .map(|token| token.0.expose().to_owned())
            .or_else(|| variable("HF_TOKEN"))
            .or(spare);
        let endpoint = Url::parse(named.as_deref().unwrap_or(PUBLIC))
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()));
        let tls = Verifier::new(Trust::Authorities(Authorities::of_system()))
            .client_config()
            .map_err(|_| HubError::Endpoint)?;
        let client = Client::builder()
            .tls_backend_preconfigured(tls)
            .timeout(TIMEOUT)
            .build()
            .ok();
        let (client, endpoint) = client.zip(endpoint).ok_or(HubError::Endpoint)?;
        Ok(Repository {
            client,
            endpoint,
            token,
            id,
            revision: revision.unwrap_or("main"),
        })
    }
}

impl Repository<'_> {
    fn unreachable(&self, error: reqwest::Error) -> HubError {
        let error = error.without_url();
        let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
            error.source()
        })
        .last();
        HubError::Unreachable(
            self.endpoint.origin().ascii_serialization(),
            cause.map(ToString::to_string).unwrap_or_default(),
        )
    }

    /// The model's id goes between `before` and `after` in the path.
    async fn request(
        &self,
        method: Method,
        before: &[&str],
        after: &[&str],
        query: Option<&str>,
    ) -> Result<Response, HubError> {
        let mut url = self.endpoint.clone();
        url.path_segments_mut()
            .map_err(|()| HubError::Endpoint)?
            .pop_if_empty()
            .extend(before)
            .extend(self.id.split('/'))
            .extend(after);
        url.set_query(query);
        let request = self.token.iter().fold(
            self.client.request(method, url),
            reqwest::RequestBuilder::bearer_auth,
        );
        let response = request
            .send()
            .await
            .map_err(|error| self.unreachable(error))?;
        let origin = self.endpoint.origin().ascii_serialization();
        match (
            response.status().as_u16(),
            response
                .headers()
                .get("x-error-code")
                .and_then(|code| code.to_str().ok()),
        ) {
            (200, _) => Ok(response),
            (_, Some("GatedRepo")) => Err(HubError::Gated),
            (_, Some("RevisionNotFound")) => Err(HubError::Revision),
            (401 | 403 | 404, _) => Err(HubError::Missing(origin)),
            _ => Err(HubError::Status(origin, response.status())),
        }
    }

    async fn text(
        &self,
        before: &[&str],
        after: &[&str],
        query: Option<&str>,
    ) -> Result<String, HubError> {
        let mut response = self.request(Method::GET, before, after, query).await?;
        let mut body = Vec::new();
        while body.len() < MAX_BYTES
            && let Some(chunk) = response
                .chunk()
                .await
                .map_err(|error| self.unreachable(error))?
        {
            body.extend(chunk);
        }
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    async fn file(&self, name: &str) -> Result<String, HubError> {
        self.text(&[], &["resolve", self.revision, name], None)
            .await
    }

    /// `files` spare the request for one that is not there, unless a mirror gave no list.
    async fn optional_file(&self, name: &str, files: &[Json]) -> Result<Option<String>, HubError> {
        if !files.is_empty() && !files.iter().any(|file| file["rfilename"] == name) {
            return Ok(None);
        }
        match self.file(name).await {
            Err(HubError::Missing(_)) => Ok(None),
            // Mirrors differ in how they say that a file is not there.
            Err(HubError::Status(..)) if files.is_empty() => Ok(None),
            text => text.map(Some),
        }
    }

    /// Null from a mirror that serves only files.
    async fn description(&self) -> Result<Json, HubError> {
        let after = ["revision", self.revision];
        match self
            .text(&["api", "models"], &after, Some("blobs=true"))
            .await
        {
            Err(HubError::Missing(_)) => Ok(Json::Null),
            answer => Ok(serde_json::from_str(&answer?).unwrap_or_default()),
        }
    }

    /// `size` is that of the weights, if the caller knows it.
    pub async fn listing(&self, size: Option<u64>) -> Result<Listing, HubError> {
        let (config, description) = tokio::join!(self.file("config.json"), self.description());
        let config = config?;
        let description = match description {
            Err(_) if size.is_some() => Json::Null,
            description => description?,
        };
        let files = description.items("/siblings");
        let bytes = async {
            match size.or_else(|| weights_among(files)) {
                Some(bytes) => Ok(bytes),
                None => self.weights_by_name().await,
            }
        };
        let quantization = async {
            if parse_json(&config).is_ok_and(|config| config["quantization_config"].is_object()) {
                Ok(None)
            } else {
                self.optional_file(QUANTIZATION, files).await
            }
        };
        let (bytes, quantization, pooling) =
            tokio::try_join!(bytes, quantization, self.optional_file(POOLING, files))?;
        Ok(Listing {
            config,
            quantization,
            has_pooling: pooling.is_some_and(|modules| modules.contains("Pooling")),
            bytes,
        })
    }

    /// Adds up the sizes of the shards, for a mirror that serves only files. An index's own `total_size` is often wrong.
    async fn weights_by_name(&self) -> Result<u64, HubError> {
        let index: Json = match self
            .text(
                &[],
                &["resolve", self.revision, "model.safetensors.index.json"],
                None,
            )
            .await
        {
            Err(HubError::Missing(_)) => {
                serde_json::json!({"weight_map": {"all": "model.safetensors"}})
            }
            index => serde_json::from_str(&index?).unwrap_or_default(),
        };
        let shards: BTreeSet<_> = index["weight_map"]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(_, file)| file.as_str())
            .collect();
        let size = async |shard: &str| match self
            .request(Method::HEAD, &[], &["resolve", self.revision, shard], None)
            .await
        {
            Err(HubError::Missing(_)) => Err(HubError::NoWeights),
            answer => answer?
                .headers()
                .get("content-length")
                .and_then(|size| size.to_str().ok()?.parse().ok())
                .ok_or(HubError::NoWeights),
        };
        let mut sum = 0u64;
        for batch in Vec::from_iter(shards).chunks(16) {
            sum = futures::future::try_join_all(batch.iter().map(|shard| size(shard)))
                .await?
                .into_iter()
                .fold(sum, u64::saturating_add);
        }
        Some(sum).filter(|sum| *sum > 0).ok_or(HubError::NoWeights)
    }
}

/// A repository often holds the same weights twice: in another format, consolidated, or in a folder.
fn weights_among(files: &[Json]) -> Option<u64> {
    let sizes = |start: &str, end: &str| -> Vec<_> {
        let is_weights = |name: &str| {
            name.starts_with(start)
                && name.ends_with(end)
                && !name.contains('/')
                && !name.starts_with("adapter")
        };
        files
            .iter()
            .filter(|file| is_weights(file.text("/rfilename")))
            .map(|file| file["size"].as_u64())
            .collect()
    };
    let chosen = WEIGHTS
        .into_iter()
        .map(|(start, end)| sizes(start, end))
        .find(|sizes| !sizes.is_empty())?;
    chosen
        .into_iter()
        .try_fold(0u64, |sum, size| sum.checked_add(size?))
}
