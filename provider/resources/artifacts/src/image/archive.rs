//! Reading the OCI archive in which a builder saves an image.

use super::context::unusable;
use harmony_registry::Manifest;
use serde_json::Value as Json;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use tfplugin::Diagnostic;

/// Its name in the folder of a build.
pub const FILE: &str = "image.tar";
/// The types of an image's config.
pub const CONFIG_TYPES: [&str; 2] = [
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
];

pub struct SavedImage {
    pub manifest: Manifest,
    /// The digest and the file of its config and each layer.
    pub blobs: Vec<(String, PathBuf)>,
}

fn blob(layout: &Path, descriptor: &Json) -> Option<(String, PathBuf)> {
    let digest = descriptor["digest"].as_str()?;
    let (algorithm, digits) = digest.split_once(':')?;
    let file = layout.join("blobs").join(algorithm).join(digits);
    Some((digest.to_owned(), file))
}

/// The first image below an index. Docker nests indexes, and lists attestations under the platform `unknown`.
fn first_image(layout: &Path, index: &Json) -> Option<SavedImage> {
    let mut entries = index["manifests"].as_array()?.iter();
    entries.find_map(|entry| {
        let manifest = Manifest(fs::read(blob(layout, entry)?.1).ok()?.into());
        let fields = manifest.json();
        match fields["layers"].as_array() {
            _ if entry["platform"]["os"] == "unknown" => None,
            _ if !fields["config"].is_object() => first_image(layout, &fields),
            layers => {
                let descriptors = layers.into_iter().flatten().chain([&fields["config"]]);
                let blobs = descriptors
                    .map(|it| blob(layout, it))
                    .collect::<Option<_>>()?;
                Some(SavedImage { manifest, blobs })
            }
        }
    })
}

pub fn unpack(work: &Path) -> Result<SavedImage, Diagnostic> {
    let (file, layout) = (work.join(FILE), work.join("layout"));
    File::open(&file)
        .and_then(|file| tar::Archive::new(file).unpack(&layout))
        .map_err(unusable(&file))?;
    let index = fs::read(layout.join("index.json")).unwrap_or_default();
    first_image(&layout, &serde_json::from_slice(&index).unwrap_or_default()).ok_or_else(|| {
        let detail =
            "What it saved is no OCI archive with an image. Docker saves one since version 25.";
        Diagnostic::error("Cannot get the image from the builder", detail).at("builder")
    })
}
