//! The command line of `vllm serve`: what the typed arguments become, and what `extra_args` may not say.
//!
//! Its parser takes `_` for `-`, any unambiguous abbreviation, `--no-` before a switch and `--flag.key=value`.
//! No other flag of vLLM's is a prefix of one named here, so every prefix can count as the flag itself.

use super::spec::Runner;
use super::weights::Source;
use super::{Vllm, drain};
use crate::publishing::PORT;
use harmony_engine::types::{Span, Word};
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Path};

/// A flag that an argument of the resource sets.
pub struct Typed {
    /// The usual spelling first.
    pub names: &'static [&'static str],
    pub argument: &'static str,
    pub is_switch: bool,
}

const fn valued(names: &'static [&'static str], argument: &'static str) -> Typed {
    Typed {
        names,
        argument,
        is_switch: false,
    }
}

pub const TYPED: &[Typed] = &[
    valued(&["--model"], "model"),
    valued(&["--revision"], "revision"),
    valued(&["--served-model-name"], "served_model_name"),
    valued(
        &["--tensor-parallel-size", "-tp", "-t"],
        "tensor_parallel_size",
    ),
    valued(&["--max-model-len"], "max_model_len"),
    valued(
        &["--gpu-memory-utilization", "--device-memory-utilization"],
        "gpu_memory_utilization",
    ),
    valued(
        &[
            "--reasoning-parser",
            "--structured-outputs-config.reasoning_parser",
        ],
        "reasoning_parser",
    ),
    valued(&["--tool-call-parser"], "tool_call_parser"),
    Typed {
        names: &["--enable-auto-tool-choice"],
        argument: "tool_call_parser",
        is_switch: true,
    },
    Typed {
        names: &["--language-model-only"],
        argument: "language_model_only",
        is_switch: true,
    },
    valued(&["--api-key"], "api_key_wo"),
    valued(&["--hf-token"], "hf_token_wo"),
    valued(&["--port"], ""),
];

/// Flags that would break what the pod promises.
const BARRED: &[(&[&str], &str)] = &[
    (
        &["--uds", "--grpc", "--headless", "--help", "-h"],
        "The probes and the Service need the HTTP server on its port.",
    ),
    (
        &["--ssl-certfile", "--ssl-keyfile"],
        "The probes and the Service speak plain HTTP. `expose` adds TLS.",
    ),
    (
        &["--config"],
        "A file could set anything, unseen by the plan. Give its settings as arguments.",
    ),
];

/// Flags that an argument sets only if it is used. Otherwise `extra_args` may have them.
const OPTIONAL: [&str; 11] = [
    "--runner",
    "--enable-lora",
    "--max-loras",
    "--max-lora-rank",
    "--lora-modules",
    "--nnodes",
    "--node-rank",
    "--master-addr",
    "--headless",
    "--pipeline-parallel-size",
    drain::FLAG,
];

/// Flags whose values are the elements that follow, and are no secret.
pub const LISTS: [&str; 2] = ["--served-model-name", "--lora-modules"];

/// Whether the element `word` is one of these flags, in any spelling.
pub fn spells(word: &str, names: &[&str]) -> bool {
    let spelled = word.split('=').next().unwrap_or_default();
    if !spelled.starts_with("--") {
        return names.contains(&spelled);
    }
    let (flag, key) = spelled.split_once('.').unwrap_or((spelled, ""));
    let flag = flag.replace('_', "-");
    let flag = flag.strip_prefix("--no-").unwrap_or(&flag[2..]);
    names
        .iter()
        .filter_map(|name| name.strip_prefix("--"))
        .any(|name| {
            let (name, only_key) = name.split_once('.').unwrap_or((name, key));
            !flag.is_empty() && name.starts_with(flag) && key == only_key
        })
}

fn is_long_flag(word: &str) -> bool {
    word.strip_prefix("--")
        .is_some_and(|name| name.starts_with(char::is_alphabetic))
}

/// The value of the flag at `index`, which is after its `=` or in the next element.
fn value_at(words: &[String], index: usize) -> &str {
    words[index]
        .split_once('=')
        .map(|(_, value)| value)
        .or(words.get(index + 1).map(String::as_str))
        .unwrap_or_default()
}

/// The value of the last of these flags among the words.
pub fn value<'a>(words: &'a [String], names: &[&str]) -> Option<&'a str> {
    words
        .iter()
        .rposition(|word| spells(word, names))
        .map(|index| value_at(words, index))
}

/// All values of the last of these flags, for one that takes several.
pub fn values<'a>(words: &'a [String], names: &[&str]) -> Vec<&'a str> {
    let Some(index) = words.iter().rposition(|word| spells(word, names)) else {
        return Vec::new();
    };
    let inline = words[index].split_once('=').map(|(_, value)| value);
    let following = words[index + 1..].iter().map(String::as_str);
    inline
        .into_iter()
        .chain(following.take_while(|it| !it.starts_with('-')))
        .collect()
}

pub fn number(words: &[String], names: &[&str]) -> Option<u32> {
    value(words, names)?.parse().ok()
}

pub fn has(words: &[String], names: &[&str]) -> bool {
    words.iter().any(|word| spells(word, names))
}

/// No message quotes the element, which may be marked sensitive.
pub fn untyped_flags_only(words: &[String]) -> Result<(), Diagnostic> {
    words.iter().enumerate().try_for_each(|(index, word)| {
        let typed = TYPED.iter().find(|typed| spells(word, typed.names));
        let barred =
            BARRED.iter().find_map(|(names, why)| Some((names.iter().find(|name| spells(word, &[name]))?, why)));
        let flag = word.split('=').next().unwrap_or_default();
        let follows_flag = index > 0 && !(words[index - 1].starts_with('-') && words[index - 1].contains('='));
        let detail = match (typed, barred) {
            (Some(typed), _) if typed.argument.is_empty() => format!("This is `--port`, which is always {PORT}."),
            (Some(typed), _) if typed.argument == "tensor_parallel_size" => {
                "This is `--tensor-parallel-size`, which follows `gpus`. Set that, or `tensor_parallel_size`."
                    .to_owned()
            }
            (Some(typed), _) if typed.argument == "served_model_name" && values(&words[index..], typed.names).len() > 1 => return Ok(()),
            (Some(typed), _) if typed.argument == "max_model_len" && matches!(value_at(words, index), "auto" | "-1") => {
                "This is `--max-model-len`. Set `max_model_len = -1` instead.".to_owned()
            }
            (Some(typed), _) => format!("This is `{}`. Set `{}` instead.", typed.names[0], typed.argument),
            (_, Some((name, why))) => format!("This is `{name}`. {why}"),
            _ if spells(word, &["--host"]) && !matches!(value_at(words, index), "::" | "0.0.0.0") => {
                "This is `--host`. The probes and the Service reach the pod only if it is `::` or `0.0.0.0`.".to_owned()
            }
            _ if word.contains('\0') => "An argument cannot hold a NUL character.".to_owned(),
            _ if is_long_flag(word.trim_start()) && flag.contains(char::is_whitespace) => {
                "No shell splits this element at its space. Write \"--flag=value\", or two elements.".to_owned()
            }
            _ if word == "--" || !word.starts_with('-') && !follows_flag => {
                "This is neither a flag nor a flag's value, so vLLM would take it for a second model.".to_owned()
            }
            _ => return Ok(()),
        };
        Err(Diagnostic::error(format!("Invalid extra_args[{index}]"), detail).at(Path::from("extra_args").index(index)))
    })
}

/// Refuses a flag in `extra_args` that an argument sets too.
#[allow(
    clippy::too_many_arguments,
    reason = "a rule names each argument that it reads"
)]
pub fn no_flag_twice(
    words: &[String],
    name: &Option<Word>,
    aliases: &[Word],
    adapters: &BTreeMap<Word, Word>,
    rank: &Option<u32>,
    runner: &Option<Runner>,
    nodes: &u32,
    drain_timeout: &Option<Span>,
) -> Result<(), Diagnostic> {
    let set: [(bool, &str, &[&str]); 7] = [
        (
            name.is_some(),
            "served_model_name",
            &["--served-model-name"],
        ),
        (
            !aliases.is_empty(),
            "served_model_aliases",
            &["--served-model-name"],
        ),
        (
            !adapters.is_empty(),
            "adapters",
            &["--lora-modules", "--enable-lora"],
        ),
        (rank.is_some(), "max_lora_rank", &["--max-lora-rank"]),
        (runner.is_some(), "runner", &["--runner"]),
        (
            *nodes > 1,
            "nodes",
            &["--nnodes", "-n", "--node-rank", "-r", "--master-addr"],
        ),
        (drain_timeout.is_some(), "drain_timeout", &[drain::FLAG]),
    ];
    for (_, argument, names) in set.into_iter().filter(|(is_set, ..)| *is_set) {
        if let Some(index) = words.iter().position(|word| spells(word, names)) {
            let detail = format!("`{argument}` sets this flag too. Remove it here.");
            return Err(
                Diagnostic::error(format!("Invalid extra_args[{index}]"), detail)
                    .at(Path::from("extra_args").index(index)),
            );
        }
    }
    Ok(())
}

/// vLLM's default name is where it loads the model from, which for an image is a path of our choosing.
fn name_flags(vllm: &Vllm) -> Vec<String> {
    let is_image = matches!(Source::of(&vllm.model), Source::Image { .. });
    let needs_name =
        is_image && !has(&vllm.extra_args, &LISTS[..1]) || !vllm.served_model_aliases.is_empty();
    match vllm
        .served_model_name
        .as_ref()
        .or(needs_name.then_some(&vllm.model))
    {
        None => Vec::new(),
        Some(name) if vllm.served_model_aliases.is_empty() => {
            vec![format!("--served-model-name={name}")]
        }
        Some(name) => {
            let names = [name].into_iter().chain(&vllm.served_model_aliases);
            ["--served-model-name".to_owned()]
                .into_iter()
                .chain(names.map(Word::to_string))
                .collect()
        }
    }
}

/// The words with [`OPTIONAL`] flags, which come just before `extra_args`.
pub fn optional_words(vllm: &Vllm, has_defaults: bool) -> Vec<String> {
    let mut words = Vec::from_iter(vllm.runner.map(|it| format!("--runner={}", it.as_str())));
    words.extend(vllm.adapter_flags());
    words.extend(vllm.node_flags());
    words.extend(
        vllm.drain(has_defaults)
            .and_then(|it| it.flag(&vllm.extra_args)),
    );
    words
}

/// The container's arguments. See [`harmony_workload::settings::PodDefaults`] for `has_defaults`.
pub fn command_line(vllm: &Vllm, has_defaults: bool) -> Vec<String> {
    fn flag(name: &str, value: &Option<impl ToString>) -> Option<String> {
        value
            .as_ref()
            .map(|value| format!("--{name}={}", value.to_string()))
    }
    let start = [
        Some(Source::of(&vllm.model).location()),
        flag("port", &Some(PORT)),
        flag("revision", &vllm.revision),
    ];
    let typed = [
        flag(
            "tensor-parallel-size",
            &vllm
                .tensor_parallel_size
                .or(Some(vllm.gpus).filter(|gpus| *gpus > 1)),
        ),
        flag("max-model-len", &vllm.max_model_len),
        flag("gpu-memory-utilization", &vllm.gpu_memory_utilization),
        flag("reasoning-parser", &vllm.reasoning_parser),
        vllm.tool_call_parser
            .as_ref()
            .map(|_| "--enable-auto-tool-choice".to_owned()),
        flag("tool-call-parser", &vllm.tool_call_parser),
        vllm.language_model_only
            .then(|| "--language-model-only".to_owned()),
    ];
    start
        .into_iter()
        .flatten()
        .chain(name_flags(vllm))
        .chain(typed.into_iter().flatten())
        .chain(optional_words(vllm, has_defaults))
        .chain(vllm.extra_args.iter().cloned())
        .collect()
}

/// Whether an element is one that [`command_line`] makes from a typed argument, and so is no free-form value.
pub fn is_typed(word: &str) -> bool {
    let flag = word.split('=').next();
    flag.is_some_and(|it| OPTIONAL.contains(&it))
        || TYPED
            .iter()
            .any(|typed| Some(typed.names[0]) == flag && !typed.argument.ends_with("_wo"))
}
