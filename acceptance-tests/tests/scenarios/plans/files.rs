//! A manifest's `path`.

use base64::prelude::{BASE64_STANDARD, Engine};
use std::fs;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_folder_is_applied_changed_and_destroyed_without_its_files: both,
        secret_values_are_in_no_record_and_their_changes_show,
        a_saved_plan_whose_files_have_changed_is_refused: both,
        going_from_content_to_path_writes_nothing,
        objects_that_exist_are_named_in_the_import_block,
        wrong_files_are_named_and_long_content_is_pointed_to_path,
    ]
}

fn from_path(cx: &Context, path: &str) -> String {
    block(
        MANIFEST,
        &format!(
            r#"namespace = "{}";path = "{path}";wait = false"#,
            cx.namespace
        ),
    )
}

fn config_map(name: &str, value: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{k: {value}}}}}\n"
    )
}

fn secret(value: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: Secret, metadata: {{name: login}}, stringData: {{password: {value}}}}}\n"
    )
}

fn a_folder_is_applied_changed_and_destroyed_without_its_files(cx: &Context) -> Result<()> {
    let ((ws, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    let role = format!(
        "{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: {ns}}}}}"
    );
    ws.file("app/web.yaml", web("replicas: 0", "args: [a]"))?;
    ws.file(
        "app/maps.yml",
        config_map("a", "one") + &config_map("b", "one"),
    )?;
    let as_powershell_saves = format!("\u{feff}{role}\r\n");
    ws.file(
        "app/role.yaml",
        Vec::from_iter(
            as_powershell_saves
                .encode_utf16()
                .flat_map(u16::to_le_bytes),
        ),
    )?;
    ws.file("app/README.md", "Not a manifest.")?;
    ws.write(from_path(cx, "${path.module}/app"))?.apply()?;
    ws.file(
        "app/maps.yml",
        format!(
            "# A comment changes nothing.\n{}{}",
            config_map("a", "one"),
            config_map("b", "one")
        ),
    )?;
    ws.expect_no_changes()?;

    ws.file(
        "app/maps.yml",
        config_map("a", "two") + &config_map("c", "one"),
    )?;
    ws.file("app/web.yaml", web("replicas: 0", ""))?;
    fs::remove_file(ws.dir().join("app/role.yaml"))?;
    ws.apply()?
        .says(&[r#""one" -> "two""#, "args", "1 changed"])?;
    assert_eq!(kubectl.get(kind::CONFIG_MAP, ns, "a")?["data"]["k"], "two");
    assert!(kubectl.find(kind::CONFIG_MAP, ns, "b")?.is_none());
    assert!(
        kubectl
            .find("rbac.authorization.k8s.io/v1/ClusterRole", "", ns)?
            .is_none()
    );
    assert_eq!(
        at(&kubectl.get(kind::DEPLOYMENT, ns, "web")?, CONTAINER)["args"],
        Value::Null
    );
    ws.expect_no_changes()?;

    fs::rename(ws.dir().join("app"), ws.dir().join("moved"))?;
    ws.write(from_path(cx, "moved"))?.apply()?;
    ws.expect_no_changes()?;
    fs::remove_dir_all(ws.dir().join("moved"))?;
    ws.write("")?.apply()?.says(&["1 destroyed"])?;
    assert!(kubectl.find(kind::CONFIG_MAP, ns, "a")?.is_none());
    assert!(kubectl.find(kind::DEPLOYMENT, ns, "web")?.is_none());
    Ok(())
}

fn secret_values_are_in_no_record_and_their_changes_show(cx: &Context) -> Result<()> {
    let ((ws, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    ws.trace(true);
    ws.file("app.yaml", secret("marker-first"))?;
    ws.write(from_path(cx, "app.yaml"))?.apply()?;
    let first = ws.resource(MANIFEST)?;

    ws.file("app.yaml", secret("marker-second"))?;
    ws.plan()?
        .run
        .says(&[r#""(masked, changed)" -> "(masked)""#])?;
    ws.run(&["apply", Plan::FILE])?;
    assert_eq!(kubectl.secret(ns, "login", "password")?, "marker-second");
    assert_eq!(
        ws.resource(MANIFEST)?,
        first,
        "the state depends on the value"
    );

    kubectl.patch(
        kind::SECRET,
        ns,
        "login",
        &json!({ "stringData": { "password": "marker-by-hand" } }),
    )?;
    ws.plan()?.expect(MANIFEST, &["update"])?;
    ws.run(&["apply", Plan::FILE])?;
    assert_eq!(kubectl.secret(ns, "login", "password")?, "marker-second");
    for (place, record) in ws.records()? {
        let is_absent =
            !record.contains("marker-") && !record.contains(&BASE64_STANDARD.encode("marker"));
        ensure!(is_absent, "{place} has a value of the Secret");
    }
    ws.expect_no_changes().map(drop)
}

fn a_saved_plan_whose_files_have_changed_is_refused(cx: &Context) -> Result<()> {
    let ((ws, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    let file = |value: &str, password: &str| {
        ws.file("app.yaml", config_map("a", value) + &secret(password))
    };
    file("one", "first")?;
    ws.write(from_path(cx, "app.yaml"))?.plan()?;
    file("other", "first")?;
    // For a create, only the CLI knows what was planned.
    ws.attempt(&["apply", Plan::FILE])?
        .says(&["inconsistent final plan", "checksum"])?;
    assert!(kubectl.find(kind::CONFIG_MAP, ns, "a")?.is_none());
    ws.apply()?;

    for (value, password, refusal) in [
        ("three", "first", "The files have changed since the plan"),
        ("two", "second", "has changed since the plan"),
    ] {
        file("two", "first")?;
        ws.plan()?;
        file(value, password)?;
        ws.fails(&["apply", Plan::FILE])?.says(&[refusal])?;
        assert_eq!(
            kubectl.get(kind::CONFIG_MAP, ns, "a")?["data"]["k"],
            "other"
        );
        assert_eq!(kubectl.secret(ns, "login", "password")?, "first");
    }
    ws.apply()?.omits(&["have changed"])?;
    assert_eq!(kubectl.secret(ns, "login", "password")?, "second");

    ws.run(&["apply", "-refresh-only"])?;
    file("four", "second")?;
    ws.run(&["apply", "-refresh=false"])?;
    assert_eq!(kubectl.get(kind::CONFIG_MAP, ns, "a")?["data"]["k"], "four");
    Ok(())
}

fn going_from_content_to_path_writes_nothing(cx: &Context) -> Result<()> {
    let ((ws, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    let content = config_map("a", "one") + &secret("marker-first");
    ws.write(manifest(cx, &content))?.apply()?;
    let objects = || {
        anyhow::Ok([
            kubectl.get(kind::CONFIG_MAP, ns, "a")?,
            kubectl.get(kind::SECRET, ns, "login")?,
        ])
    };
    let before = objects()?;
    ws.file("app.yaml", content)?;
    ws.write(from_path(cx, "app.yaml"))?.apply()?;
    assert_eq!(objects()?, before);
    assert!(!ws.state()?.to_string().contains("marker-first"));
    ws.expect_no_changes().map(drop)
}

fn objects_that_exist_are_named_in_the_import_block(cx: &Context) -> Result<()> {
    let ((ws, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    kubectl.namespace(ns)?;
    for name in ["b", "c"] {
        kubectl.create(&json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name, "namespace": ns } }))?;
    }
    ws.file(
        "app.yaml",
        ["a", "b", "c"].map(|name| config_map(name, "one")).concat(),
    )?;
    let id = format!("v1/ConfigMap/{ns}/b,v1/ConfigMap/{ns}/c");
    ws.write(from_path(cx, "app.yaml"))?
        .fails(&["apply"])?
        .says(&[&quoted(&id)])?;
    ws.run(&["import", MANIFEST, &id])?;
    ws.apply()?;
    assert_eq!(kubectl.get(kind::CONFIG_MAP, ns, "c")?["data"]["k"], "one");
    ws.expect_no_changes().map(drop)
}

fn wrong_files_are_named_and_long_content_is_pointed_to_path(cx: &Context) -> Result<()> {
    let ws = cx.workspace()?;
    ws.file("empty/notes.txt", "")?;
    ws.file("latin.yaml", b"a: caf\xe9")?;
    ws.file("twice/a.yaml", config_map("a", "one"))?;
    ws.file("twice/b.yaml", config_map("a", "two"))?;
    ws.file(
        "repeated/web.yaml",
        web("", "env: [{name: A},\n        {name: A}]"),
    )?;
    let slips = [
        secret("marker").replace("stringData", "stringdata"),
        secret("marker").replace(
            "}, stringData: {password: marker}",
            ", stringData: {password: marker}}",
        ),
    ];
    for slip in slips {
        ws.file("slip.yaml", slip)?;
        let run = ws.write(from_path(cx, "slip.yaml"))?.fails(&["plan"])?;
        run.says(&["Secret login, at line 2"])?.omits(&["marker"])?;
    }
    for (path, phrases) in [
        ("missing", ["Cannot read missing", "must exist at plan"]),
        (
            "latin.yaml",
            ["latin.yaml is neither UTF-8", "Save it as UTF-8"],
        ),
        ("empty", ["empty has no file", ".yaml"]),
        (
            "twice",
            ["line 2 of twice/a.yaml", "line 2 of twice/b.yaml"],
        ),
        (
            "repeated",
            [
                "repeated/web.yaml: Deployment web, at line 11",
                "Keep only the last",
            ],
        ),
    ] {
        ws.write(from_path(cx, path))?
            .fails(&["validate"])?
            .says(&phrases)?;
    }
    ws.write(block(MANIFEST, ""))?
        .fails(&["validate"])?
        .says(&["either `content` or `path`"])?;
    let long = config_map("a", "one") + &"# A line.\n".repeat(5000);
    ws.write(manifest(cx, &long))?
        .validate()?
        .says(&["makes plans slow", "`path`"])
        .map(drop)
}
