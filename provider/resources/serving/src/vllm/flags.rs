//! The command line of `vllm serve`: what the typed arguments become, and what `extra_args` may not say.
//!
//! Its parser takes `_` for `-`, any unambiguous abbreviation, `--no-` before a switch and `--flag.key=value`.
//! No other flag of vLLM's is a prefix of one named here, so every prefix can count as the flag itself.

use super::Vllm;
use super::render::PORT;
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

/// Beside tensor parallelism, each of these multiplies the GPUs that a replica needs.
const PARALLELISM: [&[&str]; 3] = [
    &["--pipeline-parallel-size", "-pp"],
    &["--data-parallel-size", "-dp"],
    &["--prefill-context-parallel-size", "-pcp"],
];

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

pub fn parallelism_fits(
    gpus: &u32,
    tensor: &Option<u32>,
    words: &[String],
) -> Result<(), Diagnostic> {
    let size = |names: &[&str]| {
        value(words, names)
            .and_then(|size| size.parse::<u32>().ok())
            .unwrap_or(1)
    };
    let (tensor, others) = (
        tensor.unwrap_or(*gpus),
        PARALLELISM
            .map(size)
            .into_iter()
            .fold(1, u32::saturating_mul),
    );
    let needed = tensor.saturating_mul(others);
    // Without GPUs the workers are processes on the CPU.
    if needed <= *gpus || *gpus == 0 {
        return Ok(());
    }
    let detail = format!(
        "Tensor parallelism of {tensor} times other parallelism of {others} needs {needed} GPUs for each replica, and \
         `gpus` is {gpus}. Raise `gpus`, or set a lower `tensor_parallel_size`."
    );
    let argument = if others > 1 {
        "extra_args"
    } else {
        "tensor_parallel_size"
    };
    Err(Diagnostic::error("The parallelism exceeds gpus", detail).at(argument))
}

/// The container's arguments.
pub fn command_line(vllm: &Vllm) -> Vec<String> {
    fn flag(name: &str, value: &Option<impl ToString>) -> Option<String> {
        value
            .as_ref()
            .map(|value| format!("--{name}={}", value.to_string()))
    }
    let typed = [
        Some(vllm.model.to_string()),
        flag("port", &Some(PORT)),
        flag("revision", &vllm.revision),
        flag("served-model-name", &vllm.served_model_name),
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
    typed
        .into_iter()
        .flatten()
        .chain(vllm.extra_args.iter().cloned())
        .collect()
}

/// Whether an element is one that [`command_line`] makes from a typed argument, and so is no free-form value.
pub fn is_typed(word: &str) -> bool {
    let flag = word.split('=').next();
    TYPED
        .iter()
        .any(|typed| Some(typed.names[0]) == flag && !typed.argument.ends_with("_wo"))
}
