//! The two nodes that the scenarios share, each started when it is first needed.

use std::fs;
use std::path::Path;

use acceptance_tests::node::{BUSYBOX, GATEWAY_IMAGE, Image, Node};
use acceptance_tests::{Lazy, optional_upstream_file, retry};
use anyhow::{Result, ensure};

pub const IMAGE: &str = "localhost/vllm:1";
pub const NEWER_IMAGE: &str = "localhost/vllm:2";
/// The provider's default.
const DEFAULT_IMAGE: &str = "docker.io/vllm/vllm-openai:v0.35.0";
pub const OLD_RELEASE_IMAGE: &str = "docker.io/vllm/vllm-openai:v0.17.0";
/// The user and volume group that `okd.yaml` assigns.
pub const OKD_USER: &str = "1000680000";
pub const PLAIN_GPUS: u32 = 32;

#[derive(Clone, Copy)]
pub enum Cluster {
    /// Plain Kubernetes with a GPU for every scenario.
    Plain,
    /// Routes, assigned users, and a single GPU, which only the rollout scenario may ask for.
    Okd,
}

#[derive(Default)]
pub struct Clusters([Lazy<Node>; 2]);

impl Clusters {
    pub fn node(&self, cluster: Cluster) -> Result<&Node> {
        self.0[cluster as usize].get(|| start(cluster))
    }
}

fn start(cluster: Cluster) -> Result<Node> {
    let node = Node::start()?;
    let fake_vllm =
        Image::of_program(Path::new(env!("CARGO_BIN_EXE_fake-vllm")))?.link("hf", "/entrypoint")?;
    for name in [IMAGE, NEWER_IMAGE] {
        node.import(name, &fake_vllm)?;
    }
    node.add_storage_class("standard", 32, true)?;
    node.kubectl(&["run", "client", "--image", BUSYBOX, "--", "sleep", "inf"])?;
    match cluster {
        Cluster::Plain => {
            node.set_gpus("nvidia.com/gpu", PLAIN_GPUS)?;
            node.import(DEFAULT_IMAGE, &fake_vllm)?;
            node.import(
                OLD_RELEASE_IMAGE,
                &fake_vllm.env("FAKE_VLLM_RELEASE", "old"),
            )?;
            node.import(GATEWAY_IMAGE, &Image::gateway()?)?;
        }
        Cluster::Okd => {
            node.set_gpus("nvidia.com/gpu", 1)?;
            node.apply(include_str!("okd.yaml"))?;
            if let Some(routes) = optional_upstream_file("crds/route.openshift.io_routes.yaml")? {
                node.apply(fs::read_to_string(routes)?)?;
            }
            retry(|| node.kubectl(&["get", "routes,securitycontextconstraints"]))?;
            retry(|| {
                let pod = node.kubectl(&[
                    "run",
                    "trial",
                    "--image",
                    BUSYBOX,
                    "--dry-run=server",
                    "--output=json",
                ])?;
                ensure!(
                    pod.contains(OKD_USER),
                    "the admission policy assigns no user"
                );
                Ok(())
            })?;
        }
    }
    node.kubectl(&[
        "wait",
        "--for=condition=Ready",
        "--timeout=2m",
        "pod/client",
    ])?;
    Ok(node)
}
