//! `data harmony_webapp_chart`.

use super::render::{self, Site};
use super::spec::App;
use harmony_engine::objects::yaml;
use harmony_kubernetes::backend::Address;
use harmony_kubernetes::types::Host;
use harmony_kubernetes::{Object, fields};
use harmony_workload::SCC_GROUP;
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use tfplugin::{Context, DataSource, Diagnostic, Model, async_trait};

/// The places that the chart's values fill in, by the kind of object.
const VALUES: [(&str, &str, &str); 5] = [
    (
        "Deployment",
        "/spec/replicas",
        "{{ .Values.replicas | int }}",
    ),
    (
        "Deployment",
        "/spec/template/spec/containers/0/image",
        "{{ .Values.image | toJson }}",
    ),
    ("Ingress", "/spec/rules/0/host", HOST),
    ("Ingress", "/spec/tls/0/hosts/0", HOST),
    ("Certificate", "/spec/dnsNames/0", HOST),
];
/// `NAME` is a Service's name, and so safe in a template.
const HOST: &str = concat!(
    r#"{{ $_ := required "Set dns or domain." (or .Values.dns .Values.domain) }}"#,
    r#"{{ .Values.dns | default (printf "NAME-%s.%s" .Release.Namespace .Values.domain) | toJson }}"#
);

/// The application of `harmony_webapp` as the files of a Helm chart, for delivery through Argo CD. It needs no connection.
#[derive(Model)]
#[tf(rule = semantic(chart_version))]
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

#[derive(Model)]
pub struct Outputs {
    /// Each file's text, by its path in the chart.
    files: BTreeMap<String, String>,
}

/// Whether Helm would read more than text in it: a template, the mark of a missing value, or a line that splits documents.
fn is_unsafe(text: &str) -> bool {
    text.contains("{{") || text.contains("<no value>") || text.contains(char::is_control)
}

/// YAML with the chart's values in their places, and all else as text that Helm leaves alone.
fn template(body: &Json, name: &str) -> String {
    let (mut body, mut inserts) = (fields::stated(body), Vec::new());
    body["metadata"]
        .as_object_mut()
        .map(|metadata| metadata.remove("namespace"));
    let mut mark = "insert".to_owned();
    while body.to_string().contains(&mark) {
        mark.push('x');
    }
    let mut insert = |place: &mut Json, text: String| {
        *place = format!("{mark}{}z", inserts.len()).into();
        inserts.push(text);
    };
    let mut open = vec![&mut body];
    while let Some(value) = open.pop() {
        match value {
            Json::Object(members) => open.extend(members.values_mut()),
            Json::Array(elements) => open.extend(elements),
            // A JSON string is a YAML string too, and can spell any character by its number.
            _ if is_unsafe(value.text("")) => {
                let escape = |c: char| {
                    if matches!(c, '{' | '<') || c.is_control() {
                        format!("\\u{:04x}", c as u32)
                    } else {
                        c.into()
                    }
                };
                let text = value.to_string().chars().map(escape).collect();
                insert(value, text);
            }
            _ => {}
        }
    }
    let kind = body.text("/kind").to_owned();
    for (_, pointer, expression) in VALUES.into_iter().filter(|(of, ..)| *of == kind) {
        body.pointer_mut(pointer)
            .into_iter()
            .for_each(|place| insert(place, expression.replace("NAME", name)));
    }
    inserts
        .iter()
        .enumerate()
        .fold(yaml(&body), |text, (index, insert)| {
            text.replace(&format!("{mark}{index}z"), insert)
        })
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
        let host = if app.expose {
            app.dns.as_ref().or(chart.domain.as_ref())
        } else {
            None
        };
        if app.expose && host.is_none() {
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
        let values =
            json!({"image": image, "replicas": app.replicas, "dns": dns, "domain": domain});
        let mut files = BTreeMap::from([
            ("Chart.yaml".to_owned(), yaml(&fields::stated(&description))),
            ("values.yaml".to_owned(), yaml(&values)),
        ]);

        let address = Address {
            namespace: String::new(),
            name: app.name.to_string(),
        };
        let on = |on_okd| {
            render::objects(
                app,
                &Site {
                    address: &address,
                    host: host.cloned(),
                    on_okd,
                    assigns_user: on_okd,
                },
            )
        };
        for (okd, plain) in on(true).into_iter().zip(on(false)) {
            let file = format!("templates/{}.yaml", okd.reference.kind.to_lowercase());
            let [okd, plain] = [okd, plain].map(|object| template(&object.body, &app.name));
            let either = format!(
                "{{{{- if .Capabilities.APIVersions.Has \"{SCC_GROUP}/v1\" }}}}\n{okd}{{{{- else }}}}\n{plain}{{{{- end }}}}\n"
            );
            files.insert(file, if okd == plain { plain } else { either });
        }
        Ok(Outputs { files })
    }
}
