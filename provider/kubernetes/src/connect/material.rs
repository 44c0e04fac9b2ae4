//! A certificate, key or token that is either given inline or kept in a file.

use std::path::PathBuf;

use harmony_transport::redact;
use secrecy::{ExposeSecret, SecretSlice};

use super::{
    Environment,
    error::Problem,
    kubeconfig::{Data, Text},
    pem::PemError,
    source::Entry,
};

pub(super) struct Material {
    place: Place,
    /// The phrase that names where it was configured.
    pub setting: String,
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

    /// From a kubeconfig's pair of fields, such as `client-key` and `client-key-data`.
    pub fn of_entry<T>(
        entry: &Entry<T>,
        (path_field, path): (&'static str, &Text),
        (data_field, data): (&'static str, &Data),
        environment: &Environment,
    ) -> Result<Option<Self>, Problem> {
        match (path.given(), data) {
            (None, Data::Absent) => Ok(None),
            (Some(path), Data::Absent) => Ok(Some(Self::file(
                entry.path(path, environment),
                entry.setting(path_field),
            ))),
            (Some(_), _) => Err(Problem::Both {
                entry: entry.to_string(),
                first: path_field,
                second: data_field,
            }),
            (None, Data::Bytes(bytes)) => {
                Ok(Some(Self::inline(bytes.clone(), entry.setting(data_field))))
            }
            (None, Data::NotBase64) => Err(Problem::NotBase64(entry.setting(data_field))),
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
