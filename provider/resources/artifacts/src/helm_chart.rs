//! `harmony_helm_chart`.

mod package;
mod spec;

pub use spec::HelmChart;

use crate::{Cx, READ_TIMEOUT, can_refresh, limits, search};
use harmony_engine::imported;
use harmony_registry::{Client, Registries, Repository};
use package::{Chart, Files};
use serde_json::json;
use std::time::Duration;
use tfplugin::schema::Block;
use tfplugin::{
    Diagnostic, Failed, Field, ListResource, Listed, Model, Plan, Resource, State, Update, Value,
    async_trait,
};

const PUSH_TIMEOUT: Duration = Duration::from_secs(5 * 60);

#[derive(Model)]
pub struct Outputs {
    /// Its import id: `oci://HOST/PATH/NAME:VERSION`.
    id: String,
    /// The `name` in `Chart.yaml`.
    name: String,
    /// The `version` in `Chart.yaml`.
    version: String,
    /// The digest of its manifest: `sha256:…`.
    digest: String,
}

/// A version of a chart in a registry.
struct Location {
    /// It ends with the chart's name.
    repository: Repository,
    version: String,
}

impl Location {
    fn parse(id: &str) -> Option<Self> {
        let (repository, version) = id.strip_prefix("oci://")?.rsplit_once(':')?;
        let version = version.replace('_', "+");
        semver::Version::parse(version.trim_start_matches('v')).ok()?;
        Some(Self {
            repository: repository.parse().ok()?,
            version,
        })
    }

    fn id(&self) -> String {
        format!("oci://{}:{}", self.repository, self.version)
    }

    /// A tag cannot have a '+', so Helm writes a '_' for it.
    fn tag(&self) -> String {
        self.version.replace('+', "_")
    }

    fn outputs(&self, digest: String) -> Outputs {
        let name = self.repository.path.rsplit('/').next().unwrap_or_default();
        Outputs {
            id: self.id(),
            name: name.to_owned(),
            version: self.version.clone(),
            digest,
        }
    }

    fn taken(&self, file: &str) -> Diagnostic {
        let detail = format!(
            "Its {file} differs. Whoever has pulled that version would not notice a change, so it is never replaced. \
             Raise `version` in Chart.yaml, which is `chart_version` of `data harmony_webapp_chart`."
        );
        Diagnostic::error(format!("{} exists with other content", self.id()), detail).at("files")
    }

    /// The digest and the files of what the registry has there.
    async fn pull(&self, client: &Client<'_>) -> Result<Option<(String, Files)>, Diagnostic> {
        let Some(manifest) = client.manifest(&self.tag()).await? else {
            return Ok(None);
        };
        let unusable = |detail: String| {
            Diagnostic::error(
                format!("{} exists and is no usable chart", self.id()),
                detail,
            )
        };
        let layer = package::layer(&manifest).ok_or_else(|| {
            unusable("It may be an image. Choose another `repository`.".to_owned())
        })?;
        let files = package::unpack(&client.blob(&layer).await?);
        let files = files
            .map_err(|error| unusable(format!("Its files cannot be read as text: {error}.")))?;
        Ok(Some((manifest.digest(), files)))
    }
}

impl HelmChart {
    fn locate(&self) -> Result<(Chart<'_>, Location), Diagnostic> {
        let chart = Chart::new(&self.files)?;
        let repository = format!("{}/{}", self.repository.0.0, chart.name).parse();
        let location = Location {
            repository: repository.map_err(|error| {
                let detail = format!("The chart's name ends its repository, and {error}");
                Diagnostic::error("Invalid name in Chart.yaml", detail).at("files")
            })?,
            version: chart.version.clone(),
        };
        Ok((chart, location))
    }

    async fn publish(&self, cx: &Cx) -> Result<Outputs, Diagnostic> {
        let (chart, location) = self.locate()?;
        let client = cx
            .provider
            .connect(&location.repository, limits(cx, PUSH_TIMEOUT));
        let client = client.await?;
        let mut found = location.pull(&client).await;
        if found.is_err() {
            client.check_push().await?;
            found = location.pull(&client).await;
        }
        if let Some((digest, files)) = found? {
            return match package::difference(&self.files, &files) {
                Some(file) => Err(location.taken(&file)),
                None => Ok(location.outputs(digest)),
            };
        }
        let (manifest, blobs) = chart.pack().map_err(Diagnostic::bug)?;
        for blob in blobs {
            client.push_blob(blob).await?;
        }
        client.push_manifest(&manifest, &location.tag()).await?;
        Ok(location.outputs(manifest.digest()))
    }
}

#[async_trait]
impl Resource for HelmChart {
    const NAME: &'static str = "harmony_helm_chart";
    const MANUAL: &'static str = include_str!("helm_chart/manual.md");
    type Provider = Registries;
    type Args = Self;
    type Outputs = Outputs;

    async fn plan(_: &Cx, plan: &mut Plan<'_, Self>) -> Result<(), Diagnostic> {
        let Some(new) = plan.args else {
            return Ok(());
        };
        let (chart, location) = new.locate()?;
        plan.draft.set("id", &location.id());
        plan.draft.set("name", &chart.name);
        plan.draft.set("version", &chart.version);
        if let Some(prior) = plan.prior.filter(|prior| prior.outputs.id == location.id()) {
            if let Some(file) = package::difference(&new.files, &prior.args.files) {
                return Err(location.taken(&file));
            }
            plan.draft.set("digest", &prior.outputs.digest);
        }
        Ok(())
    }

    async fn create(cx: &Cx, chart: &Self, _: &mut Vec<u8>) -> Result<Outputs, Failed<Outputs>> {
        Ok(chart.publish(cx).await?)
    }

    async fn read(cx: &Cx, mut state: State<Self>) -> Result<Option<State<Self>>, Diagnostic> {
        if !can_refresh(cx, &state.outputs.id) {
            return Ok(Some(state));
        }
        let (_, location) = state.args.locate()?;
        let client = cx
            .provider
            .connect(&location.repository, limits(cx, READ_TIMEOUT));
        let client = client.await?;
        let found = client.manifest(&location.tag()).await?;
        if found.is_some_and(|it| it.digest() == state.outputs.digest) {
            return Ok(Some(state));
        }
        let Some((digest, files)) = location.pull(&client).await? else {
            return Ok(None);
        };
        if package::difference(&state.args.files, &files).is_some() {
            state.values.set("files", files.encode());
        }
        state.outputs.digest = digest;
        Ok(Some(state))
    }

    async fn update(cx: &Cx, update: Update<'_, Self>) -> Result<Outputs, Failed<Outputs>> {
        Ok(update.args.publish(cx).await?)
    }

    async fn delete(_: &Cx, _: &State<Self>) -> Result<(), Diagnostic> {
        Ok(())
    }

    async fn import(cx: &Cx, id: &str) -> Result<State<Self>, Diagnostic> {
        let location = Location::parse(id).ok_or_else(|| {
            let detail = format!("Expected oci://HOST/PATH/NAME:VERSION, not {id:?}.");
            Diagnostic::error("Invalid id", detail)
        })?;
        let client = cx
            .provider
            .connect(&location.repository, limits(cx, READ_TIMEOUT));
        let found = location.pull(&client.await?).await?;
        let (digest, files) = found
            .ok_or_else(|| Diagnostic::error("Nothing to import", format!("There is no {id}.")))?;
        let whole = location.repository.to_string();
        let (parent, _) = whole.rsplit_once('/').unwrap_or_default();
        let chart = imported(&json!({"files": files, "repository": format!("oci://{parent}")}))?;
        Ok(State::new(chart, location.outputs(digest), Vec::new()))
    }
}

#[async_trait]
impl ListResource for HelmChart {
    fn identity_block() -> Block {
        search::identity_block("`oci://HOST/PATH/NAME:VERSION`.")
    }

    fn identity(state: &Value) -> Option<Value> {
        search::id_in(state).map(search::identity)
    }

    async fn import_identity(cx: &Cx, identity: &Value) -> Result<State<Self>, Diagnostic> {
        Self::import(cx, search::id_in(identity).unwrap_or_default()).await
    }

    fn filter_block() -> Block {
        search::filter_block(
            "the versions of a chart",
            "With the chart's name at its end, such as `oci://registry.example.com/charts/shop`.",
        )
    }

    fn check_filter(filter: &Value) -> Result<(), Diagnostic> {
        search::repository_in(filter).map(drop)
    }

    async fn list(cx: &Cx, filter: &Value) -> Result<Vec<Listed>, Diagnostic> {
        let tagged = search::tagged(cx, filter, &[package::CONFIG_TYPE]).await?;
        let versions = tagged.iter().filter_map(|(repository, tag, _)| {
            Location::parse(&format!("oci://{repository}:{tag}"))
        });
        Ok(versions.map(|it| search::listed(it.id())).collect())
    }
}
