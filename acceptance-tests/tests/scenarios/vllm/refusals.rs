//! What is refused before anything is sent. One run of the CLI judges a whole table.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        each_wrong_argument_is_refused_where_it_stands: both,
        near_misses_are_accepted,
        a_wrong_value_that_is_unknown_at_plan_is_refused_before_any_write,
    ]
}

/// Arguments, with `;` for a line break, and those of which the error has to point at one.
const WRONG: &[(&str, &str)] = &[
    (r#"name = "Chat""#, "name"),
    (r#"name = "7b""#, "name"),
    (r#"name = "a.b""#, "name"),
    (r#"name = """#, "name"),
    (
        r#"name = "a234567890123456789012345678901234567890123456789012345678901234""#,
        "name",
    ),
    (r#"namespace = "my_models""#, "namespace"),
    (r#"model = """#, "model"),
    (r#"model = "--help""#, "model"),
    (r#"image = """#, "image"),
    (r#"labels = { "bad key" = "a" }"#, "labels"),
    (r#"labels = { a = "bad value" }"#, "labels"),
    (
        r#"labels = { "terraform-provider-harmony/owner" = "me" }"#,
        "labels",
    ),
    (r#"annotations = { "a/b/c" = "d" }"#, "annotations"),
    (r#"node_selector = { a = "RTX 5090" }"#, "node_selector"),
    (r#"env = { "A=B" = "c" }"#, "env"),
    (
        r#"env = { VLLM_API_KEY = "" };require_api_key = true"#,
        "env",
    ),
    ("gpus = -1", "gpus"),
    ("gpus = 1.5", "gpus"),
    ("replicas = -1", "replicas"),
    (
        "replicas = 99999999999;cache {;ephemeral = true;}",
        "replicas",
    ),
    ("max_model_len = 0", "max_model_len"),
    ("gpu_memory_utilization = 0", "gpu_memory_utilization"),
    ("gpu_memory_utilization = 1.01", "gpu_memory_utilization"),
    (r#"shm_size = "2GB""#, "shm_size"),
    (r#"startup_timeout = "soon""#, "startup_timeout"),
    (r#"timeouts {;create = "10";}"#, "create"),
    (r#"resources {;cpu_request = "two";}"#, "cpu_request"),
    (r#"resources {;memory_request = "-1Gi";}"#, "memory_request"),
    (
        r#"resources {;cpu_request = "2";cpu_limit = "1999m";}"#,
        "cpu_limit cpu_request",
    ),
    (
        r#"resources {;memory_request = "1Gi";memory_limit = "1G";}"#,
        "memory_limit memory_request",
    ),
    (r#"cache {;size = "50 Gi";}"#, "size"),
    (r#"cache {;size = "0";}"#, "size"),
    (r#"cache {;access_mode = "ReadOnlyMany";}"#, "access_mode"),
    (
        r#"cache {;claim_name = "models";ephemeral = true;}"#,
        "claim_name ephemeral",
    ),
    ("replicas = 2", "replicas"),
    (
        r#"replicas = 2;cache {;access_mode = "ReadWriteOnce";}"#,
        "replicas access_mode",
    ),
    (r#"toleration {;key = "a";effect = "Never";}"#, "effect"),
    (
        r#"toleration {;key = "a";operator = "Exists";value = "b";}"#,
        "value operator",
    ),
    (r#"expose {;kind = "nodeport";}"#, "kind"),
    (
        r#"expose {;kind = "route";host = "https://a.example.test";}"#,
        "host",
    ),
    (
        r#"expose {;kind = "route";host = "A_b.example.test";}"#,
        "host",
    ),
    (r#"expose {;kind = "ingress";host = "192.0.2.1";}"#, "host"),
    (r#"expose {;kind = "ingress";}"#, "expose kind"),
    (
        r#"expose {;kind = "gateway";host = "a.example.test";}"#,
        "expose kind",
    ),
    (
        r#"expose {;kind = "route";ingress_class = "nginx";}"#,
        "ingress_class",
    ),
    (
        r#"name = "a234567890123456789012345678901234567890";namespace = "b23456789012345678901234567890";expose {;kind = "route";}"#,
        "expose kind name",
    ),
    (r#"hf_token_wo = "a""#, "hf_token_wo"),
    (r#"api_key_wo = "";api_key_wo_version = 1"#, "api_key_wo"),
    (
        r#"api_key_wo = "a";api_key_wo_version = 1;require_api_key = false"#,
        "api_key_wo api_key_wo_version require_api_key",
    ),
    (
        r#"hf_token_wo = "a";hf_token_wo_version = 1;hf_token_secret {;name = "a";key = "b";}"#,
        "hf_token_wo hf_token_wo_version hf_token_secret",
    ),
];

/// `extra_args` that repeat a typed argument, or need more GPUs than the default of one.
const WRONG_EXTRA_ARGS: &[&str] = &[
    "--max-model-len=1",
    "--max-model-len 1",
    "--max_model_len=1",
    "--max-model-l=1",
    "--tensor-parallel-size=2",
    "--tensor-par 2",
    "-tp 2",
    "-tp=2",
    "--pipeline-parallel-size=2",
    "-dp 2",
    "--gpu-memory-utilization=0.5",
    "--device-memory-utilization=0.5",
    "--no-language-model-only",
    "--enable-auto-tool-choice",
    "--tool-call-parser=hermes",
    "--reasoning_parser qwen3",
    "--served-model-name a",
    "--revision=main",
    "--model=other",
    "--port=9000",
    "--api-key=secret",
];

const RIGHT: &[&str] = &[
    "gpus = 0;replicas = 0",
    "gpu_memory_utilization = 1",
    r#"model = "/cache/local-model""#,
    r#"replicas = 2;cache {;access_mode = "ReadWriteMany";}"#,
    "replicas = 2;cache {;ephemeral = true;}",
    r#"resources {;cpu_request = "2000m";cpu_limit = "2";memory_request = "10G";memory_limit = "10Gi";}"#,
    r#"cache {;size = "1e11";}"#,
    r#"toleration {;operator = "Exists";}"#,
    r#"extra_args = ["--model-impl=transformers", "--reasoning-parser-plugin", "p.py", "--max-num-seqs", "8"]"#,
    r#"extra_args = ["--config-format=hf", "--tokenizer-revision=main", "-O3", "--seed", "-1"]"#,
    "extra_args = [];env = {};labels = {};node_selector = {}",
];

/// A resource with these arguments, and whichever required ones they lack.
fn case(label: &str, arguments: &str) -> String {
    let top_level = arguments.split("{;").next().unwrap_or_default();
    let lacks = |name: &&str| {
        !top_level
            .split(';')
            .any(|line| line.starts_with(&format!("{name} = ")))
    };
    let required: String = ["name", "namespace", "model"]
        .into_iter()
        .filter(lacks)
        .map(|name| format!("{name} = \"chat\"\n"))
        .collect();
    block(
        &format!(r#"resource "harmony_vllm_deployment" "{label}""#),
        &[&required, &arguments.replace(';', "\n")],
    )
}

fn each_wrong_argument_is_refused_where_it_stands(cx: &Context) -> Result<()> {
    let extra = WRONG_EXTRA_ARGS.iter().map(|args| {
        (
            format!(
                "extra_args = {}",
                json!(args.split(' ').collect::<Vec<_>>())
            ),
            "extra_args",
        )
    });
    let table = WRONG
        .iter()
        .map(|(arguments, at)| (arguments.to_string(), *at))
        .chain(extra);
    let table = table.map(|(arguments, at)| (arguments, acceptance_tests::Refused::At(at)));
    cx.workspace()?
        .expect_refused(table, |label, arguments| case(label, arguments))
}

fn near_misses_are_accepted(cx: &Context) -> Result<()> {
    let hcl: String = RIGHT
        .iter()
        .enumerate()
        .map(|(index, arguments)| case(&format!("case{index}"), arguments))
        .collect();
    cx.workspace()?
        .write(hcl)?
        .run(&["plan"])?
        .says(&[&format!("{} to add", RIGHT.len())])
        .map(drop)
}

fn a_wrong_value_that_is_unknown_at_plan_is_refused_before_any_write(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.ws.file(
        "late.tf",
        block(
            r#"resource "terraform_data" "late""#,
            &[r#"input = "--port=9000""#],
        ),
    )?;
    chat.write("extra_args = [terraform_data.late.output]")?
        .run(&["plan"])?;
    chat.ws
        .fails(&["apply"])?
        .complains(&[": extra_args = ", "--port"])?;
    let writes = chat.proxy.take_writes();
    assert!(writes.is_empty(), "{writes:?}");
    Ok(())
}
