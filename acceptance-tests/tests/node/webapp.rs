//! `harmony_webapp` on a real kubelet.

use acceptance_tests::node::BUSYBOX;
use acceptance_tests::{block, quoted, retry, text};
use anyhow::Result;

use crate::scenario::{Scenario, ensure_eq};

const ADDRESS: &str = "harmony_webapp.shop";

pub fn answers_a_request_and_serves_on_through_a_failed_change(s: &Scenario) -> Result<()> {
    s.kubectl(&[
        "create",
        "secret",
        "generic",
        "db",
        "--from-literal=password=swordfish",
    ])?;
    let config = |script: &str| {
        let arguments = format!(
            r#"name = "shop";namespace = "{}";image = "{BUSYBOX}";dns = "shop.example.test";replicas = 2;health_path = "/"
               command = ["sh", "-c", {}];env = {{ GREETING = "$(HOME) costs $$5" }};secret_env {{;name = "PASSWORD";secret = "db";key = "password";}}"#,
            s.namespace,
            quoted(script)
        );
        block(ADDRESS, &arguments)
    };
    s.workspace
        .write(config(r#"echo "$(id -u) $GREETING $PASSWORD" >/tmp/index.html && exec httpd -f -p 8080 -h /tmp"#))?
        .apply()?;
    let url = s.workspace.resource(ADDRESS)?["internal_url"].take();
    let answers = || {
        retry(|| {
            ensure_eq(
                s.node.kubectl(&[
                    "exec",
                    "client",
                    "--",
                    "timeout",
                    "5",
                    "wget",
                    "-qO-",
                    text(&url),
                ])?,
                "65532 $(HOME) costs $$5 swordfish\n",
            )
        })
    };
    answers()?;

    let failed = s
        .workspace
        .write(config(r#"echo "cannot sign in with $PASSWORD" && exit 3"#))?
        .fails(&["apply"])?;
    failed
        .complains(&["crash loop", "exit code 3", "cannot sign in with (masked)"])?
        .omits(&["swordfish"])?;
    answers()
}

pub fn keeps_its_volume_and_gets_its_files_and_derived_variables(s: &Scenario) -> Result<()> {
    s.kubectl(&[
        "create",
        "secret",
        "generic",
        "keys",
        "--from-literal=token=t0",
    ])?;
    // Each start adds a line to the volume.
    let script = r#"echo "$(cat /etc/shop.yaml /keys/token) $DSN" >>/data/index.html && exec httpd -f -p 8080 -h /data"#;
    let apply = |file: &str| {
        let arguments = format!(
            r#"name = "shop";namespace = "{}";image = "{BUSYBOX}";expose = false;command = ["sh", "-c", {}]
               config_files = {{ "/etc/shop.yaml" = "{file}" }};env_from_secrets = ["keys"];env = {{ HOST = "$(token)" }}
               derived_env = {{ DSN = "$(token)@$(HOST)/$(SPACE)$$" }}
               volume {{;path = "/data";size = "1Gi";}};volume {{;path = "/keys";secret = "keys";}}
               pod_patch = jsonencode({{ spec = {{ terminationGracePeriodSeconds = 0, containers = [{{ name = "app"
                 env = [{{ name = "SPACE", valueFrom = {{ fieldRef = {{ fieldPath = "metadata.namespace" }} }} }}] }}] }} }})"#,
            s.namespace,
            quoted(script)
        );
        s.workspace.write(block(ADDRESS, &arguments))?.apply()
    };
    apply("one-")?;
    apply("two-")?;
    s.workspace.expect_no_changes()?;
    let lines = ["one", "two"].map(|file| format!("{file}-t0 t0@$(token)/{}$\n", s.namespace));
    ensure_eq(
        s.kubectl(&["exec", "deployment/shop", "--", "cat", "/data/index.html"])?,
        lines.concat(),
    )
}
