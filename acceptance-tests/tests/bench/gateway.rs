//! What the LLM gateway adds to the time of the first token, and its memory under many streams.

use std::time::Instant;

use acceptance_tests::llm_gateway::{PodNetwork, client_of};
use acceptance_tests::openai::{Client, chat_request};
use acceptance_tests::sandbox::Cluster;
use acceptance_tests::{Cli, Workspace, retry};
use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::Value;

use crate::measure::peak_mib;
use crate::report::{Row, Target::AtMost};

const PAIRS: usize = 2000;
const STREAMS: usize = 1000;
const CONFIGURATION: &str = r#"
resource "harmony_vllm_deployment" "chat" {
  name            = "chat"
  namespace       = "llm"
  model           = "example/chat"
  require_api_key = true
  wait            = false
}

resource "harmony_llm_gateway" "llm" {
  name      = "llm"
  namespace = "llm"
  wait      = false
  model { deployment = harmony_vllm_deployment.chat.id }
  dynamic "key" {
    for_each = range(20)
    content {
      name                = "team-${key.value}"
      requests_per_minute = 1000000
    }
  }
}"#;

/// A request with a prompt of 10 kB, and `model` after it as the Python client has it.
fn request(number: usize) -> Value {
    let prompt = "A line of \"ordinary\" text, with some escapes in it.\n".repeat(200);
    chat_request(
        "example/chat",
        &format!("{number} {prompt:.10000}"),
        "Go on.",
    )
}

fn milliseconds_to_first_token(client: &Client, request: &Value) -> Result<f64> {
    let start = Instant::now();
    let stream = client.stream(request)?;
    let elapsed = start.elapsed();
    stream.finish().map(|()| elapsed.as_secs_f64() * 1000.0)
}

pub fn run() -> Result<Vec<Row>> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let (cluster, workspace) = (Cluster::idle("bench")?, Workspace::new(Cli::Tofu)?);
    workspace.connect(&[&cluster.admin])?;
    workspace.write(CONFIGURATION)?.apply()?;
    let mut network = PodNetwork::new(&cluster.kubectl)?;
    let (model, pod) = (
        network.start_model("llm", "chat")?,
        network.start_gateway("llm", "llm")?,
    );
    let key = |secret| cluster.kubectl.secret("llm", secret, "api-key");
    let (direct, gateway) = (
        client_of(model, &key("chat-api-key")?),
        pod.client(&key("llm-key-team-9")?),
    );
    retry(|| gateway.chat("example/chat")?.ok())?;

    let added = |number| {
        let request = request(number);
        Ok(milliseconds_to_first_token(&gateway, &request)?
            - milliseconds_to_first_token(&direct, &request)?)
    };
    let mut differences = (0..PAIRS).map(added).collect::<Result<Vec<_>>>()?;
    differences.sort_by(f64::total_cmp);

    let open = |number| {
        let mut request = request(number);
        (request["hold"], request["token_interval_ms"]) = (true.into(), 100.into());
        gateway.stream(&request)
    };
    let streams = (0..STREAMS).map(open).collect::<Result<Vec<_>>>()?;
    std::thread::sleep(std::time::Duration::from_secs(5));
    direct.post("/test/release", "")?;
    streams.into_iter().try_for_each(|stream| stream.finish())?;
    let memory = peak_mib(pod.process.id(), "").context("HAProxy has ended")?;

    Ok(vec![
        Row::time(
            "Milliseconds that the gateway adds to the first token, median",
            differences[PAIRS / 2],
            AtMost(2.0),
        ),
        Row::note("The same, 99th percentile", differences[PAIRS * 99 / 100]),
        Row::count(
            "The gateway's peak MiB with 1,000 open streams",
            memory,
            AtMost(128.0),
        ),
    ])
}
