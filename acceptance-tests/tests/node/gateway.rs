//! Changes behind and in `harmony_llm_gateway`, under a client that must not notice them.

use std::io::ErrorKind;
use std::net::TcpStream;

use acceptance_tests::{Run, eventually, retry, text};
use anyhow::{Result, ensure};

use crate::client::Client;
use crate::clusters::OLD_RELEASE_IMAGE;
use crate::scenario::{MODEL, Scenario, ensure_eq};

const CHAT: &str = "chat";

pub fn a_surge_fails_no_request_and_a_bad_model_leaves_the_old_one(s: &Scenario) -> Result<()> {
    let configure = |model| write(s, model, r#"key { name = "web" }"#, "");
    configure(MODEL)?;
    s.workspace.apply()?;
    let client = client(s, "web")?;
    let stream = client.open_stream(CHAT)?;
    let old_pod = pod_client(s, &stream.pod)?;

    configure("test/loads-in-2s")?;
    let is_draining = || Ok(old_pod.status(CHAT)? == 500);
    apply_under_requests(s, &client, is_draining, || {
        old_pod.release()?;
        stream.finish()
    })?;
    let new_pod = client.ask(CHAT)?;

    configure("test/crashes")?;
    let mut apply = s.workspace.spawn(&["apply"])?;
    let run = ask_until(&client, "the apply", || apply.finished())?;
    run.failed()?
        .complains(&["Engine core initialization failed"])?;
    ensure_eq(client.ask(CHAT)?, new_pod)
}

/// The new model is prefetched, and runs a release without `--shutdown-timeout` and `/health_generate`.
pub fn a_new_model_and_a_new_key_drop_no_stream(s: &Scenario) -> Result<()> {
    write(s, MODEL, r#"key { name = "web" }"#, "")?;
    s.workspace.apply()?;
    let first_key = client(s, "web")?;
    let stream = first_key.open_stream(CHAT)?;
    let model_pod = pod_client(s, &stream.pod)?;
    let gateway_pod = s.kubectl(&[
        "get",
        "pods",
        "--selector=app.kubernetes.io/instance=gateway",
        "--output=jsonpath={.items[0].status.podIP}",
    ])?;

    let old_model = format!(
        r#"resource "harmony_vllm_deployment" "old" {{
             name      = "old"
             namespace = "{}"
             model     = "test/old"
             image     = "{OLD_RELEASE_IMAGE}"
             prefetch  = true

             node_selector = {{ "kubernetes.io/os" = "linux" }}
           }}"#,
        s.namespace
    );
    let configure = |previous_generation| {
        let blocks = format!(
            r#"model {{ deployment = harmony_vllm_deployment.old.id }}
               key {{
                 name                = "web"
                 generation          = 2
                 previous_generation = {previous_generation}
               }}
               key {{
                 name   = "batch"
                 models = ["test/old"]
               }}"#
        );
        write(s, MODEL, &blocks, &old_model)
    };
    configure("1")?;
    let has_stopped_listening = || {
        let connection = TcpStream::connect((&*gateway_pod, 8000));
        Ok(connection.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused))
    };
    apply_under_requests(s, &first_key, has_stopped_listening, || {
        model_pod.release()?;
        stream.finish()
    })?;
    let (second_key, batch) = (client(s, "web")?, client(s, "batch")?);
    ensure!(second_key.key != first_key.key, "the key was not rotated");
    for client in [&first_key, &second_key, &batch] {
        client.ask("test/old")?;
    }
    ensure_eq(batch.status(CHAT)?, 404)?;
    let weights = "/cache/huggingface/hub/models--test--old/weights";
    let downloader = s.kubectl(&["exec", "deployment/old", "--", "cat", weights])?;
    ensure!(
        downloader.starts_with("old-prefetch-"),
        "{downloader} downloaded the model"
    );

    configure("null")?;
    let mut apply = s.workspace.spawn(&["apply"])?;
    ask_until(&second_key, "the apply", || apply.finished())?.succeeded()?;
    // kube-proxy drops the old pod a moment after the apply has ended.
    ask_until(&second_key, "the first key to be refused", || {
        Ok((first_key.status(CHAT)? == 401).then_some(()))
    })
}

/// A deployment of the default image that serves `model` as [`CHAT`], behind a gateway with these further blocks.
fn write(s: &Scenario, model: &str, gateway_blocks: &str, other_resources: &str) -> Result<()> {
    let namespace = s.namespace;
    let configuration = format!(
        r#"resource "harmony_vllm_deployment" "chat" {{
             name              = "chat"
             namespace         = "{namespace}"
             model             = "{model}"
             served_model_name = "{CHAT}"
             require_api_key   = true
             rollout           = "surge"
             cache {{ ephemeral = true }}
           }}
           resource "harmony_llm_gateway" "this" {{
             name      = "gateway"
             namespace = "{namespace}"
             model {{ deployment = harmony_vllm_deployment.chat.id }}
             {gateway_blocks}
           }}
           {other_resources}"#
    );
    s.workspace.write(configuration).map(drop)
}

/// A client of the gateway's Service, once kube-proxy knows of it.
fn client(s: &Scenario, key: &str) -> Result<Client> {
    let gateway = s.workspace.resource("harmony_llm_gateway.this")?;
    let secret = text(&gateway["key_secrets"][key]);
    let client = Client {
        host: s.kubectl(&["get", "service/gateway", "--template={{.spec.clusterIP}}"])?,
        key: s.node.secret(s.namespace, secret, "api-key")?,
    };
    retry(|| client.status(CHAT))?;
    Ok(client)
}

/// A client of one of [`CHAT`]'s pods, past the gateway.
fn pod_client(s: &Scenario, pod: &str) -> Result<Client> {
    Ok(Client {
        host: s.kubectl(&["get", "pod", pod, "--template={{.status.podIP}}"])?,
        key: s.node.secret(s.namespace, "chat-api-key", "api-key")?,
    })
}

/// Applies while `client` keeps asking, and runs `then` once an old pod `is_stopping`. That may be before or after the
/// apply ends.
fn apply_under_requests(
    s: &Scenario,
    client: &Client,
    is_stopping: impl Fn() -> Result<bool>,
    then: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let mut apply = s.workspace.spawn(&["apply"])?;
    ask_until(client, "the old pod to get its signal", || {
        apply.finished()?.map(Run::succeeded).transpose()?;
        Ok(is_stopping()?.then_some(()))
    })?;
    then()?;
    let run = ask_until(client, "the apply", || apply.finished())?;
    run.succeeded().map(drop)
}

/// Fails at the first request that does.
fn ask_until<T>(
    client: &Client,
    what: &str,
    mut seen: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    eventually(what, || {
        client.ask(CHAT)?;
        seen()
    })
}
