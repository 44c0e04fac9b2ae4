//! The recorded answers. Each is a file of its own, so that a process reads only those that it needs.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::{env, fs};

use bytes::Bytes;

use crate::Result;
use crate::recorded_provider::RecordedProvider;

pub struct Answers {
    folder: PathBuf,
    recording: Option<RecordedProvider>,
}

impl Answers {
    pub async fn from_environment() -> Result<Self> {
        let folder = env::var_os("FLOOR_ANSWERS").ok_or("FLOOR_ANSWERS is not set")?;
        let recording = match env::var_os("FLOOR_RECORD").filter(|file| !file.is_empty()) {
            Some(executable) => Some(RecordedProvider::start(&executable).await?),
            None => None,
        };
        Ok(Self {
            folder: folder.into(),
            recording,
        })
    }

    /// The answer to a call. One that was never recorded is an error.
    pub async fn to(&self, method: &str, message: Bytes) -> Result<Bytes> {
        let mut hasher = DefaultHasher::new();
        (method, &message).hash(&mut hasher);
        let file = self.folder.join(format!("{:016x}", hasher.finish()));
        let Some(provider) = &self.recording else {
            return Ok(fs::read(file)?.into());
        };
        let answer = provider.call(method, message).await?;
        fs::write(file, &answer)?;
        Ok(answer)
    }
}
