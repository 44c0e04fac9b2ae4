//! The image: its default for each accelerator, and what its vLLM release can do.

use super::Vllm;
use harmony_kubernetes::image_tag;
use std::fmt;
use std::str::FromStr;
use tfplugin::{Diagnostic, Value};

const CUDA: &str = "vllm/vllm-openai:v0.35.0";
const ROCM: &str = "vllm/vllm-openai-rocm:v0.35.0";
const CPU: &str = "vllm/vllm-openai-cpu:v0.35.0-x86_64";
const NVIDIA: &str = "nvidia.com/gpu";
const AMD_PREFIX: &str = "amd.com/";

/// The first release with `--shutdown-timeout`.
pub const SHUTDOWN_TIMEOUT_SINCE: Release = Release([0, 18, 0]);
/// The first release with `/health_generate`.
pub const HEALTH_GENERATE_SINCE: Release = Release([0, 35, 0]);

/// A release of vLLM.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Release([u32; 3]);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a release of vLLM, such as \"0.35.0\".")]
pub struct BadRelease(String);

impl FromStr for Release {
    type Err = BadRelease;
    fn from_str(text: &str) -> Result<Self, BadRelease> {
        let numbers = text.trim_start_matches('v').split('.').take(3);
        let numbers: Option<Vec<u32>> = numbers.map(|it| it.parse().ok()).collect();
        let release = numbers.and_then(|it| it.try_into().ok()).map(Self);
        release.ok_or_else(|| BadRelease(text.to_owned()))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}

/// Only the tags of vLLM's own images and their mirrors are its releases. Others number their images in their own way.
fn release_of(image: &str) -> Option<Release> {
    let name = image.split('@').next()?.rsplit('/').next()?;
    let tag = image_tag(image)?.strip_prefix('v')?;
    let release = tag.split('-').next()?.parse().ok();
    release.filter(|_| name.starts_with("vllm-openai"))
}

fn default_for(has_gpus: bool, gpu_resource: &str) -> &'static str {
    match has_gpus {
        false => CPU,
        true if gpu_resource.starts_with(AMD_PREFIX) => ROCM,
        true => CUDA,
    }
}

/// The default for these arguments; `None` while they are unknown.
fn default_image(arguments: &Value) -> Option<&'static str> {
    let has_gpus = match arguments.get("gpus") {
        // NVIDIA's runtime can give a pod GPUs that it has not asked for.
        Value::Number(gpus) if gpus.to_f64() == 0.0 => match arguments.get("runtime_class_name") {
            Value::String(class) => class.contains("nvidia"),
            Value::Null => false,
            _ => return None,
        },
        Value::Number(_) | Value::Null => true,
        _ => return None,
    };
    match arguments.get("gpu_resource") {
        Value::String(resource) => Some(default_for(has_gpus, resource)),
        Value::Null => Some(default_for(has_gpus, NVIDIA)),
        _ => None,
    }
}

/// Release 0.1.0 gave every model the CUDA image, which works with `gpus = 0` where the node's default runtime brings the GPUs.
/// An upgrade must restart nothing, so such a model keeps it.
pub fn set_default(config: &mut Value, prior: &Value) {
    if !config.get("image").is_null() {
        return;
    }
    let default = default_image(config);
    let keeps_cuda = *prior.get("image") == CUDA.into() && default_image(prior) == default;
    let image = if keeps_cuda { Some(CUDA) } else { default };
    config.set("image", image.map_or(Value::Unknown, Value::from));
}

impl Vllm {
    /// Whether the image is known to be of this release or a later one.
    pub(super) fn is_at_least(&self, release: Release) -> bool {
        let stated = self.vllm_version.as_ref().map(|it| it.0);
        let found = stated.or_else(|| release_of(&self.image.to_string()));
        found.is_some_and(|it| it >= release)
    }

    pub(super) fn has_amd_gpus(&self) -> bool {
        self.gpus > 0 && self.gpu_resource.starts_with(AMD_PREFIX)
    }

    pub(super) fn wrong_image(&self) -> Option<Diagnostic> {
        let (image, fitting) = (
            self.image.to_string(),
            default_for(self.gpus > 0, &self.gpu_resource),
        );
        let is_cuda = image.rsplit('/').next()?.starts_with("vllm-openai:");
        (is_cuda && fitting != CUDA && self.runtime_class_name.is_none()).then(|| {
            let detail = format!(
                "{image} needs NVIDIA GPUs, and the pods ask for none. Set `image = {fitting:?}`."
            );
            Diagnostic::warning("The image does not suit the accelerator", detail).at("image")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_tags_of_vllms_own_images_name_a_release() {
        for (image, release) in [
            (CUDA, Some("0.35.0")),
            (CPU, Some("0.35.0")),
            (
                "mirror.test:5000/vllm-openai-rocm:v0.17.1@sha256:00",
                Some("0.17.1"),
            ),
            ("vllm/vllm-openai:v0.10.1.1", Some("0.10.1")),
            ("vllm/vllm-openai:v0.8.5.post1", Some("0.8.5")),
            ("vllm/vllm-openai:v0.18.0rc1", None),
            ("vllm/vllm-openai:nightly", None),
            ("vllm/vllm-openai@sha256:00", None),
            ("example.test/vllm-cuda-rhel9:3.2.1", None),
            ("example.test/ours:v1.2.3", None),
        ] {
            assert_eq!(
                release_of(image).map(|it| it.to_string()).as_deref(),
                release,
                "{image}"
            );
        }
    }
}
