//! Wrong arguments.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![each_wrong_setting_is_named, each_wrong_secret_is_named]
}

const SHARED: [(&str, &str); 19] = [
    (
        r#"replicas = 2;volume {;path = "/a";size = "1Gi";}"#,
        "ReadWriteOnce",
    ),
    (
        r#"replicas = 2;volume {;path = "/a";claim_name = "a";}"#,
        "ReadWriteOnce",
    ),
    (r#"volume {;path = "/a";}"#, "exactly one"),
    (
        r#"volume {;path = "/a";size = "1Gi";secret = "s";}"#,
        "exactly one",
    ),
    (r#"volume {;path = "/a";size = "10";}"#, "Give a unit"),
    (r#"volume {;path = "a";secret = "s";}"#, "absolute path"),
    (
        r#"volume {;path = "/a-b";size = "1Gi";};volume {;path = "/a/b";size = "1Gi";}"#,
        "Another volume",
    ),
    (
        r#"config_files = { "/a" = "" };volume {;path = "/a";secret = "s";}"#,
        "Something else is mounted",
    ),
    (r#"config_files = { "/a" = "", "/a/b" = "" }"#, "below /a"),
    (r#"config_files = { "/etc/../a" = "" }"#, "absolute path"),
    (
        r#"config_files = { "/a" = format("%1000000s", ""), "/b" = format("%50000s", "") }"#,
        "1 MiB",
    ),
    (
        r#"env = { A = "" };secret_env {;name = "A";secret = "s";key = "k";}"#,
        "set twice",
    ),
    (
        r#"derived_env = { A = "$(TYPO)" }"#,
        "No variable is called TYPO",
    ),
    (
        r#"env = { C = "" };derived_env = { A = "$(B)", B = "$(C)" }"#,
        "in `derived_env` itself",
    ),
    (
        r#"pod_labels = { "app.kubernetes.io/name" = "x" }"#,
        "finds the pods",
    ),
    (
        r#"pod_patch = "metadata: {labels: {app.kubernetes.io/name: x}}""#,
        "selector",
    ),
    (
        r#"pod_patch = "containers: [{name: CONTAINER, ports: [{name: http, containerPort: 1}]}]""#,
        "port called",
    ),
    (
        r#"pod_patch = "containers: [{name: CONTAINER, readinessProbe: {httpGet: {port: 1}}}]""#,
        "readinessProbe",
    ),
    (
        r#"pod_patch = "containers: [{name: shop, tty: true}]""#,
        "own container is called",
    ),
];

const WEBAPP_ONLY: [(&str, &str); 10] = [
    ("autoscale {;max = 2;}", "cpu_request"),
    ("autoscale {;min = 3;max = 2;}", "below `min`"),
    ("replicas = 2;autoscale {;max = 2;}", "Remove `replicas`"),
    (
        r#"autoscale {;max = 2;};volume {;path = "/a";size = "1Gi";}"#,
        "ReadWriteOnce",
    ),
    ("before_rollout {;}", "Set `args` or `command`"),
    (r#"dns = "a.test";aliases = ["a.test"]"#, "own host"),
    (r#"expose = false;aliases = ["a.test"]"#, "`expose = false`"),
    (r#"expose_kind = "gateway""#, "name of the Gateway"),
    (
        r#"gateway_name = "g""#,
        "is for `expose_kind = \"gateway\"`",
    ),
    (
        r#"expose_kind = "route";tls_secret = "t""#,
        "is for `expose_kind = \"ingress\"`",
    ),
];

const MODEL_ONLY: [(&str, &str); 4] = [
    (
        r#"hf_token_wo_version = 1;secret_env {;name = "HF_TOKEN";secret = "s";key = "k";}"#,
        "set twice",
    ),
    (
        r#"volume {;path = "/cache";secret = "s";}"#,
        "Something else is mounted",
    ),
    (
        r#"volume {;path = "/a";name = "cache";size = "1Gi";}"#,
        "claim of its own",
    ),
    (
        r#"secret_env {;name = "VLLM_API_KEY";secret = "s";key = "k";}"#,
        "api_key_secret",
    ),
];

fn each_wrong_setting_is_named(cx: &Context) -> Result<()> {
    let model = r#"model = "a/b";cache {;ephemeral = true;}"#;
    for (kind, own, container, more) in [
        (
            "harmony_webapp",
            r#"image = "i:1""#,
            "app",
            &WEBAPP_ONLY[..],
        ),
        ("harmony_vllm_deployment", model, "vllm", &MODEL_ONLY),
    ] {
        let cases = SHARED.iter().chain(more).map(|(arguments, cause)| {
            let arguments = arguments.replace("CONTAINER", container);
            (
                format!(r#"name = "a";namespace = "a";{own};{arguments}"#),
                *cause,
            )
        });
        cx.workspace()?
            .expect_invalid(kind, &Vec::from_iter(cases))?;
    }
    Ok(())
}

fn each_wrong_secret_is_named(cx: &Context) -> Result<()> {
    let login = r#"registry {;host = "r.test";username = "u";password_wo = "p";}"#;
    let cases = [
        (
            r#"data_wo = { a = "1" }"#.to_owned(),
            "Missing data_wo_version",
        ),
        (
            r#"data_wo_version = 1;data_wo = { "a/b" = "1" }"#.to_owned(),
            "is not valid",
        ),
        (
            r#"data_wo_version = 1;data_wo = { a = "1" };generate = ["a"]"#.to_owned(),
            "set twice",
        ),
        (
            r#"data_wo_version = 1;data_base64_wo = { a = "!" }"#.to_owned(),
            "not base64",
        ),
        (r#"peer_clusters = ["west"]"#.to_owned(), "which is empty"),
        (
            format!("data_wo_version = 1;{login};{login}"),
            "Another block has that host",
        ),
    ];
    let cases = cases.map(|(it, cause)| (format!(r#"name = "a";namespace = "a";{it}"#), cause));
    cx.workspace()?.expect_invalid("harmony_secret", &cases)
}
