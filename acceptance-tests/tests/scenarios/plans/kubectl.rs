//! Harmony beside the real kubectl, for a corpus and for generated objects.

use acceptance_tests::process::tool;
use acceptance_tests::sandbox::Cluster;
use acceptance_tests::{eventually, kubectl::name_of};
use std::process::Command;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        the_stored_objects_are_kubectls_and_the_second_plan_is_empty,
        an_edit_of_any_one_field_shows_and_is_undone,
    ]
}

const CORPUS: &str = include_str!("corpus.yaml");
const NAMESPACE: &str = "default";

/// `HARMONY_SEED` tries other objects.
fn seed() -> Result<u64> {
    Ok(std::env::var("HARMONY_SEED").map_or(Ok(1), |seed| seed.parse())?)
}

/// An API server on which no controller changes anything.
struct Bench {
    cluster: Cluster,
    ws: Workspace,
}

impl Bench {
    fn start(cx: &Context) -> Result<Self> {
        let cluster = Cluster::idle("idle")?;
        cluster.kubectl.apply_yaml(include_str!("thing.yaml"))?;
        let account = json!({ "name": "default", "namespace": NAMESPACE });
        let account = json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": account, "automountServiceAccountToken": false });
        eventually("the namespace", || {
            Ok(cluster.kubectl.create(&account).ok())
        })?;
        eventually("the custom kind", || {
            Ok(cluster
                .kubectl
                .list("example.test/v1/Thing", NAMESPACE)
                .ok())
        })?;
        let ws = cx.workspace_on(&cluster.admin)?;
        Ok(Self { cluster, ws })
    }

    /// The objects that kubectl prints for a command on a file of the workspace.
    fn kubectl(&self, args: &[&str], file: &str) -> Result<Vec<Value>> {
        let output = Command::new(tool("kubectl")?)
            .current_dir(self.ws.dir())
            .env_clear()
            .env("HOME", self.ws.home())
            .args(args)
            .args([
                "--kubeconfig=kubeconfig",
                "--output=json",
                "--filename",
                file,
            ])
            .output()?;
        ensure!(
            output.status.success(),
            "kubectl: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        // It prints a list, or one object after the other.
        let printed = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
        let printed: Vec<Value> = printed.collect::<Result<_, _>>()?;
        Ok(printed
            .first()
            .and_then(|it| it["items"].as_array().cloned())
            .unwrap_or(printed))
    }

    fn write(&self, files: &[String]) -> Result<&Workspace> {
        let body = format!(
            "for_each = toset({});path = each.key;wait = false",
            json!(files)
        );
        self.ws.write(block(MANIFEST, &body))
    }

    fn get(&self, object: &Value) -> Result<Value> {
        let (kind, namespace) = place(object);
        self.cluster
            .kubectl
            .get(&kind, namespace, name_of(object))
            .map(comparable)
    }
}

/// The object's kind as the client wants it, and its namespace.
fn place(object: &Value) -> (String, &'static str) {
    let kind = format!("{}/{}", text(&object["apiVersion"]), text(&object["kind"]));
    (
        kind,
        if object["kind"] == "PriorityClass" {
            ""
        } else {
            NAMESPACE
        },
    )
}

/// Without harmony's stamps, and what differs from one write to the next.
fn comparable(mut object: Value) -> Value {
    let mut metadata = json!({});
    for field in ["name", "namespace", "finalizers", "labels", "annotations"] {
        let mut value = object["metadata"][field].take();
        if let Some(map) = value.as_object_mut() {
            map.retain(|key, _| {
                !key.starts_with("terraform-provider-harmony/")
                    && !key.ends_with("template.generation")
            });
        }
        metadata[field] = if value == json!({}) {
            Value::Null
        } else {
            value
        };
    }
    (object["metadata"], object["status"]) = (metadata, Value::Null);
    if object["kind"] == "Service" && object["spec"]["clusterIP"] != "None" {
        (object["spec"]["clusterIP"], object["spec"]["clusterIPs"]) = (Value::Null, Value::Null);
        let ports = object["spec"]["ports"].as_array_mut().into_iter().flatten();
        ports.for_each(|port| port["nodePort"] = Value::Null);
    }
    object
}

fn as_text(objects: &[Value]) -> String {
    objects
        .iter()
        .map(|object| format!("---\n{object}\n"))
        .collect()
}

fn the_stored_objects_are_kubectls_and_the_second_plan_is_empty(cx: &Context) -> Result<()> {
    let bench = Bench::start(cx)?;
    let file = "objects.yaml".to_owned();
    bench.ws.file(
        &file,
        CORPUS.to_owned() + &as_text(&generator::objects(seed()?, 150)),
    )?;
    let expected = bench.kubectl(&["apply", "--server-side", "--dry-run=server"], &file)?;
    assert_eq!(expected.len(), CORPUS.split("\n---\n").count() + 150);

    bench.write(std::slice::from_ref(&file))?.apply()?;
    for (stored, expected) in bench.kubectl(&["get"], &file)?.into_iter().zip(expected) {
        let (stored, expected) = (comparable(stored), comparable(expected));
        ensure!(
            stored == expected,
            "harmony stored\n{stored}\nand kubectl\n{expected}"
        );
    }
    bench.ws.expect_no_changes().map(drop)
}

/// The JSON pointer of each value in `value` that has no parts.
fn leaves(value: &Value, pointer: String, all: &mut Vec<String>) {
    match value {
        Value::Object(members) if !members.is_empty() => {
            for (name, member) in members {
                leaves(
                    member,
                    format!("{pointer}/{}", name.replace('/', "~1")),
                    all,
                );
            }
        }
        Value::Array(elements) if !elements.is_empty() => {
            for (index, element) in elements.iter().enumerate() {
                leaves(element, format!("{pointer}/{index}"), all);
            }
        }
        _ => all.push(pointer),
    }
}

/// The fields of an object that are ours. A null or empty value sets nothing, so it is none.
fn own_fields(object: &Value) -> Vec<String> {
    let mut all = Vec::new();
    leaves(object, String::new(), &mut all);
    let is_left_to_the_server = |pointer: &str| {
        let value = at(object, pointer);
        let has_default = ["Seconds", "/targetPort", "/protocol", "/imagePullPolicy"]
            .iter()
            .any(|it| pointer.ends_with(it));
        value.is_null()
            || value.is_object()
            || value.is_array()
            || has_default && (value == 0 || value == "")
    };
    all.retain(|it| {
        ![
            "/apiVersion",
            "/kind",
            "/metadata/name",
            "/metadata/namespace",
        ]
        .contains(&&**it)
            && !is_left_to_the_server(it)
    });
    all
}

/// Changes one field by hand, in the first way that the server accepts, and tells whether there was one.
fn edit(bench: &Bench, object: &Value, pointer: &str, prefers_removal: bool) -> Result<bool> {
    let before = bench.get(object)?;
    let others = match at(object, pointer) {
        Value::Bool(value) => json!([!value]),
        Value::Number(number) => json!([number.as_i64().unwrap_or(0) + 7]),
        value => json!([
            format!("{}x", text(value)),
            "7",
            "Yg==",
            "SCTP",
            "Always",
            "Never",
            "Forbid",
            "Default",
            "Equal",
            "HTTPS",
            "Local",
            "ClientIP",
            "Exact",
            "192.0.2.9"
        ]),
    };
    let mut patches: Vec<_> = items(&others)
        .map(|value| json!([{ "op": "add", "path": pointer, "value": value }]))
        .collect();
    if pointer
        .rsplit('/')
        .next()
        .is_some_and(|last| last.parse::<usize>().is_ok())
    {
        patches
            .iter_mut()
            .for_each(|patch| patch[0]["op"] = "replace".into());
    }
    let removal = json!([{ "op": "remove", "path": pointer }]);
    patches.insert(if prefers_removal { 0 } else { patches.len() }, removal);
    let (kind, namespace) = place(object);
    let changes = |patch: &Value| {
        let answer = bench
            .cluster
            .kubectl
            .patch(&kind, namespace, name_of(object), patch);
        answer.is_ok_and(|answer| comparable(answer) != before)
    };
    Ok(patches.iter().any(changes))
}

/// Each field is edited in a copy of its own, so that one plan and one apply serve all.
fn an_edit_of_any_one_field_shows_and_is_undone(cx: &Context) -> Result<()> {
    let bench = Bench::start(cx)?;
    bench.ws.file("corpus.yaml", CORPUS)?;
    let mut originals = bench.kubectl(
        &["create", "--dry-run=client", "--validate=false"],
        "corpus.yaml",
    )?;
    originals.extend(generator::objects(seed()?, 12));
    let (mut copies, mut fields) = (Vec::new(), Vec::new());
    for (original, pointer) in originals
        .iter()
        .flat_map(|it| own_fields(it).into_iter().map(move |field| (it, field)))
    {
        let mut copy = original.clone();
        copy["metadata"]["name"] = format!("copy-{}", copies.len()).into();
        copies.push(copy);
        fields.push(pointer);
    }
    let mut files = Vec::new();
    for part in copies.chunks(1000) {
        files.push(format!("copies-{}.yaml", files.len()));
        bench.ws.file(&files[files.len() - 1], as_text(part))?;
    }
    bench.write(&files)?.apply()?;

    let mut edited = Vec::new();
    for (index, (copy, pointer)) in copies.iter().zip(&fields).enumerate() {
        let before = bench.get(copy)?;
        // Another value in a set is another's element, which stays.
        let prefers_removal = index % 3 == 0 || pointer.starts_with("/spec/tags/");
        if edit(&bench, copy, pointer, prefers_removal)? {
            edited.push((copy, pointer, before));
        }
    }
    // The rest cannot change, or only together with another field.
    ensure!(
        edited.len() * 3 > copies.len() * 2,
        "only {} of {} fields could be edited",
        edited.len(),
        copies.len()
    );

    let plan = bench.ws.plan()?;
    let changes = items(&plan.json["resource_changes"]).map(|it| &it["change"]);
    let shown: Vec<&str> = changes
        .flat_map(|change| {
            let texts = change["after"]["objects"].as_object().into_iter().flatten();
            texts.filter(|(key, text)| change["before"]["objects"][key] != **text)
        })
        .filter_map(|(key, _)| key.rsplit('/').next())
        .collect();
    let describe = |(copy, pointer, _): &(&Value, &String, Value)| {
        format!("{} {pointer}", text(&copy["kind"]))
    };
    let missed: Vec<_> = edited
        .iter()
        .filter(|it| !shown.contains(&name_of(it.0)))
        .map(describe)
        .collect();
    ensure!(missed.is_empty(), "the plan misses edits of {missed:#?}");
    assert_eq!(shown.len(), edited.len());

    bench.ws.run(&["apply", Plan::FILE])?;
    let mut left = Vec::new();
    for edit in &edited {
        let now = bench.get(edit.0)?;
        if now != edit.2 {
            left.push(format!(
                "{}:\n  was {}\n  is  {now}",
                describe(edit),
                edit.2
            ));
        }
    }
    ensure!(
        left.is_empty(),
        "these are not undone:\n{}",
        left.join("\n")
    );
    println!("{} of {} fields were edited", edited.len(), copies.len());
    bench.ws.expect_no_changes().map(drop)
}
