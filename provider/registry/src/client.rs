//! One operation's requests to one repository.

use crate::credentials::{Login, stored_login};
use crate::error::Error;
use crate::{Registries, RegistryBlock, Repository};
use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use futures::TryStreamExt;
use harmony_transport::redact::Secrets;
use harmony_transport::{Limits, Outage, Retry};
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError as Oci;
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Reference, RegistryOperation};
use serde_json::Value as Json;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;
use tfplugin::Diagnostic;
use tokio_util::io::ReaderStream;

/// How long transient faults are retried.
const RETRY_BUDGET: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A registry says that a manifest is unknown if its type is not among these.
const MANIFEST_TYPES: [&str; 4] = [
    OCI_IMAGE_MEDIA_TYPE,
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
];

/// The digest by which a registry names these bytes.
pub fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(digest(&SHA256, bytes)))
}

/// A manifest, in the bytes that its digest is of.
#[derive(Clone)]
pub struct Manifest(pub Bytes);

impl Manifest {
    /// Its digest.
    pub fn digest(&self) -> String {
        digest_of(&self.0)
    }

    /// Its fields, or null.
    pub fn json(&self) -> Json {
        serde_json::from_slice(&self.0).unwrap_or_default()
    }
}

/// The connection to a repository.
pub struct Client<'a> {
    repository: Repository,
    client: oci_client::Client,
    auth: RegistryAuth,
    /// Says whose login it sends, for an error.
    login_note: String,
    secrets: Secrets,
    limits: Limits<'a>,
    outage: Outage,
}

fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|_| !host.ends_with(']'));
    let name = name.map_or(host, |(name, _)| name).trim_matches(['[', ']']);
    name == "localhost" || name.parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

fn oci_client(block: &RegistryBlock, protocol: ClientProtocol) -> Result<oci_client::Client, Oci> {
    let authority = block.ca_certificate.iter().map(|text| Certificate {
        encoding: CertificateEncoding::Pem,
        data: text.clone().into(),
    });
    oci_client::Client::try_from(ClientConfig {
        protocol,
        accept_invalid_certificates: block.insecure == Some(true),
        extra_root_certificates: authority.collect(),
        connect_timeout: Some(CONNECT_TIMEOUT),
        // Not every registry takes a blob in chunks.
        use_monolithic_push: true,
        ..ClientConfig::default()
    })
}

async fn login(block: &RegistryBlock, repository: &Repository) -> Result<Option<Login>, Error> {
    if let Some((username, password)) = block.username.clone().zip(block.password.as_ref()) {
        return Ok(Some(Login {
            username,
            password: password.expose().to_owned(),
            source: "the provider's `registry` block".to_owned(),
        }));
    }
    let repository = repository.clone();
    let found = tokio::task::spawn_blocking(move || stored_login(&repository)).await;
    found.unwrap_or(Ok(None))
}

impl Registries {
    /// Finds the login, and whether the registry speaks TLS.
    pub async fn connect<'a>(
        &self,
        repository: &Repository,
        limits: Limits<'a>,
    ) -> Result<Client<'a>, Diagnostic> {
        let (host, block) = (&repository.host, self.block(&repository.host)?);
        let failed = |error: Error| {
            Diagnostic::error(format!("Cannot connect to {host}"), error.to_string())
        };
        let login = limits.run(login(&block, repository)).await;
        let login = login.map_err(Error::from).flatten().map_err(failed)?;
        let open = |protocol| oci_client(&block, protocol).map_err(|error| failed(error.into()));
        let mut client = Client {
            repository: repository.clone(),
            client: open(match block.plain_http {
                Some(true) => ClientProtocol::Http,
                _ => ClientProtocol::Https,
            })?,
            auth: RegistryAuth::Anonymous,
            login_note: format!(
                "No login was found for {host}. Add a `registry` block to the provider, or run `podman login` or \
                 `docker login`."
            ),
            secrets: Secrets::default(),
            limits,
            outage: Outage::default(),
        };
        if let Some(Login {
            username,
            password,
            source,
        }) = login
        {
            client.secrets.add(&password);
            client.secrets.add(&format!("{username}:{password}"));
            client.login_note = format!(
                "The login is that of {username:?}, from {source}. Check its password, and its rights to {repository}."
            );
            client.auth = RegistryAuth::Basic(username, password);
        }
        // As Docker does, for a registry on this machine.
        if block.plain_http.is_none() && is_loopback(host) {
            let answer = client.sign_in(RegistryOperation::Pull).await;
            if answer.is_err_and(|error| error.is_without_tls()) {
                client.client = open(ClientProtocol::Http)?;
            }
        }
        let registry = client.at("").resolve_registry().to_owned();
        client
            .client
            .store_auth_if_needed(&registry, &client.auth)
            .await;
        Ok(client)
    }
}

impl Client<'_> {
    /// oci-client 0.18 panics after a push to a reference with a digest, if the answer has no `Location`. It puts a
    /// tag in the same place of the URL, so a digest is given as one.
    fn at(&self, tag_or_digest: &str) -> Reference {
        let Repository { host, path } = self.repository.clone();
        Reference::with_tag(host, path, tag_or_digest.to_owned())
    }

    async fn retry<T, F: Future<Output = Result<T, Oci>>>(
        &self,
        action: &str,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        let retry = Retry {
            limits: self.limits,
            outage: &self.outage,
            target: &self.repository.host,
            action,
        };
        let attempt = || async { Ok(attempt().await.map_err(Error::from)?) };
        retry.run(|| Some(RETRY_BUDGET), attempt).await
    }

    fn explain(&self, action: &str, error: &Error) -> Diagnostic {
        let summary = format!("Cannot {action} {}", self.repository);
        let diagnostic = Diagnostic::error(summary, self.secrets.mask(&error.to_string()));
        if error.is_denied() {
            diagnostic.note(&self.login_note)
        } else if error.is_untrusted() {
            diagnostic
                .note("Give its CA as `ca_certificate` in a `registry` block of the provider.")
        } else if error.is_without_tls() {
            diagnostic.note("It does not speak TLS. Set `plain_http = true` in a `registry` block of the provider.")
        } else {
            diagnostic
        }
    }

    async fn request<T, F: Future<Output = Result<T, Oci>>>(
        &self,
        action: &str,
        attempt: impl Fn() -> F,
    ) -> Result<T, Diagnostic> {
        let answer = self.retry(action, attempt).await;
        answer.map_err(|error| self.explain(action, &error))
    }

    async fn sign_in(&self, operation: RegistryOperation) -> Result<(), Error> {
        let reference = self.at("");
        let attempt = self.client.auth(&reference, &self.auth, operation);
        Ok(self.limits.run(attempt).await?.map(drop)?)
    }

    /// Fails unless it may push. That also makes the repository, before which some registries refuse any read of it.
    pub async fn check_push(&self) -> Result<(), Diagnostic> {
        self.push_blob(b"{}".to_vec()).await
    }

    /// `None` if the registry says that it has no such manifest.
    pub async fn manifest(&self, tag_or_digest: &str) -> Result<Option<Manifest>, Diagnostic> {
        let reference = self.at(tag_or_digest);
        let attempt = || (self.client).pull_manifest_raw(&reference, &self.auth, &MANIFEST_TYPES);
        match self.retry("read", attempt).await {
            Ok((bytes, _)) => Ok(Some(Manifest(bytes))),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(self.explain("read", &error)),
        }
    }

    /// The blob that a descriptor in a manifest names.
    pub async fn blob(&self, descriptor: &Json) -> Result<Vec<u8>, Diagnostic> {
        let (reference, digest) = (self.at(""), descriptor["digest"].as_str());
        self.request("read", || async {
            let mut bytes = Vec::new();
            let pulled =
                (self.client).pull_blob(&reference, digest.unwrap_or_default(), &mut bytes);
            pulled.await.map(|()| bytes)
        })
        .await
    }

    /// Pushes a small blob.
    pub async fn push_blob(&self, bytes: Vec<u8>) -> Result<(), Diagnostic> {
        let (reference, digest, bytes) = (self.at(""), digest_of(&bytes), Bytes::from(bytes));
        let attempt = || self.client.push_blob(&reference, bytes.clone(), &digest);
        self.request("push to", attempt).await.map(drop)
    }

    /// Pushes a blob from a file, unless the repository has it.
    pub async fn push_file(&self, file: &Path, digest: &str) -> Result<(), Diagnostic> {
        let reference = self.at("");
        self.request("push to", || async {
            if self.client.blob_exists(&reference, digest).await? {
                return Ok(());
            }
            let file = tokio::fs::File::open(file).await?;
            let size = file.metadata().await?.len();
            let content = ReaderStream::with_capacity(file, 1 << 18).map_err(Oci::from);
            let pushed = (self.client).push_blob_stream(&reference, content, digest, Some(size));
            pushed.await.map(drop)
        })
        .await
    }

    /// Pushes a manifest under its digest, or makes a tag point at it.
    pub async fn push_manifest(
        &self,
        manifest: &Manifest,
        tag_or_digest: &str,
    ) -> Result<(), Diagnostic> {
        let (reference, fields) = (self.at(tag_or_digest), manifest.json());
        let media_type = fields["mediaType"].as_str().unwrap_or(OCI_IMAGE_MEDIA_TYPE);
        self.request("push to", || async {
            let media_type = media_type.parse();
            let media_type =
                media_type.map_err(|_| Oci::UnsupportedMediaTypeError(String::new()))?;
            let pushed =
                (self.client).push_manifest_raw(&reference, manifest.0.clone(), media_type);
            pushed.await.map(drop)
        })
        .await
    }

    /// The repository's tags.
    pub async fn tags(&self) -> Result<Vec<String>, Diagnostic> {
        let (reference, mut tags) = (self.at(""), Vec::<String>::new());
        loop {
            let last = tags.last().map(String::as_str);
            let attempt = || self.client.list_tags(&reference, &self.auth, None, last);
            let mut page = match self.retry("list", attempt).await {
                Err(error) if error.is_not_found() => Vec::new(),
                page => page.map_err(|error| self.explain("list", &error))?.tags,
            };
            // Not every registry has pages.
            page.retain(|tag| !tags.contains(tag));
            if page.is_empty() {
                return Ok(tags);
            }
            tags.extend(page);
        }
    }
}
