//! `data harmony_webapp_chart`.

mod template;

use super::render::{self, Parts, Site};
use super::spec::App;
use harmony_engine::objects::yaml;
use harmony_kubernetes::backend::{Address, Desired};
use harmony_kubernetes::types::Host;
use harmony_kubernetes::{Object, fields, kinds};
use harmony_workload::SCC_GROUP;
use harmony_workload::settings::PodDefaults;
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use template::{HOST_PLACEHOLDER, template};
use tfplugin::{Context, DataSource, Diagnostic, Model, async_trait};

/// The application of `harmony_webapp` as the files of a Helm chart, for delivery through Argo CD. It needs no connection.
#[derive(Model)]
#[tf(rule = semantic(chart_version), rule = hook_can_start(app))]
pub struct WebappChart {
    /// The chart's version, such as `"1.4.0"`.
    chart_version: String,
    /// The application's version, as Helm shows it. Default: the image's tag.
    app_version: Option<String>,
    /// The domain for the default of `dns`, such as `public_domain` of `data harmony_cluster`.
    domain: Option<Host>,
    #[tf(flatten)]
    app: App,
}

fn semantic(version: &str) -> Result<(), Diagnostic> {
    let detail =
        format!("Helm needs three numbers, as in \"1.4.0\" or \"2.0.0-rc.1\", not {version:?}.");
    semver::Version::parse(version)
        .map(drop)
        .or_else(|_| Diagnostic::invalid("chart_version", detail))
}

fn hook_can_start(app: &App) -> Result<(), Diagnostic> {
    let mut volumes = app.pod.volume.iter();
    if app.before_rollout.is_some() && volumes.any(|it| it.size.is_some() && !it.is_single_node()) {
        let detail = "Helm runs the Job before it makes the claim of a `volume`, so the Job could never mount that. \
                      Make the claim outside the chart, and give its `claim_name`.";
        return Diagnostic::invalid("before_rollout", detail);
    }
    Ok(())
}

#[derive(Model)]
pub struct Outputs {
    /// Each file's text, by its path in the chart.
    files: BTreeMap<String, String>,
}

/// Has Helm make an object before each install and upgrade, in the order of `weight`. Argo CD takes it for a PreSync hook.
fn as_hook(mut object: Desired, weight: i32) -> Desired {
    let annotations = &mut object.body["metadata"]["annotations"];
    annotations["helm.sh/hook"] = "pre-install,pre-upgrade".into();
    annotations["helm.sh/hook-weight"] = weight.to_string().into();
    annotations["helm.sh/hook-delete-policy"] = "before-hook-creation".into();
    object
}

/// The Job as a hook. The release's own ConfigMap comes only after it, so it gets a copy.
fn hooks(mut job: Desired, prerequisites: &[Desired]) -> Vec<Desired> {
    let mut all = prerequisites.iter();
    let Some(files) = all.find(|it| it.reference.is(kinds::CONFIG_MAP)) else {
        return vec![as_hook(job, 0)];
    };
    let name = job.reference.name.clone();
    let volumes = job.body["spec"]["template"]["spec"]["volumes"].as_array_mut();
    for volume in volumes.into_iter().flatten() {
        if volume.text("/configMap/name") == files.reference.name {
            volume["configMap"]["name"] = name.as_str().into();
        }
    }
    let copy = Desired::new(kinds::CONFIG_MAP.named("", name), "", files.body.clone());
    vec![as_hook(copy, -1), as_hook(job, 0)]
}

/// The chart's objects for one kind of cluster.
fn objects(app: &App, on_okd: bool) -> Vec<Desired> {
    let address = Address {
        namespace: String::new(),
        name: app.name.to_string(),
    };
    let site = Site {
        address: &address,
        host: HOST_PLACEHOLDER.parse().ok().filter(|_| app.expose),
        on_okd,
        assigns_user: on_okd,
        has_sleep_hook: true,
        defaults: &PodDefaults::current(),
    };
    let Parts {
        prerequisites,
        job,
        rest,
    } = render::parts(app, &site);
    let hooks = job.map_or_else(Vec::new, |job| hooks(job, &prerequisites));
    let mut objects = [prerequisites, hooks, rest].concat();
    for Desired {
        reference, body, ..
    } in &mut objects
    {
        if reference.is(kinds::CLAIM) && app.pod.deletion_protection {
            let annotations = &mut body["metadata"]["annotations"];
            annotations["helm.sh/resource-policy"] = "keep".into();
            annotations["argocd.argoproj.io/sync-options"] = "Prune=false,Delete=false".into();
        } else if reference.is(kinds::CONFIG_MAP) && body.annotation("helm.sh/hook").is_empty() {
            // The old pods need the old files until the new ones are healthy. Without pruning those stay, and must not
            // keep the Application out of sync.
            let annotations = &mut body["metadata"]["annotations"];
            annotations["argocd.argoproj.io/sync-options"] = "PruneLast=true".into();
            annotations["argocd.argoproj.io/compare-options"] = "IgnoreExtraneous".into();
        } else if reference.is(kinds::DEPLOYMENT) && app.autoscale.is_some() {
            body["spec"]["replicas"] = Json::Null;
        }
    }
    objects
}

#[async_trait]
impl DataSource for WebappChart {
    const NAME: &'static str = "harmony_webapp_chart";
    const MANUAL: &'static str = include_str!("chart.md");
    type Provider = ();
    type Args = Self;
    type Outputs = Outputs;

    async fn read(_: &Context<()>, chart: Self) -> Result<Outputs, Diagnostic> {
        let app = &chart.app;
        if app.expose && app.dns.is_none() && chart.domain.is_none() {
            return Err(Diagnostic::error(
                "The chart has no host",
                "Set `dns` or `domain`, or `expose = false`.",
            )
            .at("dns"));
        }
        let image = app.image.to_string();
        let tag = harmony_kubernetes::image_tag(&image);
        let description = json!({
            "apiVersion": "v2", "type": "application", "name": app.name, "version": chart.chart_version,
            "appVersion": chart.app_version.as_deref().or(tag),
        });
        let [dns, domain] =
            [&app.dns, &chart.domain].map(|host| host.as_ref().map_or("", |host| host));
        let replicas = app.autoscale.is_none().then_some(app.replicas);
        let values = json!({"image": image, "replicas": replicas, "dns": dns, "domain": domain});
        let mut files = BTreeMap::from([
            ("Chart.yaml".to_owned(), yaml(&fields::stated(&description))),
            ("values.yaml".to_owned(), yaml(&fields::stated(&values))),
        ]);

        for (okd, plain) in objects(app, true).into_iter().zip(objects(app, false)) {
            let (kind, name) = (okd.reference.kind.to_lowercase(), &okd.reference.name);
            let ending = name
                .strip_prefix(&**app.name)
                .map_or_else(|| format!("-{name}"), Into::into);
            let file = format!("templates/{kind}{ending}.yaml");
            let [okd, plain] = [okd, plain].map(|object| template(&object.body, &app.name));
            let either = format!(
                "{{{{- if .Capabilities.APIVersions.Has \"{SCC_GROUP}/v1\" }}}}\n{okd}{{{{- else }}}}\n{plain}{{{{- end }}}}\n"
            );
            files.insert(file, if okd == plain { plain } else { either });
        }
        Ok(Outputs { files })
    }
}
