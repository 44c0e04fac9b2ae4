//! Where the pods get their weights: a stand-in for the Hugging Face hub, and SeaweedFS. Both listen on the node.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpStream;

use acceptance_tests::node::{Node, ObjectStore, run};
use acceptance_tests::process::{Group, Scratch};
use acceptance_tests::retry;
use anyhow::{Context, Result};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::image::{installation, python};

const CHAT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// A copy of [`CHAT_MODEL`].
pub const CHAT_MODEL_IN_S3: &str = "s3://models/smollm2";
const HUB_PORT: u16 = 8090;

pub struct Weights {
    pub hub_url: String,
    pub store: ObjectStore,
    hub_log: NamedTempFile,
    _hub: Group,
    _adapters: Scratch,
}

impl Weights {
    /// The calling thread must be in the node's network. The store's keys go into the Secret `llm/s3`.
    pub fn serve(node: &Node) -> Result<Self> {
        let (address, models) = (node.network().address(), installation()?.join("models"));
        let (chat, adapters) = (models.join(CHAT_MODEL), Scratch::new()?);
        let adapter = adapters.path().join("test/random-lora");
        run(python("adapter.py")?.args([&chat, &adapter]), "")?;

        let mut hub = python("hub.py")?;
        hub.args([&address, &HUB_PORT.to_string()])
            .args([&models, adapters.path()]);
        let (hub_log, group) = (NamedTempFile::new()?, Group::new()?);
        group.spawn(hub.stderr(hub_log.reopen()?))?;
        retry(|| Ok(TcpStream::connect((&*address, HUB_PORT))?))
            .with_context(|| fs::read_to_string(&hub_log).unwrap_or_default())?;

        let store = ObjectStore::start(&address, "models", None)?;
        let keys = [
            ("AWS_ACCESS_KEY_ID", ObjectStore::ACCESS_KEY),
            ("AWS_SECRET_ACCESS_KEY", ObjectStore::SECRET_KEY),
        ];
        let mut upload = python("upload.py")?;
        upload.arg(&chat).arg(CHAT_MODEL_IN_S3).envs(keys);
        upload.env("AWS_ENDPOINT_URL", store.url());
        run(upload.env("AWS_EC2_METADATA_DISABLED", "true"), "")?;
        node.apply(json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3", "namespace": "llm"},
            "stringData": BTreeMap::from(keys),
        }))?;

        Ok(Self {
            hub_url: format!("http://{address}:{HUB_PORT}"),
            store,
            hub_log,
            _hub: group,
            _adapters: adapters,
        })
    }

    /// The address from which each whole download of the chat model's weights came.
    pub fn downloaders(&self) -> Result<Vec<String>> {
        let log = fs::read_to_string(&self.hub_log)?;
        let request = format!("GET /{CHAT_MODEL}/resolve/");
        let downloads = log.lines().filter(|line| {
            line.contains(&request) && line.contains(r#"/model.safetensors HTTP/1.1" 200"#)
        });
        Ok(downloads
            .filter_map(|line| line.split(' ').next())
            .map(str::to_owned)
            .collect())
    }
}
