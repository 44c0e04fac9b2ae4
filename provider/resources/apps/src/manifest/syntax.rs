//! From YAML or JSON text to values, as kubectl reads it.

use super::parse::{BadText, MOST_OBJECTS};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::Value as Json;
use serde_saphyr::{NonFiniteFloatPolicy, Options, Spanned};

const MOST_ALIASED_NODES: usize = 100_000;
pub const MOST_LEVELS: usize = 64;

/// A top-level value, and the line on which it starts.
pub struct Parsed {
    pub line: u64,
    pub value: Json,
}

fn options(non_finite_float_policy: NonFiniteFloatPolicy) -> Options {
    serde_saphyr::options! {
        with_snippet: false,
        // As kubectl reads `defaultMode: 0644`.
        legacy_octal_numbers: true,
        non_finite_float_policy: non_finite_float_policy,
        budget: serde_saphyr::budget! { max_nodes: 2_000_000, max_events: 4_000_000, max_documents: 10 * MOST_OBJECTS, max_depth: MOST_LEVELS, enforce_alias_anchor_ratio: false },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MOST_ALIASED_NODES },
    }
}

fn levels(value: &Json) -> usize {
    match value {
        Json::Object(members) => 1 + members.values().map(levels).max().unwrap_or(0),
        Json::Array(elements) => 1 + elements.iter().map(levels).max().unwrap_or(0),
        _ => 0,
    }
}

/// The documents of a text.
pub fn values(text: &str) -> Result<Vec<Parsed>, BadText> {
    if !text.trim_start().starts_with(['{', '[']) {
        return yaml(text);
    }
    // Tools write several JSON values one after another, which is not YAML.
    let (mut stream, mut found) = (
        serde_json::Deserializer::from_str(text).into_iter(),
        Vec::new(),
    );
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count() as u64;
        counted = start;
        match stream.next() {
            Some(Ok(value)) if levels(&value) > MOST_LEVELS => return Err(BadText::TooDeep(line)),
            Some(Ok(_)) if found.len() == 10 * MOST_OBJECTS => return Err(BadText::TooMany),
            Some(Ok(value)) => found.push(Parsed { line, value }),
            Some(Err(error)) if error.to_string().starts_with("recursion limit") => {
                return Err(BadText::TooDeep(line));
            }
            Some(Err(error)) => {
                return yaml(text).map_err(|as_yaml| match as_yaml {
                    BadText::Yaml(_) => BadText::Json(error),
                    over_a_limit => over_a_limit,
                });
            }
            None => return Ok(found),
        }
    }
}

fn yaml(text: &str) -> Result<Vec<Parsed>, BadText> {
    use serde_saphyr::{Error, budget::BudgetBreach};
    let plain = serde_saphyr::from_multiple_with_options::<Spanned<Json>>(
        text,
        options(NonFiniteFloatPolicy::Reject),
    );
    let parsed = |line, value| Parsed { line, value };
    match plain {
        Ok(documents) => Ok(documents
            .into_iter()
            .map(|it| parsed(it.referenced.line(), it.value))
            .collect()),
        Err(Error::NonFiniteFloat { .. }) => {
            let characters: Vec<_> = text.chars().collect();
            let document =
                |it: &Spanned<Node>| Ok(parsed(it.referenced.line(), as_json(it, &characters)?));
            located(text)?.iter().map(document).collect()
        }
        Err(Error::Budget {
            breach: BudgetBreach::Depth { .. },
            location,
        }) => Err(BadText::TooDeep(location.line())),
        Err(Error::Budget {
            breach: BudgetBreach::Documents { .. },
            ..
        }) => Err(BadText::TooMany),
        // The scanner has a limit of its own for brackets, and looks ahead.
        Err(error) if error.to_string().starts_with("recursion limit") => {
            Err(BadText::TooDeep(error.location().map_or(1, |it| it.line())))
        }
        Err(error) => Err(error.into()),
    }
}

/// A value whose parts know where they are in the text. Reading these is slow, and so done only at need.
enum Node {
    Scalar(Json),
    /// What looks like a number, and is too large for one.
    NotFinite,
    List(Vec<Spanned<Node>>),
    Map(Vec<(String, Spanned<Node>)>),
}

fn located(text: &str) -> Result<Vec<Spanned<Node>>, serde_saphyr::Error> {
    serde_saphyr::from_multiple_with_options(text, options(NonFiniteFloatPolicy::PassThrough))
}

/// To kubectl, the commit `123e4567` is text.
fn as_json(node: &Spanned<Node>, text: &[char]) -> Result<Json, BadText> {
    match &node.value {
        Node::Scalar(value) => Ok(value.clone()),
        Node::List(elements) => elements.iter().map(|it| as_json(it, text)).collect(),
        Node::Map(members) => members
            .iter()
            .map(|(key, it)| Ok((key, as_json(it, text)?)))
            .collect(),
        Node::NotFinite => {
            let span = node.defined.span();
            let characters = text
                .iter()
                .skip(span.offset() as usize)
                .take(span.len() as usize);
            let spelling: String = characters.collect();
            match spelling.contains(|c: char| c.is_ascii_digit()) {
                true => Ok(spelling.into()),
                false => Err(BadText::NotFinite(node.defined.line())),
            }
        }
    }
}

/// The line of the value at a JSON pointer, in the document that starts on `line`.
pub fn line_of(text: &str, line: u64, pointer: &str) -> u64 {
    let documents = located(text).unwrap_or_default();
    let document = documents.iter().find(|it| it.referenced.line() == line);
    let found = pointer
        .split('/')
        .skip(1)
        .fold(document, |node, step| match &node?.value {
            Node::List(elements) => elements.get(step.parse::<usize>().ok()?),
            Node::Map(members) => {
                let name = step.replace("~1", "/").replace("~0", "~");
                members
                    .iter()
                    .find(|(key, _)| *key == name)
                    .map(|(_, it)| it)
            }
            _ => None,
        });
    found.map_or(line, |it| it.referenced.line())
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> de::Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Json::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        Ok(match value.is_finite() {
            true => Node::Scalar(value.into()),
            false => Node::NotFinite,
        })
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Node, A::Error> {
        let all = std::iter::from_fn(|| elements.next_element().transpose());
        all.collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Node, A::Error> {
        let all = std::iter::from_fn(|| members.next_entry().transpose());
        all.collect::<Result<_, _>>().map(Node::Map)
    }
}
