//! From text, as people save it, to objects as the API server would store them.

use super::mistakes::{self, Mistake};
use super::normal;
use super::syntax::{self, MOST_LEVELS};
use harmony_kubernetes::types::DnsLabel;
use harmony_kubernetes::{Object, ObjectRef, kinds};
use serde_json::Value as Json;
use std::fmt;
use std::str::FromStr;

pub const MOST_BYTES: usize = 8 << 20;
/// They are all listed in one annotation.
pub const MOST_OBJECTS: usize = 1000;

#[derive(Clone)]
pub struct Document {
    /// Its namespace is as the text has it.
    pub reference: ObjectRef,
    /// Without its namespace.
    pub body: Json,
    /// Where its document starts, such as `line 3 of web.yaml`.
    pub origin: String,
}

/// The argument `content`.
pub struct Documents {
    pub text: String,
    pub all: Vec<Document>,
}

/// No message quotes the text, which may hold a Secret.
#[derive(Debug, thiserror::Error)]
pub enum BadText {
    #[error("It has {0} bytes, and the limit is 8 MiB. Split it among several resources.")]
    TooLong(usize),
    #[error(
        "It has more than {MOST_OBJECTS} objects, which is the limit. Split it among several resources."
    )]
    TooMany,
    #[error("At line {0} it is nested more than {MOST_LEVELS} levels deep, which is the limit.")]
    TooDeep(u64),
    #[error("It holds no object. To have none, remove the resource or give it `count = 0`.")]
    Empty,
    #[error("It is not valid YAML: {}", .0.to_string().replace("set DuplicateKeyPolicy in Options if acceptable", "or a missing `---` between documents,"))]
    Yaml(#[from] serde_saphyr::Error),
    #[error("It is not valid JSON: {0}.")]
    Json(serde_json::Error),
    #[error(
        "Line {0} has an infinite or undefined number, which no object can hold. If it is text, put it in quotes."
    )]
    NotFinite(u64),
    #[error(
        "The document from line {0} is not an object with `apiVersion` and `kind`. `content` takes the text, and `path` the name of a file."
    )]
    NotAnObject(u64),
    #[error("An object in the document from line {0} has no valid `{1}`.")]
    Field(u64, &'static str),
    #[error("{1}, at line {0}, {2}")]
    Mistake(u64, Box<ObjectRef>, String),
    #[error(
        "{1}, in the document from line {0}, has a value in `data` that is not base64. Plain text belongs in `stringData`."
    )]
    NotBase64(u64, Box<ObjectRef>),
}

/// Where in a text a value is.
struct Position<'a> {
    text: &'a str,
    /// The start of its document.
    line: u64,
    /// Its place in that, as a JSON pointer.
    pointer: String,
}

impl Position<'_> {
    fn within(&self, steps: impl fmt::Display) -> Self {
        Self {
            pointer: format!("{}/{steps}", self.pointer),
            ..*self
        }
    }
}

fn reference(line: u64, body: &Json) -> Result<ObjectRef, BadText> {
    let is_word = |text: &str| {
        !text.is_empty()
            && !text.contains(['/', '%'])
            && !text.contains(char::is_control)
            && !matches!(text, "." | "..")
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
            // A custom kind may start in lower case.
            kind.starts_with(|c: char| {
                c.is_uppercase() || c.is_lowercase() && api_version.contains('.')
            }) && kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
        ),
        ("metadata.name", is_word(name)),
        (
            "metadata.namespace",
            namespace.is_null()
                || namespace == ""
                || namespace.text("").parse::<DnsLabel>().is_ok(),
        ),
    ];
    if let Some((field, _)) = fields.into_iter().find(|(_, is_valid)| !is_valid) {
        return Err(BadText::Field(line, field));
    }
    Ok(ObjectRef {
        api_version: api_version.into(),
        kind: kind.into(),
        namespace: namespace.text("").into(),
        name: name.into(),
    })
}

fn document(at: &Position<'_>, object: &Json) -> Result<Document, BadText> {
    let reference = reference(at.line, object)?;
    if let Err(Mistake { pointer, sentence }) = mistakes::find(&reference, object) {
        let line = syntax::line_of(at.text, at.line, &format!("{}{pointer}", at.pointer));
        return Err(BadText::Mistake(line, Box::new(reference), sentence));
    }
    let mut body = normal::without_bookkeeping(&normal::with_nulls(&reference, object));
    if reference.is(kinds::SECRET) {
        normal::fold_string_data(&mut body)
            .ok_or_else(|| BadText::NotBase64(at.line, Box::new(reference.clone())))?;
    }
    normal::as_stored(&reference, &mut body);
    body["metadata"]
        .as_object_mut()
        .map(|metadata| metadata.remove("namespace"));
    Ok(Document {
        reference,
        body,
        origin: format!("line {}", at.line),
    })
}

fn collect(at: &Position<'_>, value: &Json, all: &mut Vec<Document>) -> Result<(), BadText> {
    match value {
        Json::Null => {}
        Json::Array(items) => {
            for (i, item) in items.iter().enumerate() {
                collect(&at.within(i), item, all)?;
            }
        }
        Json::Object(members) if members.is_empty() => {}
        Json::Object(_)
            if value.text("/kind").ends_with("List") && value.get("items").is_some() =>
        {
            // The API's own lists name their items' kind only once.
            for (i, mut item) in value.items("/items").iter().cloned().enumerate() {
                if item.is_object() && item["kind"].is_null() {
                    (item["apiVersion"], item["kind"]) = (
                        value["apiVersion"].clone(),
                        value.text("/kind").trim_end_matches("List").into(),
                    );
                }
                collect(&at.within(format!("items/{i}")), &item, all)?;
            }
        }
        Json::Object(_) if all.len() == MOST_OBJECTS => return Err(BadText::TooMany),
        Json::Object(_) => all.push(document(at, value)?),
        _ => return Err(BadText::NotAnObject(at.line)),
    }
    Ok(())
}

/// Adds the objects of a text to `all`.
pub fn read(text: &str, all: &mut Vec<Document>) -> Result<(), BadText> {
    if text.len() > MOST_BYTES {
        return Err(BadText::TooLong(text.len()));
    }
    // Files that were joined have a byte order mark each.
    let text = &text
        .trim_start_matches('\u{feff}')
        .replace("\n\u{feff}", "\n");
    for syntax::Parsed { line, value } in syntax::values(text)? {
        let pointer = String::new();
        collect(
            &Position {
                text,
                line,
                pointer,
            },
            &value,
            all,
        )?;
    }
    Ok(())
}

impl FromStr for Documents {
    type Err = BadText;
    fn from_str(text: &str) -> Result<Self, BadText> {
        let mut all = Vec::new();
        read(text, &mut all)?;
        match all.is_empty() {
            true => Err(BadText::Empty),
            false => Ok(Self {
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

    fn pod(container: &str) -> String {
        format!(
            "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\nspec:\n  containers:\n  - name: a\n    {container}\n"
        )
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
    fn a_custom_object_keeps_its_nulls_and_numbers_and_what_only_looks_like_a_number() {
        let text = "{apiVersion: a.test/v1, kind: A, metadata: {name: é, labels: null}, status: null,
            spec: {user: null, env: [{name: A, value: 4}, {name: A}], commit: &c 123e4567, again: *c}}";
        let spec = json!({"user": null, "env": [{"name": "A", "value": 4}, {"name": "A"}], "commit": "123e4567", "again": "123e4567"});
        let expected = json!({"apiVersion": "a.test/v1", "kind": "A", "metadata": {"name": "é"}, "spec": spec});
        assert_eq!(
            harmony_kubernetes::fields::stated(&bodies(text)[0]),
            expected
        );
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
                pod("env: [{name: PORT, value: 80}]"),
                "at line 8, has a `env.PORT` that is not text",
            ),
            (
                pod("env:\n    - {name: A, value: hunter2}\n    - {name: A}"),
                "at line 10, has a second entry with name \"A\" in `env`",
            ),
            (
                pod("ports: [{containerPort: 80}, {containerPort: 80, protocol: TCP}]"),
                "containerPort 80 and protocol \"TCP\" in `ports`",
            ),
            (format!("{A}spec:\n  a: .inf"), "Line 10 has an infinite"),
            (A.replace("ConfigMap", "configmap"), "no valid `kind`"),
            ("app.yaml".to_owned(), "`path`"),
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
        assert!(refusal(&format!("{A}---\n").repeat(1001)).contains("more than 1000 objects"));
        let object = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}"#;
        assert!(refusal(&format!("{object}\n").repeat(80_000)).contains("more than 1000 objects"));
        for depth in [65, 100, 1000] {
            let nested = format!("{}{}", "[".repeat(depth), "]".repeat(depth));
            for text in [
                format!("{object}\n{{\"a\": {nested}}}"),
                format!("{A}spec: {nested}"),
            ] {
                assert!(
                    refusal(&text).contains("more than 64 levels"),
                    "{}",
                    refusal(&text)
                );
            }
        }
        assert!(refusal(&" ".repeat(MOST_BYTES + 1)).contains("8 MiB"));
    }
}
