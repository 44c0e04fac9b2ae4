//! A certificate, key or token that is either given inline or kept in a file.

use std::path::PathBuf;

use harmony_transport::redact;
use secrecy::{ExposeSecret, SecretSlice};

use super::{Environment, error::Problem, pem::PemError, source::Entry, text};

pub(super) struct Material {
    place: Place,
    /// The phrase that names where it was configured.
    pub setting: String,
}

/// A field of a kubeconfig's entry.
pub(super) struct Field<'a> {
    pub name: &'static str,
    pub value: Option<&'a str>,
}

enum Place {
    Inline(SecretSlice<u8>),
    File(PathBuf),
}

impl Material {
    pub fn inline(content: impl Into<Vec<u8>>, setting: impl Into<String>) -> Self {
        Self {
            place: Place::Inline(content.into().into()),
            setting: setting.into(),
        }
    }

    pub fn file(path: PathBuf, setting: impl Into<String>) -> Self {
        Self {
            place: Place::File(path),
            setting: setting.into(),
        }
    }

    /// From a `*-data` field. `None` if the field is absent or blank.
    pub fn of_base64(data: Option<&str>, setting: String) -> Result<Option<Self>, Problem> {
        match text::from_base64(data.unwrap_or_default()) {
            None => Err(Problem::NotBase64(setting)),
            Some(bytes) if bytes.is_empty() => Ok(None),
            Some(bytes) => Ok(Some(Self::inline(bytes, setting))),
        }
    }

    /// From a kubeconfig's pair of fields, such as `client-key` and `client-key-data`.
    pub fn of_entry<T>(
        entry: &Entry<T>,
        path: Field<'_>,
        data: Field<'_>,
        environment: &Environment,
    ) -> Result<Option<Self>, Problem> {
        match (
            path.value,
            Self::of_base64(data.value, entry.setting(data.name)),
        ) {
            (None, inline) => inline,
            (Some(file), Ok(None)) => Ok(Some(Self::file(
                entry.path(file, environment),
                entry.setting(path.name),
            ))),
            (Some(_), _) => Err(Problem::Both {
                entry: entry.to_string(),
                first: path.name,
                second: data.name,
            }),
        }
    }

    pub fn is_file(&self) -> bool {
        matches!(self.place, Place::File(_))
    }

    /// Blocks while it reads a file.
    pub fn read(&self) -> Result<Vec<u8>, Problem> {
        match &self.place {
            Place::Inline(content) => Ok(content.expose_secret().to_vec()),
            Place::File(path) => std::fs::read(path).map_err(|cause| Problem::Unreadable {
                path: redact::path(path),
                setting: self.setting.clone(),
                cause,
            }),
        }
    }

    pub fn read_pem<T>(
        &self,
        parse: impl FnOnce(&[u8]) -> Result<T, PemError>,
    ) -> Result<T, Problem> {
        parse(&self.read()?).map_err(|cause| Problem::Pem {
            setting: self.setting.clone(),
            cause,
        })
    }
}
