//! The chart `shop` in a Git repository, a Helm repository and an OCI registry, for the real Argo CD to read.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use http::Response;
use kube::client::Body;
use serde_json::{Value, json};

use super::{Programs, REPOSITORY_ADDRESS};
use crate::https::{Authority, Server, respond};
use crate::process::tool;
use crate::sandbox::argocd::source;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

fn run(program: &str, dir: &Path, args: &[&str]) -> Result<()> {
    let mut command = Command::new(tool(program)?);
    let output = command
        .args(args)
        .current_dir(dir)
        .env_clear()
        .env("HOME", dir)
        .output()?;
    ensure!(
        output.status.success(),
        "{program} {args:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}

fn description(version: &str) -> Value {
    json!({ "apiVersion": "v2", "name": "shop", "version": version })
}

fn write_chart(dir: &Path, revision: &str, version: &str) -> Result<()> {
    let objects = source::objects(
        "{{ .Release.Name }}",
        revision,
        "{{ .Values.replicas }}",
        "{{ .Values.image.tag }}",
    );
    let documents: Vec<_> = objects.iter().map(Value::to_string).collect();
    fs::create_dir_all(dir.join("templates"))?;
    fs::write(dir.join("templates/all.yaml"), documents.join("\n---\n"))?;
    fs::write(dir.join("values.yaml"), "replicas: 1\nimage: {tag: 1}\n")?;
    Ok(fs::write(
        dir.join("Chart.yaml"),
        description(version).to_string(),
    )?)
}

/// `git://git.example.test/shop.git`, with a tag for each revision and the chart in `deploy`.
pub fn serve_from_git(programs: &mut Programs) -> Result<()> {
    let dir = programs.dir.join("git/shop.git");
    fs::create_dir_all(&dir)?;
    let git = |args: &[&str]| {
        run(
            "git",
            &dir,
            &[
                &[
                    "-c",
                    "user.name=sandbox",
                    "-c",
                    "user.email=sandbox@example.test",
                ],
                args,
            ]
            .concat(),
        )
    };
    git(&["init"])?;
    for revision in source::TAGS {
        write_chart(&dir.join("deploy"), revision, "0.1.0")?;
        git(&["add", "."])?;
        git(&["commit", "--message", revision])?;
        git(&["tag", revision])?;
    }
    let (base, listen) = (
        format!("--base-path={}", programs.path("git")),
        format!("--listen={REPOSITORY_ADDRESS}"),
    );
    programs.start("git", &["daemon", "--export-all", &base, &listen], &[])?;
    programs.await_listener(&format!("{REPOSITORY_ADDRESS}:9418"))
}

/// `https://charts.example.test` and `oci://registry.example.test/charts`. Returns their authority.
pub fn serve_packaged(programs: &mut Programs) -> Result<String> {
    let dir = programs.dir.join("charts");
    let (mut files, mut index) = (HashMap::new(), Vec::new());
    for version in source::CHART_VERSIONS {
        write_chart(&dir.join("shop"), version, version)?;
        run("helm", &dir, &["package", "shop"])?;
        let name = format!("shop-{version}.tgz");
        let archive = fs::read(dir.join(&name))?;
        files.insert(format!("/{name}"), archive.clone());
        let mut entry = description(version);
        entry["urls"] = json!([name]);
        index.push(entry);

        let mut add = |folder: &str, media_type: &str, content: Vec<u8>| {
            let descriptor = json!({ "mediaType": media_type, "digest": digest_of(&content), "size": content.len() });
            files.insert(
                format!("/v2/charts/shop/{folder}/{}", digest_of(&content)),
                content,
            );
            descriptor
        };
        let config = add(
            "blobs",
            "application/vnd.cncf.helm.config.v1+json",
            description(version).to_string().into(),
        );
        let layer = add(
            "blobs",
            "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
            archive,
        );
        let manifest = json!({ "schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer] }).to_string();
        add("manifests", MANIFEST, manifest.clone().into());
        files.insert(
            format!("/v2/charts/shop/manifests/{version}"),
            manifest.into(),
        );
    }
    let index = json!({ "apiVersion": "v1", "entries": { "shop": index } });
    files.insert("/index.yaml".to_owned(), index.to_string().into());

    let certificates = Authority::new()?.issue(&["*.example.test"])?;
    let address = format!("{REPOSITORY_ADDRESS}:443").parse()?;
    programs.servers.push(Server::start_at(
        address,
        &certificates,
        |_| None,
        move |request| {
            let path = request.uri().path();
            std::future::ready(match files.get(path) {
                None => Some(respond(404, "text/plain", "not found")),
                Some(content) => Response::builder()
                    .header(
                        "content-type",
                        if path.contains("/manifests/") {
                            MANIFEST
                        } else {
                            "application/octet-stream"
                        },
                    )
                    .header("content-length", content.len())
                    .header("docker-content-digest", digest_of(content))
                    .body(Body::from(content.clone()))
                    .ok(),
            })
        },
    )?);
    Ok(certificates.authority)
}

fn digest_of(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(digest(&SHA256, content)))
}
