//! `harmony_image`.

mod archive;
mod builder;
mod context;
mod ignore;
mod labels;
mod spec;

pub use spec::Image;

use crate::{Cx, READ_TIMEOUT, can_refresh, limits, search};
use builder::Builder;
use context::Source;
use harmony_engine::imported;
use harmony_registry::{Client, Manifest, Registries, Repository};
use harmony_transport::{Limits, Stopped};
use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;
use tfplugin::schema::Block;
use tfplugin::{
    Diagnostic, Failed, Field, ListResource, Listed, Model, Plan, Resource, State, Update, Value,
    async_trait,
};

const HASH_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// The arguments that decide whether it is built.
const BUILD_ARGUMENTS: [&str; 7] = [
    "context",
    "repository",
    "containerfile",
    "build_args",
    "target",
    "platform",
    "build_secrets_wo_version",
];

#[derive(Clone, Model)]
pub struct Outputs {
    /// Its import id, which is `reference`.
    id: String,
    /// The repository and the digest, for an `image` argument.
    reference: String,
    /// The digest of its manifest: `sha256:…`.
    digest: String,
    /// The SHA-256 of all that it was built from. It is built again when this changes.
    checksum: String,
}

impl Outputs {
    fn new(repository: &Repository, digest: String, checksum: String) -> Self {
        let reference = format!("{repository}@{digest}");
        Self {
            id: reference.clone(),
            reference,
            digest,
            checksum,
        }
    }
}

fn stopped(why: Stopped) -> Diagnostic {
    match why {
        Stopped::Interrupted => Diagnostic::error("Interrupted", "No image was pushed."),
        Stopped::TimedOut => Diagnostic::error(
            "Timed out building the image",
            "To wait longer, raise the limit in the `timeouts` block.",
        ),
    }
}

/// Runs work on files, which can take long, on a thread of its own.
async fn on_files<T: Send + 'static>(
    limits: Limits<'_>,
    work: impl FnOnce() -> Result<T, Diagnostic> + Send + 'static,
) -> Result<T, Diagnostic> {
    let outcome = limits.run(tokio::task::spawn_blocking(work)).await;
    outcome.map_err(stopped)?.map_err(Diagnostic::bug)?
}

fn changed_since_plan() -> Diagnostic {
    let detail =
        "The plan showed another change, so nothing was built. Plan again, with a refresh.";
    Diagnostic::error("The files have changed since the plan", detail).at("context")
}

/// The CLI plans again before it applies a saved plan, and blames the provider if `checksum` differs. This names the real
/// cause, from the checksum that the last refresh has left in the private state. If the files had changed before that
/// refresh and again since, it is an error. If they have changed only since, it is a warning, because a new plan with
/// `-refresh=false` looks the same and must work.
fn explain_stale_plan(cx: &Cx, prior: &State<Image>, checksum: &str) -> Result<(), Diagnostic> {
    let refreshed = &prior.private;
    if refreshed.is_empty() || refreshed == checksum.as_bytes() {
        return Ok(());
    } else if refreshed != prior.outputs.checksum.as_bytes() {
        return Err(changed_since_plan());
    }
    let detail = "If this applies a saved plan, the CLI now refuses that as inconsistent, and nothing is built. Plan again.";
    cx.warn(
        Diagnostic::warning("The files have changed since the last refresh", detail).at("context"),
    );
    Ok(())
}

impl Image {
    async fn checksum(&self, cx: &Cx) -> Result<String, Diagnostic> {
        let source = Source::of(self);
        on_files(limits(cx, HASH_TIMEOUT), move || source.checksum()).await
    }

    /// Builds and pushes it. `planned` is the checksum that the plan has shown. A build without the cache sees new secrets.
    async fn build(
        &self,
        client: &Client<'_>,
        limits: Limits<'_>,
        planned: Option<&Value>,
        uses_cache: bool,
    ) -> Result<(Manifest, String), Diagnostic> {
        let builder = Builder::find(self.builder)?;
        client.check_push().await?;
        let folder = tempfile::Builder::new().prefix("harmony-image-").tempdir();
        let folder = folder.map_err(context::unusable(&std::env::temp_dir()))?;
        let (source, work) = (Source::of(self), folder.path().to_owned());
        let checksum = on_files(limits, move || source.copy_to(&work)).await?;
        if planned.is_some_and(|planned| *planned != checksum.encode()) {
            return Err(changed_since_plan());
        }
        let (work, labels) = (folder.path(), labels::of(self, &checksum));
        builder
            .build(self, work, &labels, uses_cache, limits)
            .await?;
        Ok((push(client, work, limits).await?, checksum))
    }

    /// Whether the image in the `prior` state is the one with this `checksum`, and in the right place.
    fn is_built(&self, prior: &State<Self>, checksum: &Value) -> bool {
        prior.outputs.checksum.encode() == *checksum && prior.args.repository == self.repository
    }

    async fn tag(&self, client: &Client<'_>, manifest: &Manifest) -> Result<(), Diagnostic> {
        for tag in &self.tags {
            client.push_manifest(manifest, &tag.to_string()).await?;
        }
        Ok(())
    }
}

/// Pushes the image that the builder has saved in `work`, by its digest.
async fn push(
    client: &Client<'_>,
    work: &Path,
    limits: Limits<'_>,
) -> Result<Manifest, Diagnostic> {
    let work = work.to_owned();
    let image = on_files(limits, move || archive::unpack(&work)).await?;
    for (digest, file) in &image.blobs {
        client.push_file(file, digest).await?;
    }
    let manifest = image.manifest;
    client.push_manifest(&manifest, &manifest.digest()).await?;
    Ok(manifest)
}

#[async_trait]
impl Resource for Image {
    const NAME: &'static str = "harmony_image";
    const MANUAL: &'static str = include_str!("image/manual.md");
    type Provider = Registries;
    type Args = Self;
    type Outputs = Outputs;

    async fn plan(cx: &Cx, plan: &mut Plan<'_, Self>) -> Result<(), Diagnostic> {
        let is_known = BUILD_ARGUMENTS.iter().all(|it| plan.draft.knows(it));
        let Some(image) = plan.assumed.filter(|_| is_known) else {
            return Ok(());
        };
        let checksum = image.checksum(cx).await?;
        if let Some(prior) = plan
            .prior
            .filter(|_| !BUILD_ARGUMENTS.iter().any(|it| plan.draft.changes(it)))
        {
            explain_stale_plan(cx, prior, &checksum)?;
        }
        plan.draft.set("checksum", &checksum);
        match plan.prior {
            Some(prior @ State { outputs, .. }) if image.is_built(prior, &checksum.encode()) => {
                plan.draft.set("id", &outputs.id);
                plan.draft.set("reference", &outputs.reference);
                plan.draft.set("digest", &outputs.digest);
                Ok(())
            }
            _ if plan.args.is_some() => image.require_secrets(),
            _ => Ok(()),
        }
    }

    async fn create(cx: &Cx, image: &Self, _: &mut Vec<u8>) -> Result<Outputs, Failed<Outputs>> {
        let limits = limits(cx, image.timeouts.create.0);
        let client = cx.provider.connect(&image.repository, limits).await?;
        let (manifest, checksum) = image.build(&client, limits, None, true).await?;
        image.tag(&client, &manifest).await?;
        Ok(Outputs::new(&image.repository, manifest.digest(), checksum))
    }

    async fn read(cx: &Cx, mut state: State<Self>) -> Result<Option<State<Self>>, Diagnostic> {
        let (image, digest) = (&state.args, &state.outputs.digest);
        if !can_refresh(cx, &state.outputs.reference) {
            return Ok(Some(state));
        }
        let client = cx
            .provider
            .connect(&image.repository, limits(cx, READ_TIMEOUT));
        let client = client.await?;
        if client.manifest(digest).await?.is_none() {
            return Ok(None);
        }
        state.private = image.checksum(cx).await.unwrap_or_default().into();
        let mut tags = Vec::new();
        for tag in &image.tags {
            let found = client.manifest(&tag.to_string()).await?;
            tags.extend(
                found
                    .filter(|it| it.digest() == *digest)
                    .map(|_| tag.clone()),
            );
        }
        if tags != image.tags {
            state.values.set("tags", tags.encode());
        }
        Ok(Some(state))
    }

    async fn update(cx: &Cx, update: Update<'_, Self>) -> Result<Outputs, Failed<Outputs>> {
        let (image, prior) = (update.args, update.prior);
        update.private.clear();
        let limits = limits(cx, image.timeouts.update.0);
        let client = cx.provider.connect(&image.repository, limits).await?;
        let planned = update.values.get("checksum");
        let (manifest, checksum) = if image.is_built(prior, planned) {
            let Outputs {
                reference,
                digest,
                checksum,
                ..
            } = prior.outputs.clone();
            let manifest = client.manifest(&digest).await?.ok_or_else(|| {
                let detail = "Plan again, with a refresh. That apply builds it again.";
                Diagnostic::error(format!("{reference} has left the registry"), detail)
            })?;
            (manifest, checksum)
        } else {
            let uses_cache = image.build_secrets_wo_version == prior.args.build_secrets_wo_version;
            image
                .build(&client, limits, Some(planned), uses_cache)
                .await?
        };
        image.tag(&client, &manifest).await?;
        Ok(Outputs::new(&image.repository, manifest.digest(), checksum))
    }

    async fn delete(_: &Cx, _: &State<Self>) -> Result<(), Diagnostic> {
        Ok(())
    }

    async fn import(cx: &Cx, id: &str) -> Result<State<Self>, Diagnostic> {
        let parts = id.split_once("@sha256:");
        let parts = parts.filter(|(_, it)| it.len() == 64 && hex::decode(it).is_ok());
        let Some((Ok(repository), digits)) = parts.map(|(a, b)| (a.parse::<Repository>(), b))
        else {
            let detail = format!("Expected REPOSITORY@sha256:DIGEST, not {id:?}.");
            return Err(Diagnostic::error("Invalid id", detail));
        };
        let client = cx.provider.connect(&repository, limits(cx, READ_TIMEOUT));
        let (client, digest) = (client.await?, format!("sha256:{digits}"));
        let manifest = client.manifest(&digest).await?;
        let manifest = manifest
            .ok_or_else(|| Diagnostic::error("Nothing to import", format!("There is no {id}.")))?;
        let config = match &manifest.json()["config"] {
            descriptor if descriptor.is_object() => client.blob(descriptor).await?,
            _ => Vec::new(),
        };
        let (mut arguments, checksum) = labels::read(&config);
        arguments["repository"] = repository.to_string().into();
        let outputs = Outputs::new(&repository, digest, checksum);
        Ok(State::new(imported(&arguments)?, outputs, Vec::new()))
    }
}

#[async_trait]
impl ListResource for Image {
    fn identity_block() -> Block {
        search::identity_block("The repository and the digest, as in `reference`.")
    }

    fn identity(state: &Value) -> Option<Value> {
        search::id_in(state).map(search::identity)
    }

    async fn import_identity(cx: &Cx, identity: &Value) -> Result<State<Self>, Diagnostic> {
        Self::import(cx, search::id_in(identity).unwrap_or_default()).await
    }

    fn filter_block() -> Block {
        search::filter_block(
            "the images of a repository that have a tag. A registry does not list the others",
            "Such as `registry.example.com/shop`.",
        )
    }

    fn check_filter(filter: &Value) -> Result<(), Diagnostic> {
        search::repository_in(filter).map(drop)
    }

    async fn list(cx: &Cx, filter: &Value) -> Result<Vec<Listed>, Diagnostic> {
        let tagged = search::tagged(cx, filter, &archive::CONFIG_TYPES).await?;
        let ids = tagged
            .iter()
            .map(|(repository, _, it)| format!("{repository}@{}", it.digest()));
        Ok(BTreeSet::from_iter(ids)
            .into_iter()
            .map(search::listed)
            .collect())
    }
}
