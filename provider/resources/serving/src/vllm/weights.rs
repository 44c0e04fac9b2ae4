//! Where the weights of a model and its adapters come from: a hub, a path, S3 or an OCI image.

use super::{Vllm, flags};
use harmony_engine::types::Word;
use harmony_kubernetes::types::ObjectName;
use harmony_workload::pod::{secret_variable, volume};
use harmony_workload::settings::add_volume;
use harmony_workload::short_digest;
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Model, Path};

/// Each OCI image is mounted in a folder of this one.
pub const IMAGE_FOLDER: &str = "/weights";
pub const S3_SECRET_KEYS: [&str; 2] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
const LORA_RANKS: [u32; 9] = [1, 8, 16, 32, 64, 128, 256, 320, 512];
/// Each adapter of a batch reserves GPU memory, and requests for any further one wait.
const MOST_ADAPTERS_IN_A_BATCH: u32 = 4;

/// How to reach the bucket of a `model` that starts with `s3://`.
#[derive(Model)]
#[tf(rule = usable_endpoint(endpoint_url))]
pub struct S3 {
    /// The URL of the S3 server. Default: AWS.
    pub endpoint_url: Option<Word>,
    /// An existing Secret with the keys `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. Default: the pod's own identity.
    pub secret: Option<ObjectName>,
    /// The bucket's region.
    pub region: Option<Word>,
}

fn usable_endpoint(url: &Option<Word>) -> Result<(), Diagnostic> {
    url.iter()
        .try_for_each(|it| super::rules::http_url("endpoint_url", it))
}

impl S3 {
    pub fn variables(&self) -> BTreeMap<&'static str, String> {
        let mut variables = BTreeMap::new();
        if let Some(url) = &self.endpoint_url {
            variables.insert("AWS_ENDPOINT_URL", url.to_string());
            // A server of one's own has no DNS name for each bucket.
            variables.insert("RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING", "0".to_owned());
        }
        if self.endpoint_url.is_some() || self.secret.is_some() {
            variables.insert("AWS_EC2_METADATA_DISABLED", "true".to_owned());
        }
        variables.extend(
            self.region
                .iter()
                .map(|it| ("AWS_DEFAULT_REGION", it.to_string())),
        );
        variables
    }

    pub fn secret_variables(&self) -> impl Iterator<Item = Json> {
        let secret = self.secret.iter();
        secret.flat_map(|secret| S3_SECRET_KEYS.map(|key| secret_variable(key, secret, key)))
    }
}

/// What a `model` or an adapter names.
#[derive(PartialEq)]
pub enum Source {
    Hub(String),
    /// A path in the container.
    Path(String),
    /// A URL that vLLM streams from, such as `s3://bucket/model`.
    Bucket(String),
    Image {
        reference: String,
        folder: String,
    },
}

impl Source {
    pub fn of(word: &Word) -> Self {
        let text = word.to_string();
        match text.strip_prefix("oci://") {
            Some(rest) => {
                let (reference, folder) = rest.split_once("//").unwrap_or((rest, ""));
                Self::Image {
                    reference: reference.to_owned(),
                    folder: folder.to_owned(),
                }
            }
            None if text.contains("://") => Self::Bucket(text),
            None if text.starts_with(['/', '.']) => Self::Path(text),
            None => Self::Hub(text),
        }
    }

    /// What vLLM is told.
    pub fn location(self) -> String {
        match self {
            Self::Hub(text) | Self::Path(text) | Self::Bucket(text) => text,
            Self::Image { reference, folder } => {
                let path = format!("{IMAGE_FOLDER}/{}/{folder}", volume_name(&reference));
                path.trim_end_matches('/').to_owned()
            }
        }
    }

    fn check(&self, at: Path) -> Result<(), Diagnostic> {
        let Self::Image { reference, folder } = self else {
            return Ok(());
        };
        if !super::rules::is_image_reference(reference) || folder.split('/').any(|it| it == "..") {
            let detail = "Write \"oci://registry.example.com/models/qwen:1\", with \"//folder\" after it if the files are not at the \
                          image's root.";
            return Diagnostic::invalid(at, detail);
        }
        Ok(())
    }
}

fn volume_name(reference: &str) -> String {
    format!("image-{}", short_digest(&json!(reference)))
}

pub fn usable_model(
    model: &Word,
    revision: &Option<Word>,
    s3: &Option<S3>,
) -> Result<(), Diagnostic> {
    let source = Source::of(model);
    if s3.is_some() && !model.to_string().starts_with("s3://") {
        return Diagnostic::invalid("s3", "It is for a `model` that starts with \"s3://\".");
    }
    if revision.is_some() && matches!(source, Source::Image { .. }) {
        return Diagnostic::invalid(
            "revision",
            "It is for a model on a hub. An image has a tag or a digest.",
        );
    }
    source.check("model".into())
}

pub fn usable_adapters(
    adapters: &BTreeMap<Word, Word>,
    rank: &Option<u32>,
) -> Result<(), Diagnostic> {
    for (name, word) in adapters {
        let (at, source) = (
            Path::from("adapters").key(&name.to_string()),
            Source::of(word),
        );
        if matches!(source, Source::Bucket(_)) {
            let detail = "vLLM streams no adapter from a bucket. Give a hub id, an \"oci://\" image, or a path in a `volume`.";
            return Diagnostic::invalid(at, detail);
        }
        if name.to_string().contains(['=', ',']) || word.to_string().contains(',') {
            return Diagnostic::invalid(
                at,
                "vLLM takes no \"=\" in an adapter's name, and no \",\" in its name or source.",
            );
        }
        source.check(at)?;
    }
    match rank {
        Some(_) if adapters.is_empty() => {
            Diagnostic::invalid("max_lora_rank", "It is for `adapters`, and there are none.")
        }
        Some(rank) if !LORA_RANKS.contains(rank) => Diagnostic::invalid(
            "max_lora_rank",
            format!("vLLM takes one of {LORA_RANKS:?}. Choose the next above the adapters' rank."),
        ),
        _ => Ok(()),
    }
}

impl Vllm {
    /// That of the model, and then those of its adapters.
    pub(super) fn sources(&self) -> impl Iterator<Item = Source> {
        [&self.model]
            .into_iter()
            .chain(self.adapters.values())
            .map(Source::of)
    }

    /// The names of the volumes that [`Vllm::mount_images`] adds, and their images.
    pub(super) fn image_volumes(&self) -> BTreeMap<String, String> {
        let image = |source| match source {
            Source::Image { reference, .. } => Some((volume_name(&reference), reference)),
            _ => None,
        };
        self.sources().filter_map(image).collect()
    }

    pub(super) fn mount_images(&self, pod: &mut Json) {
        for (name, reference) in self.image_volumes() {
            let mount = json!({"mountPath": format!("{IMAGE_FOLDER}/{name}"), "readOnly": true});
            add_volume(
                pod,
                volume(&name, "image", json!({"reference": reference})),
                [mount],
            );
        }
    }

    /// How many of `adapters` one batch may use.
    pub(super) fn adapters_in_a_batch(&self) -> u32 {
        let all = u32::try_from(self.adapters.len()).unwrap_or(u32::MAX);
        flags::number(&self.extra_args, &["--max-loras"])
            .unwrap_or(all.min(MOST_ADAPTERS_IN_A_BATCH))
    }

    pub(super) fn adapter_flags(&self) -> Vec<String> {
        if self.adapters.is_empty() {
            return Vec::new();
        }
        let mut words = vec!["--enable-lora".to_owned()];
        if !flags::has(&self.extra_args, &["--max-loras"]) {
            words.push(format!("--max-loras={}", self.adapters_in_a_batch()));
        }
        words.extend(
            self.max_lora_rank
                .map(|rank| format!("--max-lora-rank={rank}")),
        );
        // Of a repeated `--lora-modules` only the last counts.
        words.push("--lora-modules".to_owned());
        let module = |(name, source)| format!("{name}={}", Source::of(source).location());
        words.extend(self.adapters.iter().map(module));
        words
    }
}
