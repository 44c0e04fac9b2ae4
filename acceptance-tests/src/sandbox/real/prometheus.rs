//! Prometheus, which scrapes what the ServiceMonitors select.

use std::fs;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

use super::{Programs, scrape_targets};
use crate::sandbox::stand_in::StandIn;
use crate::{block_on, eventually, items, text};

/// Where KEDA finds it.
pub const URL: &str = "http://prometheus.monitoring.svc:9090";

const ADDRESS: &str = "127.0.0.1:9090";

const CONFIGURATION: &str = "
global: {scrape_interval: 2s}
scrape_configs:
  - job_name: service-monitors
    tls_config: {insecure_skip_verify: true}
    file_sd_configs: [{files: [targets/*.json]}]
";

pub(in crate::sandbox) fn start(programs: &mut Programs) -> Result<StandIn> {
    programs.start_name_server()?;
    let targets = programs.dir.join("targets");
    fs::create_dir(&targets)?;
    let discovery = scrape_targets::start(&programs.kubectl, targets)?;
    fs::write(programs.path("prometheus.yml"), CONFIGURATION)?;
    programs.start(
        "prometheus",
        &[
            "--storage.tsdb.path=prometheus",
            &format!("--web.listen-address={ADDRESS}"),
        ],
        &[],
    )?;
    eventually("Prometheus", || {
        programs.check()?;
        Ok(query("vector(1)").ok())
    })?;
    Ok(discovery)
}

/// The present value of each series that `expression` gives.
pub fn query(expression: &str) -> Result<Vec<f64>> {
    let (status, body) = block_on(ask(expression))?;
    ensure!(status == 200, "Prometheus refuses {expression}: {body}");
    let answer: Value = serde_json::from_str(&body)?;
    items(&answer["data"]["result"])
        .map(|series| Ok(text(&series["value"][1]).parse()?))
        .collect()
}

/// The status and the body of the answer to an instant query.
pub(super) async fn ask(expression: &str) -> Result<(u16, String)> {
    let parameters = form_urlencoded::Serializer::new(String::new())
        .append_pair("query", expression)
        .finish();
    let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
    let response = client
        .get(format!("http://{ADDRESS}/api/v1/query?{parameters}").parse()?)
        .await?;
    let status = response.status().as_u16();
    let body = response.into_body().collect().await?.to_bytes();
    Ok((status, String::from_utf8(body.to_vec())?))
}
