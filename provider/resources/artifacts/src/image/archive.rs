//! Reading the archive in which a builder saves an image.

use super::context::unusable;
use harmony_registry::{Manifest, digest_of};
use serde_json::{Value as Json, json};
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

fn read_json(file: &Path) -> Option<Json> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

/// Before version 25, Docker saves no manifest. Its layers are not compressed, so the config has their digests.
fn from_docker_archive(folder: &Path) -> Option<SavedImage> {
    let image = &read_json(&folder.join("manifest.json"))?[0];
    let config = folder.join(image["Config"].as_str()?);
    let digests = read_json(&config)?["rootfs"]["diff_ids"].take();
    let mut blobs = vec![(digest_of(&fs::read(&config).ok()?), config)];
    for (index, file) in image["Layers"].as_array().into_iter().flatten().enumerate() {
        blobs.push((
            digests[index].as_str()?.to_owned(),
            folder.join(file.as_str()?),
        ));
    }
    let descriptor = |media_type: &str, (digest, file): &(String, PathBuf)| {
        Some(
            json!({"mediaType": media_type, "digest": digest, "size": fs::metadata(file).ok()?.len()}),
        )
    };
    let layers = blobs[1..]
        .iter()
        .map(|it| descriptor("application/vnd.oci.image.layer.v1.tar", it));
    let manifest = json!({
        "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": descriptor(CONFIG_TYPES[0], &blobs[0])?, "layers": layers.collect::<Option<Json>>()?,
    });
    let manifest = Manifest(manifest.to_string().into());
    Some(SavedImage { manifest, blobs })
}

pub fn unpack(work: &Path) -> Result<SavedImage, Diagnostic> {
    let (file, layout) = (work.join(FILE), work.join("layout"));
    File::open(&file)
        .and_then(|file| tar::Archive::new(file).unpack(&layout))
        .map_err(unusable(&file))?;
    let image = match read_json(&layout.join("index.json")) {
        Some(index) => first_image(&layout, &index),
        None => from_docker_archive(&layout),
    };
    image.ok_or_else(|| {
        let detail = "The archive that it saved has no image.";
        Diagnostic::error("Cannot get the image from the builder", detail).at("builder")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpacked(files: &[(&str, Json)]) -> Json {
        let work = tempfile::tempdir().unwrap();
        let mut archive = tar::Builder::new(File::create(work.path().join(FILE)).unwrap());
        for (name, content) in files {
            let (mut header, content) = (tar::Header::new_gnu(), content.to_string());
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            archive
                .append_data(&mut header, name, content.as_bytes())
                .unwrap();
        }
        archive.finish().unwrap();
        unpack(work.path()).unwrap().manifest.json()
    }

    #[test]
    fn the_image_is_found_below_an_index_and_beside_an_attestation() {
        let image = json!({"config": {"digest": "sha256:c"}, "layers": []});
        let attestation = json!({"digest": "sha256:a", "platform": {"os": "unknown"}});
        let manifest = unpacked(&[
            ("index.json", json!({"manifests": [{"digest": "sha256:i"}]})),
            (
                "blobs/sha256/i",
                json!({"manifests": [attestation, {"digest": "sha256:m"}]}),
            ),
            (
                "blobs/sha256/a",
                json!({"config": {"digest": "sha256:d"}, "layers": []}),
            ),
            ("blobs/sha256/m", image.clone()),
        ]);
        assert_eq!(manifest, image);
    }

    #[test]
    fn an_older_dockers_archive_gets_a_manifest() {
        let config = json!({"rootfs": {"diff_ids": ["sha256:l"]}});
        let manifest = unpacked(&[
            (
                "manifest.json",
                json!([{"Config": "c.json", "Layers": ["a/layer.tar"]}]),
            ),
            ("c.json", config.clone()),
            ("a/layer.tar", json!(123)),
        ]);
        assert_eq!(
            manifest["config"]["digest"],
            digest_of(config.to_string().as_bytes())
        );
        let layer = &manifest["layers"][0];
        assert_eq!(
            json!([layer["digest"], layer["size"]]),
            json!(["sha256:l", 3])
        );
    }
}
