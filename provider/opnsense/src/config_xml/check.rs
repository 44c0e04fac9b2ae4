//! Checks a whole document before yaserde sees it. yaserde accepts any root, stops at the root's end, has no limits,
//! and quotes the input in its errors.

use super::{Error, MAX_DEPTH, Position, Problem};
use xml::common::{Position as _, TextPosition};
use xml::name::OwnedName;
use xml::reader::{self, ErrorKind, EventReader, ParserConfig, XmlEvent};

/// The reader copies every namespace in scope for each element, so their number needs a bound.
const MAX_NAMESPACES: usize = 32;

/// The reader of both passes, so that they agree on what is well-formed.
pub(super) fn reader(text: &str) -> EventReader<&[u8]> {
    ParserConfig::new()
        .whitespace_to_characters(true)
        .cdata_to_characters(true)
        .allow_multiple_root_elements(false)
        .max_attributes(256)
        .create_reader(text.as_bytes())
}

pub(super) fn document(text: &str) -> Result<(), Error> {
    opening(text)?;
    no_entities(text)?;
    let mut reader = reader(text);
    let (mut open, mut has_root) = (Vec::new(), false);
    // The reader misplaces a root that has nothing before it.
    let root_is_first = text
        .strip_prefix('<')
        .is_some_and(|rest| !rest.starts_with(['!', '?']));
    loop {
        let event = reader
            .next()
            .map_err(|error| explain(&error, text, open.last().copied(), has_root))?;
        let here = if root_is_first && !has_root {
            Position::after("")
        } else {
            position(reader.position())
        };
        let problem = match event {
            XmlEvent::StartElement {
                name, namespace, ..
            } => {
                open.push(here);
                let problem = element(&name, open.len(), has_root);
                has_root = true;
                problem.or((namespace.0.len() > MAX_NAMESPACES).then_some(Problem::Namespace))
            }
            XmlEvent::EndElement { .. } => {
                open.pop();
                None
            }
            XmlEvent::Doctype { syntax } => syntax.contains('[').then_some(Problem::Declarations),
            XmlEvent::EndDocument => return Ok(()),
            _ => None,
        };
        if let Some(problem) = problem {
            return Err(Error::At(here, problem));
        }
    }
}

/// Recognises what people have in place of a `config.xml`, where a syntax error would tell them little.
fn opening(text: &str) -> Result<(), Error> {
    let rest = text.trim_start();
    let starts = |prefix: &str| {
        rest.get(..prefix.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    let problem = if rest.is_empty() {
        Problem::NoRoot
    } else if starts("---- BEGIN config.xml") {
        Problem::Encrypted
    } else if starts("<!doctype html") || starts("<html") {
        Problem::Html
    } else if !starts("<") {
        Problem::NotXml
    } else {
        return Ok(());
    };
    Err(Error::At(
        Position::after(&text[..text.len() - rest.len()]),
        problem,
    ))
}

/// The reader expands parameter entities without bound before it reports the DOCTYPE, so it must never reach one.
/// Once the root has started, `<!ENTITY` can only be text or an error.
fn no_entities(text: &str) -> Result<(), Error> {
    let Some((before, _)) = text.split_once("<!ENTITY") else {
        return Ok(());
    };
    if reader(before)
        .into_iter()
        .any(|event| matches!(event, Ok(XmlEvent::StartElement { .. })))
    {
        return Ok(());
    }
    Err(Error::At(Position::after(before), Problem::Declarations))
}

fn element(name: &OwnedName, depth: usize, has_root: bool) -> Option<Problem> {
    match (depth, name.local_name.as_str()) {
        (1, _) if has_root => Some(Problem::Trailing),
        (1, "pfsense") => Some(Problem::PfSense),
        (1, "html") => Some(Problem::Html),
        (1, root) if root != "opnsense" || name.prefix.is_some() => Some(Problem::OtherRoot),
        _ if depth > MAX_DEPTH => Some(Problem::TooDeep),
        // yaserde would pass over such an element as unknown, and report a firewall with nothing on it.
        _ if name.prefix.is_none() && name.namespace.is_some() => Some(Problem::Namespace),
        _ => None,
    }
}

/// The reader's messages quote the input, so they only choose one of ours.
fn explain(
    error: &reader::Error,
    text: &str,
    innermost: Option<Position>,
    has_root: bool,
) -> Error {
    let message = match error.kind() {
        ErrorKind::Syntax(message) => message.as_ref(),
        ErrorKind::UnexpectedEof => "Unexpected end of stream",
        _ => "",
    };
    let says = |starts: &[&str]| starts.iter().any(|start| message.starts_with(start));
    let ended = says(&["Unexpected end of stream", "Unclosed <![CDATA["]);
    let problem = match innermost {
        None if has_root => Problem::Trailing,
        None if ended => Problem::NoRoot,
        Some(start) if ended => Problem::Truncated(start),
        Some(start) if says(&["Unexpected closing tag"]) => Problem::Mismatched(start),
        _ if says(&[
            "Unexpected entity",
            "Undefined entity",
            "Unexpected token inside entity",
        ]) =>
        {
            Problem::Entity
        }
        _ => Problem::Malformed,
    };
    Error::At(
        if ended {
            Position::after(text)
        } else {
            position(error.position())
        },
        problem,
    )
}

fn position(zero_based: TextPosition) -> Position {
    Position {
        line: zero_based.row + 1,
        column: zero_based.column + 1,
    }
}
