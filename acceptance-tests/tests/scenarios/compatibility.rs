//! HCL and state that worked with an earlier release go on working.

use std::collections::BTreeSet;
use std::fs;

use acceptance_tests::https::Certificates;
use acceptance_tests::providers::SOURCE;
use acceptance_tests::released::{folder, is_recording};
use acceptance_tests::sandbox::Access;
use acceptance_tests::{Context, Scenario, items, scenarios, text};
use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    scenarios![the_schema_only_grows, stored_states_open_whole_and_replace_nothing: both]
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn schema(cx: &Context) -> Result<Value> {
    let mut all = cx
        .workspace()?
        .run(&["providers", "schema", "-json"])?
        .json()?;
    Ok(all["provider_schemas"][format!("{SOURCE}/harmony")].take())
}

/// A line for each promise. Objects are taken apart, so that they can gain attributes.
fn describe_type(path: &str, ty: &Value, flags: &str, lines: &mut BTreeSet<String>) {
    match (text(&ty[0]), &ty[1]) {
        ("", _) => _ = lines.insert(format!("{path} {}{flags}", text(ty))),
        (kind, inner) => {
            lines.insert(format!("{path} {kind}{flags}"));
            match inner.as_object() {
                Some(fields) => fields
                    .iter()
                    .for_each(|(name, ty)| describe_type(&format!("{path}.{name}"), ty, "", lines)),
                None => describe_type(&format!("{path}.*"), inner, "", lines),
            }
        }
    }
}

fn describe_block(path: &str, block: &Value, lines: &mut BTreeSet<String>) {
    lines.insert(path.to_owned());
    for (name, attribute) in members(&block["attributes"]) {
        let flags = [
            "required",
            "optional",
            "computed",
            "sensitive",
            "write_only",
        ];
        let flags: String = flags
            .iter()
            .filter(|flag| attribute[**flag] == true)
            .map(|flag| format!(" {flag}"))
            .collect();
        describe_type(&format!("{path}.{name}"), &attribute["type"], &flags, lines);
    }
    for (name, nested) in members(&block["block_types"]) {
        let required = if nested["min_items"].is_null() {
            ""
        } else {
            " required"
        };
        lines.insert(format!(
            "{path}.{name} {} block{required}",
            text(&nested["nesting_mode"])
        ));
        describe_block(&format!("{path}.{name}"), &nested["block"], lines);
    }
}

fn the_schema_only_grows(cx: &Context) -> Result<()> {
    let (schema, mut now, file) = (schema(cx)?, BTreeSet::new(), folder().join("schema.txt"));
    describe_block("provider", &schema["provider"]["block"], &mut now);
    for kind in ["resource", "data_source", "ephemeral_resource"] {
        for (name, it) in members(&schema[format!("{kind}_schemas")]) {
            describe_block(&format!("{kind}.{name}"), &it["block"], &mut now);
        }
    }
    for (name, function) in members(&schema["functions"]) {
        describe_type(
            &format!("function.{name}"),
            &function["return_type"],
            "",
            &mut now,
        );
        now.insert(format!(
            "function.{name}({})",
            items(&function["parameters"])
                .map(|it| it["type"].clone())
                .collect::<Value>()
        ));
    }
    let released: BTreeSet<_> = fs::read_to_string(&file)?
        .lines()
        .map(str::to_owned)
        .collect();
    let is_demand = |line: &&String| {
        line.contains(" required")
            && line
                .rsplit_once('.')
                .is_some_and(|(parent, _)| released.contains(parent))
    };
    let broken: Vec<_> = released
        .difference(&now)
        .filter(|line| !now.contains(&line.replace(" required", " optional")))
        .chain(now.difference(&released).filter(is_demand))
        .collect();
    ensure!(
        broken.is_empty(),
        "these were removed, changed or newly required: {broken:#?}"
    );
    if is_recording() {
        return Ok(fs::write(
            file,
            now.iter()
                .map(|line| format!("{line}\n"))
                .collect::<String>(),
        )?);
    }
    ensure!(
        now == released,
        "run `make snapshots` to record {:#?}",
        now.difference(&released)
    );
    Ok(())
}

/// The leaves of a value, wherever in it they are, since an upgrader may move them.
fn leaves(value: &Value) -> BTreeSet<String> {
    match value {
        Value::Null => BTreeSet::new(),
        Value::Array(elements) => elements.iter().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values().flat_map(leaves).collect(),
        // A text of `objects`, which is YAML in format 0 and JSON since.
        Value::String(text) if let Ok(fields @ Value::Object(_)) = serde_saphyr::from_str(text) => {
            leaves(&fields)
        }
        leaf => [leaf.to_string()].into(),
    }
}

fn stored_states_open_whole_and_replace_nothing(cx: &Context) -> Result<()> {
    let mut missing: BTreeSet<_> = members(&schema(cx)?["resource_schemas"])
        .map(|(name, _)| name.clone())
        .collect();
    let files = fs::read_dir(folder())?.flatten().map(|entry| entry.path());
    for file in files.filter(|file| {
        file.extension()
            .is_some_and(|extension| extension == "json")
    }) {
        let stored: Value = serde_json::from_slice(&fs::read(&file)?)?;
        missing.remove(text(&stored["type"]));
        opens(cx, &stored).with_context(|| file.display().to_string())?;
    }
    ensure!(
        missing.is_empty(),
        "run `make snapshots` to store a state of {missing:?}"
    );
    Ok(())
}

fn opens(cx: &Context, stored: &Value) -> Result<()> {
    // Without a refresh nothing connects.
    let authority = Certificates::new()?.authority;
    let [east, west] = [("east", 1), ("west", 2)].map(|(name, port)| {
        Access::new(
            name,
            &format!("https://127.0.0.1:{port}"),
            &authority,
            "unused",
        )
    });
    let firewall = [
        ("URL", "https://127.0.0.1:3"),
        ("API_KEY", "unused"),
        ("API_SECRET", "unused"),
    ];
    let ws = firewall
        .iter()
        .fold(cx.workspace_on(&east)?, |ws, (name, value)| {
            ws.env(&format!("HARMONY_OPNSENSE_{name}"), value)
        });
    if stored["type"] == "harmony_postgres_failover" {
        ws.connect(&[&east, &west])?;
    }
    if stored["type"] == "harmony_image" {
        ws.file("shop/Dockerfile", "FROM scratch\n")?;
    }
    let resource = json!({
        "mode": "managed", "type": stored["type"], "name": stored["name"],
        "provider": format!("provider[\"{SOURCE}/harmony\"]"), "instances": [stored["instance"]],
    });
    let state = json!({ "version": 4, "terraform_version": "1.11.0", "serial": 1, "lineage": "released", "resources": [resource] });
    ws.file("terraform.tfstate", state.to_string())?;
    ws.write(
        items(&stored["config"])
            .map(|line| format!("{}\n", text(line)))
            .collect::<String>(),
    )?;
    ws.run(&["plan", "-refresh=false", "-out=plan"])?;
    let change =
        ws.run(&["show", "-json", "plan"])?.json()?["resource_changes"][0]["change"].take();
    ensure!(
        ["no-op", "update"].contains(&text(&change["actions"][0])),
        "it plans {}",
        change["actions"]
    );
    let (kept, had) = (
        leaves(&change["before"]),
        leaves(&stored["instance"]["attributes"]),
    );
    ensure!(had.is_subset(&kept), "it lost {:?}", had.difference(&kept));
    Ok(())
}
