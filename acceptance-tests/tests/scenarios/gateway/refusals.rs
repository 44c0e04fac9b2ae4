//! Arguments that are wrong whatever the cluster.

use acceptance_tests::{Context, Scenario, scenarios};
use anyhow::Result;

use super::key;

pub fn all() -> Vec<Scenario> {
    scenarios![each_wrong_argument_is_named]
}

fn each_wrong_argument_is_named(cx: &Context) -> Result<()> {
    let model = |id: &str| format!("model {{ deployment = {id:?} }}\n");
    let cases = [
        (
            model("chat"),
            "is not the `id` of a harmony_vllm_deployment",
        ),
        (
            model("Qwen/Qwen3-4B"),
            "is not the `id` of a harmony_vllm_deployment",
        ),
        (
            model("llm/chat") + &model("east/llm/chat"),
            "An earlier `model` block has llm/chat too",
        ),
        (
            key("a", "") + &key("a", ""),
            "An earlier `key` block is called \"a\" too",
        ),
        (key("Team A", ""), "Team A"),
        (key("a", "models = []"), "leave `models` out to allow all"),
        (key("a", "requests_per_minute = 0"), "requests_per_minute"),
        (
            key("a", "previous_generation = 1"),
            "the same as `generation`",
        ),
        (
            "max_request_size = \"8\"".to_owned(),
            "from \"1Ki\" to \"64Mi\"",
        ),
        (
            "max_request_size = \"1Gi\"".to_owned(),
            "from \"1Ki\" to \"64Mi\"",
        ),
        ("timeout = \"0s\"".to_owned(), "Give whole seconds"),
        ("cluster_domain = \"a b\"".to_owned(), "a b"),
    ];
    let cases = cases.map(|(body, phrase)| {
        (
            format!("name = \"llm\"\nnamespace = \"llm\"\n{body}"),
            phrase,
        )
    });
    cx.workspace()?
        .expect_invalid("harmony_llm_gateway", &cases)
}
