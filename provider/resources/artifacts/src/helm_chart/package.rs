//! A chart as Helm stores it in a registry: a manifest, `Chart.yaml` as JSON for its config, and one `.tgz` layer.

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use harmony_registry::{Manifest, digest_of};
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use std::io;
use tfplugin::Diagnostic;

pub const CONFIG_TYPE: &str = "application/vnd.cncf.helm.config.v1+json";
const LAYER_TYPE: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
const DESCRIPTION: &str = "Chart.yaml";

/// Texts by path.
pub type Files = BTreeMap<String, String>;

pub struct Chart<'a> {
    pub name: String,
    pub version: String,
    description: Json,
    files: &'a Files,
}

/// Helm has text in every top-level field that YAML may read as a number, such as `appVersion: 1.5`.
fn description(text: &str) -> Result<Json, Box<serde_saphyr::Error>> {
    let mut fields: Json = serde_saphyr::from_str(text)?;
    let values = fields
        .as_object_mut()
        .into_iter()
        .flat_map(|it| it.values_mut());
    values
        .filter(|value| value.is_number())
        .for_each(|value| *value = value.to_string().into());
    Ok(fields)
}

impl<'a> Chart<'a> {
    pub fn new(files: &'a Files) -> Result<Self, Diagnostic> {
        let invalid = |detail: &str| Diagnostic::error("Invalid files", detail).at("files");
        let text = files.get(DESCRIPTION);
        let text = text.ok_or_else(|| {
            invalid("A chart needs a Chart.yaml, with no folder before that name.")
        })?;
        let description = description(text)
            .map_err(|error| invalid(&format!("Chart.yaml is not YAML: {error}")))?;
        let field = |name: &str| {
            let text = description[name].as_str().map(str::to_owned);
            text.ok_or_else(|| invalid(&format!("Chart.yaml has no `{name}`.")))
        };
        let (_, name, version) = (field("apiVersion")?, field("name")?, field("version")?);
        if name.contains('/') {
            return Err(invalid("The `name` in Chart.yaml cannot have a '/'."));
        }
        if semver::Version::parse(version.strip_prefix('v').unwrap_or(&version)).is_err() {
            return Err(invalid(&format!(
                "The `version` in Chart.yaml needs three numbers, as in \"1.4.0\", and is {version:?}."
            )));
        }
        Ok(Self {
            name,
            version,
            description,
            files,
        })
    }

    /// It has no time and no owner, and the files in the order of their paths, so equal files give equal bytes.
    fn archive(&self) -> io::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        for (path, text) in self.files {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            archive.append_data(
                &mut header,
                format!("{}/{path}", self.name),
                text.as_bytes(),
            )?;
        }
        archive.into_inner()?.finish()
    }

    /// The manifest, and the blobs that it names.
    pub fn pack(&self) -> io::Result<(Manifest, [Vec<u8>; 2])> {
        let (config, layer) = (self.description.to_string().into_bytes(), self.archive()?);
        let descriptor = |media_type: &str, blob: &[u8]| json!({"mediaType": media_type, "digest": digest_of(blob), "size": blob.len()});
        let manifest = json!({
            "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": descriptor(CONFIG_TYPE, &config), "layers": [descriptor(LAYER_TYPE, &layer)],
            "annotations": {"org.opencontainers.image.title": self.name, "org.opencontainers.image.version": self.version},
        });
        Ok((Manifest(manifest.to_string().into()), [config, layer]))
    }
}

/// The descriptor of a chart's archive; `None` for any other manifest.
pub fn layer(manifest: &Manifest) -> Option<Json> {
    let fields = manifest.json();
    let mut layers = fields["layers"].as_array()?.iter();
    layers.find(|it| it["mediaType"] == LAYER_TYPE).cloned()
}

pub fn unpack(archive: &[u8]) -> io::Result<Files> {
    let mut files = Files::new();
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let entry = entry?;
        let path = entry.path()?.to_string_lossy().into_owned();
        if let Some((_, path)) = path
            .split_once('/')
            .filter(|_| entry.header().entry_type().is_file())
        {
            files.insert(path.to_owned(), io::read_to_string(entry)?);
        }
    }
    Ok(files)
}

/// The path of a file in which two charts differ. `helm package` rewrites `Chart.yaml`, so only its fields count.
pub fn difference(one: &Files, other: &Files) -> Option<String> {
    let fields = |files: &Files| description(files.get(DESCRIPTION)?).ok();
    let differs = |path: &&String| match path.as_str() {
        DESCRIPTION => fields(one) != fields(other),
        _ => one.get(*path) != other.get(*path),
    };
    one.keys().chain(other.keys()).find(differs).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_files_give_the_same_digest_and_come_back_whole() {
        let files = Files::from([
            (
                DESCRIPTION.into(),
                "{apiVersion: v2, name: shop, version: 1.0.0+a}".into(),
            ),
            (
                format!("templates/{}.yaml", "long".repeat(40)),
                "é: 1\n".into(),
            ),
        ]);
        let (manifest, [_, layer]) = Chart::new(&files).unwrap().pack().unwrap();
        assert_eq!(unpack(&layer).unwrap(), files);
        assert_eq!(
            manifest.digest(),
            "sha256:191c5ae7d7925609c2fcdd6ff02e10124d83f1da0a9a25388e647e403e26c737"
        );
    }
}
