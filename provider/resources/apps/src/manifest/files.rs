//! The argument `path`.
//!
//! The state has only the name. So a stored manifest is the objects that the state lists, each with the text
//! that the files have for it now, if they have any. A destroy therefore needs no file.

use super::parse::{self, BadText, Document, MOST_BYTES};
use harmony_engine::Tracking;
use harmony_kubernetes::ObjectRef;
use harmony_kubernetes::backend::split_cluster;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};
use tfplugin::{Decoder, Field, Type, Value};

/// Those that kubectl reads from a folder.
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// A file or a folder, and the objects in it.
pub struct Files {
    pub path: String,
    /// What the files hold now. For state it is read at need, and `None` if they cannot be read.
    current: OnceLock<Option<Vec<Document>>>,
    /// Set for state.
    restored: OnceLock<Restored>,
}

/// A manifest that was applied earlier.
pub struct Restored {
    pub name: String,
    /// Their references have their final namespaces.
    documents: Vec<Document>,
}

#[derive(Debug, thiserror::Error)]
enum BadFiles {
    #[error(
        "Cannot read {0}: {1}.\n\nThe files must exist at plan. A relative path starts at the root module, so begin it with ${{path.module}}."
    )]
    Unreadable(PathBuf, io::Error),
    #[error("{0}: {1}")]
    Text(PathBuf, Box<BadText>),
    #[error("{0} has no file that ends in .yaml, .yml or .json. Folders within it are not read.")]
    NoFile(PathBuf),
    #[error("{0} is neither UTF-8 nor UTF-16 with a byte order mark. Save it as UTF-8.")]
    Encoding(PathBuf),
}

/// The file itself, or those of a folder in the order of their names.
fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !fs::metadata(path)?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = fs::read_dir(path)?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        let is_hidden = file
            .file_name()
            .is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
        let is_manifest = file.extension().is_some_and(|it| {
            EXTENSIONS
                .iter()
                .any(|known| it.eq_ignore_ascii_case(known))
        });
        is_manifest && !is_hidden && !file.is_dir()
    });
    files.sort();
    Ok(files)
}

fn read(path: &Path) -> Result<Vec<Document>, BadFiles> {
    let files = files(path).map_err(|error| BadFiles::Unreadable(path.to_owned(), error))?;
    let (mut all, mut bytes) = (Vec::new(), 0);
    for file in &files {
        let unreadable = |error| BadFiles::Unreadable(file.clone(), error);
        bytes += fs::metadata(file).map_err(unreadable)?.len() as usize;
        if bytes > MOST_BYTES {
            return Err(BadFiles::Text(
                path.to_owned(),
                BadText::TooLong(bytes).into(),
            ));
        }
        let (stored, first) = (fs::read(file).map_err(unreadable)?, all.len());
        // This follows a byte order mark, as kubectl does.
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&stored);
        if is_malformed {
            return Err(BadFiles::Encoding(file.clone()));
        }
        parse::read(&text, &mut all).map_err(|error| BadFiles::Text(file.clone(), error.into()))?;
        for document in &mut all[first..] {
            document.origin += &format!(" of {}", file.display());
        }
    }
    match (files.is_empty(), all.is_empty()) {
        (true, _) => Err(BadFiles::NoFile(path.to_owned())),
        (_, true) => Err(BadFiles::Text(path.to_owned(), BadText::Empty.into())),
        _ => Ok(all),
    }
}

impl Files {
    pub fn documents(&self) -> &[Document] {
        match self.restored() {
            Some(restored) => &restored.documents,
            None => self.current().unwrap_or_default(),
        }
    }

    pub fn current(&self) -> Option<&[Document]> {
        self.current
            .get_or_init(|| read(Path::new(&self.path)).ok())
            .as_deref()
    }

    /// `None` for configuration.
    pub fn restored(&self) -> Option<&Restored> {
        self.restored.get()
    }

    /// Finds the documents of a stored manifest, whose objects are in `namespace` unless they name one.
    pub fn restore(&self, tracking: &Tracking, namespace: &str) {
        self.restored.get_or_init(|| {
            let (_, name) = split_cluster(&tracking.id);
            let within = |reference: &ObjectRef, namespace: &str| ObjectRef {
                namespace: namespace.to_owned(),
                ..reference.clone()
            };
            let mut left: BTreeSet<ObjectRef> = tracking
                .objects
                .keys()
                .filter_map(|key| key.parse().ok())
                .collect();
            let mut documents = Vec::new();
            // The plan reports files that cannot be read, unless it no longer needs them.
            for document in self.current().unwrap_or_default() {
                let own = &document.reference.namespace;
                let places = [if own.is_empty() { namespace } else { own }, ""];
                let found = places
                    .into_iter()
                    .find_map(|it| left.take(&within(&document.reference, it)));
                documents.extend(found.map(|reference| Document {
                    reference,
                    ..document.clone()
                }));
            }
            documents.extend(left.into_iter().map(|reference| Document {
                body: reference.skeleton(),
                origin: String::new(),
                reference,
            }));
            // The object that it is named after lists the others, and must stay the first.
            let first = name.parse::<ObjectRef>().ok();
            documents.sort_by_key(|it| {
                first
                    .as_ref()
                    .is_none_or(|first| it.reference != *first && it.reference != within(first, ""))
            });
            Restored {
                name: name.to_owned(),
                documents,
            }
        });
    }
}

impl Field for Files {
    fn ty() -> Type {
        Type::String
    }

    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
        let path = String::decode(value, decoder)?;
        let current = match decoder.is_stored() {
            true => OnceLock::new(),
            false if path.contains('\n') => {
                return decoder
                    .reject("It takes the name of a file or folder. Give text in `content`.");
            }
            false => Some(read(Path::new(&path)).map_or_else(|error| decoder.reject(error), Some)?)
                .into(),
        };
        Some(Self {
            path,
            current,
            restored: OnceLock::new(),
        })
    }

    fn encode(&self) -> Value {
        self.path.encode()
    }
}
