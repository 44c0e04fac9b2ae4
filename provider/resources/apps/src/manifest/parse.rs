//! From text, as people save it, to objects as the API server would store them.

use super::normal;
use harmony_kubernetes::types::DnsLabel;
use harmony_kubernetes::{Object, ObjectRef, kinds};
use serde_json::Value as Json;
use serde_saphyr::Spanned;
use std::fmt;
use std::str::FromStr;

const MOST_BYTES: usize = 8 << 20;
/// They are all listed in one annotation.
const MOST_OBJECTS: usize = 1000;
const MOST_ALIASED_NODES: usize = 100_000;

pub struct Document {
    /// Its namespace is as the text has it.
    pub reference: ObjectRef,
    /// Without its namespace.
    pub body: Json,
    /// Where its document starts.
    pub line: u64,
}

pub struct Documents {
    text: String,
    pub all: Vec<Document>,
}

/// No message quotes the text, which may hold a Secret.
#[derive(Debug, thiserror::Error)]
pub enum BadText {
    #[error("It has {0} bytes, and the limit is 8 MiB. Split it among several resources.")]
    TooLong(usize),
    #[error(
        "It has {0} objects, and the limit is {MOST_OBJECTS}. Split it among several resources."
    )]
    TooMany(usize),
    #[error("It holds no object. To have none, remove the resource or give it `count = 0`.")]
    Empty,
    #[error("It is not valid YAML: {}", .0.to_string().replace("set DuplicateKeyPolicy in Options if acceptable", "or a missing `---` between documents,"))]
    Yaml(#[from] serde_saphyr::Error),
    #[error("It is not valid JSON: {0}.")]
    Json(serde_json::Error),
    #[error(
        "The document from line {0} is not an object with `apiVersion` and `kind`. `content` takes the text: for a file, use file()."
    )]
    NotAnObject(u64),
    #[error("An object in the document from line {0} has no valid `{1}`.")]
    Field(u64, &'static str),
    #[error("{1}, in the document from line {0}, has a `{2}` that is not text. Put it in quotes.")]
    NotText(u64, Box<ObjectRef>, String),
    #[error(
        "{1}, in the document from line {0}, has a value in `data` that is not base64. Plain text belongs in `stringData`."
    )]
    NotBase64(u64, Box<ObjectRef>),
}

fn values(text: &str) -> Result<Vec<(u64, Json)>, BadText> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        // As kubectl reads `defaultMode: 0644`.
        legacy_octal_numbers: true,
        budget: serde_saphyr::budget! { max_nodes: 2_000_000, max_events: 4_000_000, max_documents: 10 * MOST_OBJECTS, enforce_alias_anchor_ratio: false },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MOST_ALIASED_NODES },
    };
    let as_yaml = || {
        let documents: Vec<Spanned<Json>> =
            serde_saphyr::from_multiple_with_options(text, options)?;
        Ok(documents
            .into_iter()
            .map(|document| (document.referenced.line(), document.value))
            .collect())
    };
    if !text.trim_start().starts_with(['{', '[']) {
        return as_yaml();
    }
    // Tools write several JSON values one after another, which is not YAML.
    let (mut stream, mut found) = (
        serde_json::Deserializer::from_str(text).into_iter(),
        Vec::new(),
    );
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        match stream.next() {
            Some(Ok(value)) => found.push((1 + text[..start].matches('\n').count() as u64, value)),
            Some(Err(error)) => return as_yaml().map_err(|_| BadText::Json(error)),
            None => return Ok(found),
        }
    }
}

fn document(line: u64, object: &Json) -> Result<Document, BadText> {
    let mut body = normal::without_bookkeeping(object);
    let is_word = |text: &str| {
        !text.is_empty()
            && !text.contains(['/', '%', ',', '?', '#'])
            && !text.contains(char::is_control)
            && !text.trim_matches('.').is_empty()
    };
    let (api_version, kind, name) = (body.text("/apiVersion"), body.text("/kind"), body.name());
    let namespace = body.at("/metadata/namespace");
    let fields = [
        (
            "apiVersion",
            api_version
                .split_once('/')
                .map_or(api_version == "v1", |(group, version)| {
                    is_word(group) && is_word(version) && group != "v1"
                })
                && !api_version.contains(' '),
        ),
        (
            "kind",
            kind.starts_with(char::is_uppercase) && kind.chars().all(|c| c.is_ascii_alphanumeric()),
        ),
        ("metadata.name", is_word(name)),
        (
            "metadata.namespace",
            namespace.is_null()
                || namespace == ""
                || namespace.text("").parse::<DnsLabel>().is_ok(),
        ),
        (
            "metadata.labels",
            body["metadata"].get("labels").is_none_or(Json::is_object),
        ),
        (
            "metadata.annotations",
            body["metadata"]
                .get("annotations")
                .is_none_or(Json::is_object),
        ),
    ];
    if let Some((field, _)) = fields.into_iter().find(|(_, is_valid)| !is_valid) {
        return Err(BadText::Field(line, field));
    }
    let reference = ObjectRef {
        api_version: api_version.into(),
        kind: kind.into(),
        namespace: namespace.text("").into(),
        name: name.into(),
    };
    let mut maps = vec!["/metadata/labels", "/metadata/annotations"];
    if reference.is(kinds::SECRET) || reference.is(kinds::CONFIG_MAP) {
        maps.extend(["/data", "/stringData"]);
    }
    for map in maps {
        let wrong = match body.at(map) {
            Json::Null => None,
            Json::Object(members) => members
                .iter()
                .find(|(_, value)| !value.is_string())
                .map(|(key, _)| format!("{map}/{key}")),
            _ => Some(map.to_owned()),
        };
        if let Some(place) = wrong {
            return Err(BadText::NotText(
                line,
                Box::new(reference),
                place[1..].replace('/', "."),
            ));
        }
    }
    if let Some(variable) = normal::unquoted_variable(&body) {
        return Err(BadText::NotText(
            line,
            Box::new(reference),
            format!("env.{variable}"),
        ));
    }
    if reference.is(kinds::SECRET) {
        normal::fold_string_data(&mut body)
            .ok_or_else(|| BadText::NotBase64(line, Box::new(reference.clone())))?;
    }
    normal::as_stored(&reference, &mut body);
    body["metadata"]
        .as_object_mut()
        .map(|metadata| metadata.remove("namespace"));
    Ok(Document {
        reference,
        body,
        line,
    })
}

fn collect(line: u64, value: &Json, all: &mut Vec<Document>) -> Result<(), BadText> {
    match value {
        Json::Null => {}
        Json::Array(items) => items.iter().try_for_each(|item| collect(line, item, all))?,
        Json::Object(members) if members.is_empty() => {}
        Json::Object(_)
            if value.text("/kind").ends_with("List") && value.get("items").is_some() =>
        {
            // The API's own lists name their items' kind only once.
            for mut item in value.items("/items").iter().cloned() {
                if item.is_object() && item["kind"].is_null() {
                    (item["apiVersion"], item["kind"]) = (
                        value["apiVersion"].clone(),
                        value.text("/kind").trim_end_matches("List").into(),
                    );
                }
                collect(line, &item, all)?;
            }
        }
        Json::Object(_) => all.push(document(line, value)?),
        _ => return Err(BadText::NotAnObject(line)),
    }
    Ok(())
}

impl FromStr for Documents {
    type Err = BadText;
    fn from_str(text: &str) -> Result<Self, BadText> {
        if text.len() > MOST_BYTES {
            return Err(BadText::TooLong(text.len()));
        }
        // Files that were joined have a byte order mark each.
        let plain = text
            .trim_start_matches('\u{feff}')
            .replace("\n\u{feff}", "\n");
        let mut all = Vec::new();
        values(&plain)?
            .iter()
            .try_for_each(|(line, value)| collect(*line, value, &mut all))?;
        match all.len() {
            0 => Err(BadText::Empty),
            count if count > MOST_OBJECTS => Err(BadText::TooMany(count)),
            _ => Ok(Self {
                text: text.to_owned(),
                all,
            }),
        }
    }
}

impl fmt::Display for Documents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const A: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    one\n    two\n";

    fn bodies(text: &str) -> Vec<Json> {
        text.parse::<Documents>()
            .unwrap_or_else(|error| panic!("{text:?}: {error}"))
            .all
            .into_iter()
            .map(|it| it.body)
            .collect()
    }

    fn refusal(text: &str) -> String {
        text.parse::<Documents>().err().unwrap().to_string()
    }

    #[test]
    fn every_way_to_save_two_objects_gives_the_same_two() {
        let one = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"text": "one\ntwo\n"}});
        let list = json!({"apiVersion": "v1", "kind": "List", "items": [one, one]});
        let texts = [
            format!("{A}---\n{A}"),
            format!("# top\n---\n{A}--- # next\n\n---\n# only a comment\n---\n{A}...\n"),
            format!("\u{feff}{A}---\n\u{feff}{A}").replace('\n', "\r\n"),
            format!(
                "%YAML 1.1\n---\n{A}status: {{}}\n---\n{}",
                A.replace("  name: a", "  name: a\n  uid: x\n  labels: null")
            ),
            format!("- &a {one}\n- <<: *a\n"),
            format!("\u{feff}{list:#}").replace("  ", "\t"),
            format!("{one:#}\n{one}"),
            format!("{one}\n---\n{one}"),
            json!([one, one]).to_string(),
            json!({"apiVersion": "v1", "kind": "ConfigMapList", "items": [one, {"metadata": one["metadata"], "data": one["data"]}]}).to_string(),
        ];
        texts
            .iter()
            .for_each(|text| assert_eq!(bodies(text), [one.clone(), one.clone()], "{text:?}"));
    }

    #[test]
    fn scalars_mean_what_they_mean_to_kubectl() {
        let spec = "{mode: 0644, a: yes, b: 'yes', c: 2.0, d: 0.5, 9000: tcp, day: 2026-01-01, version: 1.2.3}";
        let expected = json!({"mode": 420, "a": true, "b": "yes", "c": 2, "d": 0.5, "9000": "tcp", "day": "2026-01-01", "version": "1.2.3"});
        assert_eq!(bodies(&format!("{A}spec: {spec}"))[0]["spec"], expected);
        let secret = "{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {a: \"YQ\\n==\"}, stringData: {b: b}}";
        assert_eq!(bodies(secret)[0]["data"], json!({"a": "YQ==", "b": "Yg=="}));
    }

    #[test]
    fn what_the_cluster_fills_in_is_left_to_it() {
        let route =
            "{apiVersion: route.openshift.io/v1, kind: Route, metadata: {name: a, uid: x, ownerReferences: [{uid: y}]},
            spec: {host: '', path: ''}}";
        let body = &bodies(route)[0];
        assert_eq!(
            [&body["metadata"], &body["spec"]],
            [&json!({"name": "a"}), &json!({"path": ""})]
        );
    }

    #[test]
    fn broken_text_gets_its_line_and_is_not_quoted() {
        let cases = [
            (format!("{A}---\nkind: a\n  hunter2: b\n"), "line 11"),
            (format!("{A}data: {{hunter2: 1}}\n"), "line 9"),
            (
                format!("{A}---\n\nkind: hunter2\n"),
                "line 11 has no valid `apiVersion`",
            ),
            (format!("{A}  port: 80\n"), "`data.port` that is not text"),
            (A.replace("name: a", "generateName: a-"), "`metadata.name`"),
            (
                A.replace("ConfigMap", "Secret").replace("one", "hunter2!"),
                "not base64",
            ),
            ("{\n\"kind\": \"hunter2\"\n\"a\": 1}".to_owned(), "line 3"),
            (format!("{A}{A}"), "missing `---`"),
            (
                format!("{A}spec: {{env: [{{name: PORT, value: 80}}]}}"),
                "`env.PORT` that is not text",
            ),
            (A.replace("ConfigMap", "configmap"), "no valid `kind`"),
            ("app.yaml".to_owned(), "file()"),
            ("# nothing\n".to_owned(), "no object"),
        ];
        for (text, expected) in cases {
            let refusal = refusal(&text);
            assert!(
                refusal.contains(expected) && !refusal.contains("hunter2"),
                "{refusal}"
            );
        }
    }

    #[test]
    fn size_and_alias_expansion_are_bounded() {
        let levels: String = (1..12)
            .map(|n| {
                format!(
                    "l{n}: &l{n} [{}]\n",
                    vec![format!("*l{}", n - 1); 9].join(",")
                )
            })
            .collect();
        assert!(refusal(&format!("{A}l0: &l0 x\n{levels}")).contains("alias"));
        assert!(refusal(&format!("{A}---\n").repeat(1001)).contains("1001 objects"));
        assert!(refusal(&" ".repeat(MOST_BYTES + 1)).contains("8 MiB"));
    }
}
