//! `harmony_image`. Every image starts from `scratch`, so no builder pulls.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use acceptance_tests::node::run;
use acceptance_tests::process::tool;
use acceptance_tests::{items, quoted};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        shared_lifecycle: both,
        only_what_the_builder_would_see_changes_the_plan,
        buildah_takes_arguments_a_target_a_platform_and_secrets,
        podman_takes_arguments_a_target_a_platform_and_secrets,
        a_failed_or_interrupted_build_changes_nothing,
        a_cargo_project_gets_a_containerfile,
        each_wrong_image_is_named,
    ]
}

const ADDRESS: &str = "harmony_image.shop";
const COPY_ALL: &str = "FROM scratch\nCOPY . /\n";
const WITH_SHELL: &str =
    "FROM scratch AS shell\nCOPY busybox /bin/\nRUN [\"/bin/busybox\", \"--install\", \"/bin\"]\n";

struct Project {
    registry: Registry,
    ws: Workspace,
}

impl Project {
    /// With these files in the folder `shop`.
    fn new(cx: &Context, files: &[(&str, &str)]) -> Result<Self> {
        let registry = Registry::start()?;
        let ws = cx.workspace()?.on_registry(&registry)?;
        for (name, content) in files {
            ws.file(&format!("shop/{name}"), content)?;
        }
        Ok(Self { registry, ws })
    }

    /// Its Containerfile is [`WITH_SHELL`] and then `rest`.
    fn with_shell(cx: &Context, rest: &str) -> Result<Self> {
        let project = Self::new(cx, &[("Containerfile", &format!("{WITH_SHELL}{rest}"))])?;
        fs::copy(tool("busybox")?, project.ws.dir().join("shop/busybox"))?;
        Ok(project)
    }

    fn config(&self, arguments: &str) -> String {
        let place = format!(
            r#"context = "shop";repository = "{}/shop""#,
            self.registry.host
        );
        block(ADDRESS, &format!("{place};{arguments}"))
    }

    fn write(&self, arguments: &str) -> Result<&Workspace> {
        self.ws.write(self.config(arguments))
    }

    fn digest(&self) -> Result<String> {
        Ok(text(&self.ws.resource(ADDRESS)?["digest"]).to_owned())
    }

    fn blob(&self, digest: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&fs::read(
            self.registry.blob(digest),
        )?)?)
    }

    fn image_config(&self) -> Result<Value> {
        self.blob(text(&self.blob(&self.digest()?)?["config"]["digest"]))
    }

    /// What `tar` prints for the last layer with these options.
    fn last_layer(&self, options: &[&str]) -> Result<String> {
        let manifest = self.blob(&self.digest()?)?;
        let layer = items(&manifest["layers"]).last().unwrap_or(&Value::Null);
        let file = self.registry.blob(text(&layer["digest"]));
        run(
            Command::new("tar").arg("--file").arg(file).args(options),
            "",
        )
    }
}

fn shared_lifecycle(cx: &Context) -> Result<()> {
    let project = Project::new(cx, &[("Dockerfile", COPY_ALL), ("a", "one")])?;
    let (registry, ws) = (&project.registry, project.write("")?);
    ws.apply()?;
    let first = project.digest()?;
    assert_eq!(
        ws.resource(ADDRESS)?["reference"],
        format!("{}/shop@{first}", registry.host)
    );
    assert_eq!(project.last_layer(&["-xO", "a"])?, "one");
    assert_eq!(registry.tags("shop"), json!({}));
    ws.expect_no_changes()?;

    project.write(r#"tags = ["v1"]"#)?;
    assert_eq!(ws.plan()?.change(ADDRESS)["after"]["digest"], first);
    ws.run(&["apply", Plan::FILE])?;
    assert_eq!(registry.tags("shop"), json!({ "v1": first }));
    released::keep(ws, ADDRESS, &project.config(r#"tags = ["v1"]"#))?;

    // Another checkout imports it, and then builds something else under the same tag.
    let second = cx.workspace()?.on_registry(registry)?;
    second.file("shop/Dockerfile", COPY_ALL)?;
    second.file("shop/a", "one")?;
    expect_import(ws, &second, ADDRESS, &format!("{}/shop", registry.host))?;
    second.file("generated.tf", "")?;
    second.file("shop/a", "two")?;
    second.write(project.config(r#"tags = ["v1"]"#))?.apply()?;
    assert_ne!(registry.tags("shop")["v1"], first);
    ws.apply()?.says(&["1 changed"])?;
    assert_eq!(registry.tags("shop"), json!({ "v1": first }));

    registry.empty("shop")?;
    ws.apply()?.says(&["1 added"])?;
    let rebuilt = project.digest()?;
    ws.destroy()?;
    assert_eq!(registry.digests("shop"), [rebuilt]);
    Ok(())
}

fn only_what_the_builder_would_see_changes_the_plan(cx: &Context) -> Result<()> {
    let files = [
        ("Containerfile", COPY_ALL),
        ("Dockerfile", "not this one"),
        (".dockerignore", "*.md\n!KEPT.md\nbuild"),
        ("KEPT.md", ""),
        ("run", ""),
    ];
    let project = Project::new(cx, &files)?;
    let (ws, folder) = (project.write("")?, project.ws.dir().join("shop"));
    for ignored in ["README.md", "build/a", "terraform.tfstate"] {
        ws.file(&format!("shop/{ignored}"), "first")?;
    }
    symlink("/nowhere", folder.join("link"))?;
    ws.apply()?;
    let listed = project.last_layer(&["-t"])?;
    assert_eq!(
        Vec::from_iter(listed.lines()),
        [
            ".dockerignore",
            "Containerfile",
            "Dockerfile",
            "KEPT.md",
            "link",
            "run"
        ]
    );

    for ignored in ["README.md", "build/b", "terraform.tfstate"] {
        ws.file(&format!("shop/{ignored}"), "second")?;
    }
    ws.file("shop/run", "")?;
    fs::set_permissions(folder.join("run"), fs::Permissions::from_mode(0o664))?;
    ws.set_env("PATH", "");
    ws.expect_no_changes()?;

    let mut checksums = vec![ws.resource(ADDRESS)?["checksum"].take()];
    let changes: [&dyn Fn() -> std::io::Result<()>; 4] = [
        &|| fs::write(folder.join("KEPT.md"), "a"),
        &|| fs::set_permissions(folder.join("run"), fs::Permissions::from_mode(0o755)),
        &|| fs::rename(folder.join("run"), folder.join("start")),
        &|| fs::remove_file(folder.join("link")),
    ];
    for change in changes {
        change()?;
        let planned = ws
            .plan()?
            .expect(ADDRESS, &["update"])?
            .change(ADDRESS)
            .clone();
        assert_eq!(planned["after_unknown"]["reference"], true);
        assert!(!checksums.contains(&planned["after"]["checksum"]));
        checksums.push(planned["after"]["checksum"].clone());
    }
    ws.fails(&["apply", Plan::FILE])?
        .complains(&["no buildah, podman or docker on PATH"])?;

    ws.set_env("PATH", std::env::var("PATH")?);
    ws.plan()?;
    ws.file("shop/late", "")?;
    ws.fails(&["apply", Plan::FILE])?
        .complains(&["changed since the plan"])?;
    assert_eq!(project.registry.digests("shop").len(), 1);
    Ok(())
}

fn takes_arguments_a_target_a_platform_and_secrets(cx: &Context, builder: &str) -> Result<()> {
    let rest = "FROM shell AS wanted\nARG WORDS\n\
        RUN --mount=type=secret,id=token printf '%s %s' \"$WORDS\" \"$(wc -c </run/secrets/token)\" >/out\n\
        FROM scratch AS foreign\nCOPY Containerfile /\n\
        FROM shell\nRUN false\n";
    let project = Project::with_shell(cx, rest)?;
    let ws = &project.ws;
    ws.file("token.tf", "variable \"token\" {\nephemeral = true\n}\n")?;
    let words = r#"a b,c=$(id) "d" `e`"#;
    let build = |token: &str, version: u32| -> Result<String> {
        ws.set_env("TF_VAR_token", token);
        let arguments = format!(
            r#"builder = "{builder}";target = "wanted";build_args = {{ WORDS = {} }}
               build_secrets_wo = {{ token = var.token }};build_secrets_wo_version = {version}"#,
            quoted(words)
        );
        project.write(&arguments)?.plan()?;
        ws.run(&["apply", Plan::FILE])?;
        project.last_layer(&["-xO", "out"])
    };
    ws.trace(true);
    assert_eq!(build("secret-one", 1)?, format!("{words} 10"));
    assert_eq!(build("secret-number-two", 2)?, format!("{words} 17"));
    for (place, record) in ws.records()? {
        assert!(
            !record.contains("secret-n") && !record.contains(PASSWORD),
            "{place}"
        );
    }
    ws.trace(false);

    let foreign = format!(r#"builder = "{builder}";target = "foreign";platform = "linux/s390x""#);
    project.write(&foreign)?.apply()?;
    assert_eq!(project.image_config()?["architecture"], "s390x");
    Ok(())
}

fn buildah_takes_arguments_a_target_a_platform_and_secrets(cx: &Context) -> Result<()> {
    takes_arguments_a_target_a_platform_and_secrets(cx, "buildah")
}

fn podman_takes_arguments_a_target_a_platform_and_secrets(cx: &Context) -> Result<()> {
    takes_arguments_a_target_a_platform_and_secrets(cx, "podman")
}

fn a_failed_or_interrupted_build_changes_nothing(cx: &Context) -> Result<()> {
    let project = Project::with_shell(cx, "COPY step /\nRUN --mount=type=secret,id=t sh /step\n")?;
    let arguments =
        r#"tags = ["v1"];build_secrets_wo = { t = "a-build-token" };build_secrets_wo_version = 1"#;
    let ws = project.write(arguments)?;
    ws.file("shop/step", "")?;
    ws.apply()?;
    let (state, tags) = (ws.resource(ADDRESS)?, project.registry.tags("shop"));

    ws.file(
        "shop/step",
        "seq 1001 1100; echo \"refused $(cat /run/secrets/t)\"; exit 7",
    )?;
    ws.fails(&["apply"])?
        .complains(&["has failed", "1100", "refused (masked)", "exit status 7"])?
        .omits(&["a-build-token", "1001\n"])?;

    let duration = format!("600.{}", std::process::id());
    ws.file("shop/step", format!("exec sleep {duration}"))?;
    let is_running = || {
        let mut processes = fs::read_dir("/proc").into_iter().flatten().flatten();
        processes.any(|it| {
            fs::read_to_string(it.path().join("cmdline")).is_ok_and(|it| it.contains(&duration))
        })
    };
    let mut apply = ws.spawn(&["apply"])?;
    apply.until("the step to run", || Ok(is_running().then_some(())))?;
    apply.interrupted()?;
    acceptance_tests::eventually("the step to end", || Ok((!is_running()).then_some(())))?;
    assert_eq!(
        (ws.resource(ADDRESS)?, project.registry.tags("shop")),
        (state, tags)
    );
    Ok(())
}

/// The base image has a script for `cargo`, which makes a program of each word in `programs` and notes its arguments there.
fn a_cargo_project_gets_a_containerfile(cx: &Context) -> Result<()> {
    let project = Project::with_shell(cx, "COPY --chmod=755 cargo /bin/\n")?;
    let cargo = "#!/bin/sh\nset -e; test ! -e target; mkdir -p /target/release; touch /target/release/a.d\n\
        for name in $(cat programs); do echo \"$*\" >/target/release/$name; chmod +x /target/release/$name; done";
    let ws = &project.ws;
    ws.file("shop/cargo", cargo)?;
    project.write("")?.apply()?;
    let base = run(ws.tool("buildah")?.args(["images", "--quiet"]), "")?;

    fs::remove_dir_all(ws.dir().join("shop"))?;
    for file in ["Cargo.toml", "Cargo.lock", "target/debug/a"] {
        ws.file(&format!("shop/{file}"), "")?;
    }
    ws.file("shop/programs", "one two")?;
    let arguments = format!(
        r#"build_args = {{ BUILD_IMAGE = "{}", RUNTIME_IMAGE = "scratch", BIN = "one" }}"#,
        base.trim()
    );
    project
        .write(&arguments)?
        .fails(&["apply"])?
        .complains(&["Cargo built 2 programs"])?;
    ws.file("shop/programs", "one")?;
    ws.apply()?;
    assert_eq!(
        project.last_layer(&["-xO", "usr/local/bin/app"])?,
        "build --release --target-dir /target --locked --bin one\n"
    );
    let config = project.image_config()?["config"].take();
    assert_eq!(
        [&config["Entrypoint"][0], &config["User"]],
        ["/usr/local/bin/app", "65532"]
    );
    Ok(())
}

fn each_wrong_image_is_named(cx: &Context) -> Result<()> {
    use acceptance_tests::Refused::Saying;
    let ws = cx.workspace()?;
    ws.file("shop/Containerfile", COPY_ALL)?;
    ws.file("empty/a", "")?;
    let cases = [
        (r#"repository = "shop""#, "registry's host"),
        (r#"repository = "r.test/shop:1""#, "tag or digest"),
        (r#"context = "typo""#, "no folder typo"),
        (r#"context = "empty""#, "Nothing to build"),
        (r#"containerfile = "typo""#, "no file shop/typo"),
        (r#"platform = "linux/amd64,linux/arm64""#, "one platform"),
        (r#"tags = ["a/b"]"#, "is not valid"),
        (r#"build_args = { "A=B" = "" }"#, "is not valid"),
        (
            r#"build_secrets_wo = { a = "b" }"#,
            "Missing build_secrets_wo_version",
        ),
        ("build_secrets_wo_version = 1", "Missing build_secrets_wo"),
    ];
    ws.expect_refused(
        cases.map(|(case, cause)| (case, Saying(cause))),
        |label, case| {
            let usual = [r#"context = "shop""#, r#"repository = "r.test/shop""#];
            let others = usual
                .into_iter()
                .filter(|it| it.split(' ').next() != case.split(' ').next());
            let lines: Vec<_> = others.chain([*case]).collect();
            block(&format!("harmony_image.{label}"), &lines.join(";"))
        },
    )
}
