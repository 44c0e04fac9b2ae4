//! From an object to a Helm template.

use crate::webapp::pod::pause_before_stop;
use harmony_engine::objects::yaml;
use harmony_kubernetes::{Object, fields};
use serde_json::Value as Json;

/// Stands for the host in the objects, wherever they have it.
pub const HOST_PLACEHOLDER: &str = "host.harmony-chart.invalid";
/// `NAME` is a Service's name, and so safe in a template.
const HOST: &str = concat!(
    r#"{{ $_ := required "Set dns or domain." (or .Values.dns .Values.domain) }}"#,
    r#"{{ .Values.dns | default (printf "NAME-%s.%s" .Release.Namespace .Values.domain) | toJson }}"#
);
/// The places that the chart's other values fill in.
const VALUES: [(&str, &str); 2] = [
    ("/spec/replicas", "{{ .Values.replicas | int }}"),
    (
        "/spec/template/spec/containers/0/image",
        "{{ .Values.image | toJson }}",
    ),
];
const ONE_REPLICA: &str = "{{ if gt (.Values.replicas | int) 1 }}{{ fail \"A ReadWriteOnce volume allows one replica.\" }}{{ end }}\n";
const HAS_SLEEP_HOOK: &str = r#"semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version"#;

/// Whether Helm would read more than text in it: a template, the mark of a missing value, or a line that splits documents.
fn is_unsafe(text: &str) -> bool {
    text.contains("{{") || text.contains("<no value>") || text.contains(char::is_control)
}

/// YAML with the chart's values in their places, and all else as text that Helm leaves alone.
pub fn template(body: &Json, name: &str) -> String {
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
            _ if *value == HOST_PLACEHOLDER => insert(value, HOST.replace("NAME", name)),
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
    for (pointer, expression) in VALUES {
        let place = body.pointer_mut(pointer).into_iter();
        place.for_each(|place| insert(place, expression.to_owned()));
    }
    let hook = body.pointer_mut("/spec/template/spec/containers/0/lifecycle/preStop");
    if let Some(hook) = hook.filter(|it| **it == pause_before_stop()) {
        let either = format!("{{{{ if {HAS_SLEEP_HOOK} }}}}{hook}{{{{ else }}}}null{{{{ end }}}}");
        insert(hook, either);
    }
    let guard = match body.at("/spec/strategy/type") == "Recreate" {
        true => ONE_REPLICA,
        false => "",
    };
    inserts.iter().enumerate().fold(
        format!("{guard}{}", yaml(&body)),
        |text, (index, insert)| text.replace(&format!("{mark}{index}z"), insert),
    )
}
