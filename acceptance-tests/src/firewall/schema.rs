//! The fields of each model, read from the `.fields` tables beside this file.
//!
//! `[KIND PATH]` opens a collection, `[settings PATH]` a group of single values, and `[shared NAME]` lines that
//! `use NAME` includes. Any other line is `RULE: FIELD...`. A field is `name`, then `!` if it is required, then
//! `=default`. A `+` before a field or an option means from 26.1 on, and a `-` before that only.

use anyhow::{Context, Result, bail};

use super::{Release, Service};

/// What a field may hold.
#[derive(Clone)]
pub enum Rule {
    /// Drawn by the firewall, and never changed.
    Id,
    Flag,
    Number(i64, i64),
    /// Text of a form that `validation` knows by this name.
    Text(&'static str),
    Options(Vec<String>),
    /// The uuid of an item of this kind.
    Link(&'static str),
}

#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub rule: Rule,
    /// Whether it holds several values, joined by commas.
    pub many: bool,
    pub required: bool,
    pub default: &'static str,
}

pub struct Kind {
    pub name: &'static str,
    /// Where its items are in the model.
    pub path: &'static str,
    pub fields: Vec<Field>,
}

pub struct Schema {
    /// Named by their whole paths.
    pub settings: Vec<Field>,
    pub kinds: Vec<Kind>,
}

impl Schema {
    pub fn load(service: Service, release: Release) -> Result<Self> {
        let text = match service {
            Service::Haproxy => include_str!("haproxy.fields"),
            Service::Dnsmasq => include_str!("dnsmasq.fields"),
        };
        let table = Table { text, release };
        let mut schema = Self {
            settings: Vec::new(),
            kinds: Vec::new(),
        };
        for heading in text
            .lines()
            .filter_map(|line| line.strip_prefix('[')?.strip_suffix(']'))
        {
            let fields = table.section(heading)?;
            match heading.split_once(' ') {
                None => schema.settings.extend(fields),
                Some(("shared", _)) => {}
                Some(("settings", path)) => {
                    schema
                        .settings
                        .extend(fields.into_iter().map(|field| Field {
                            name: format!("{path}.{}", field.name),
                            ..field
                        }))
                }
                Some((name, path)) => schema.kinds.push(Kind { name, path, fields }),
            }
        }
        Ok(schema)
    }

    pub fn kind(&self, name: &str) -> Option<&Kind> {
        self.kinds.iter().find(|kind| kind.name == name)
    }
}

struct Table {
    text: &'static str,
    release: Release,
}

impl Table {
    fn section(&self, heading: &str) -> Result<Vec<Field>> {
        let heading = format!("[{heading}]");
        let lines = self
            .text
            .lines()
            .skip_while(|line| *line != heading)
            .skip(1);
        let mut fields = Vec::new();
        for line in lines.take_while(|line| !line.starts_with('[')) {
            if let Some(name) = line.strip_prefix("use ") {
                fields.extend(self.section(&format!("shared {name}"))?);
            } else if !line.is_empty() && !line.starts_with('#') {
                fields.extend(
                    self.line(line)
                        .with_context(|| format!("in the line {line:?}"))?,
                );
            }
        }
        Ok(fields)
    }

    fn line(&self, line: &'static str) -> Result<Vec<Field>> {
        let (rule, fields) = line.split_once(": ").context("no colon")?;
        let words = self.words(rule);
        let many = matches!(words[..], ["many" | "links" | "list", ..]);
        let rule = match words[..] {
            ["id"] => Rule::Id,
            ["flag"] => Rule::Flag,
            ["number", least, most] => Rule::Number(least.parse()?, most.parse()?),
            ["link" | "links", kind] => Rule::Link(kind),
            ["one" | "many", ref options @ ..] => {
                Rule::Options(options.iter().flat_map(|word| expand(word)).collect())
            }
            [form] | ["list", form] => Rule::Text(form),
            _ => bail!("an unknown rule"),
        };
        let field = |word: &'static str| {
            let (name, default) = word
                .split_once('=')
                .unwrap_or((word, if words == ["flag"] { "0" } else { "" }));
            let required = name.ends_with('!');
            Field {
                name: name.trim_end_matches('!').to_owned(),
                rule: rule.clone(),
                many,
                required,
                default,
            }
        };
        Ok(self.words(fields).into_iter().map(field).collect())
    }

    /// The words that apply to the release, without their signs.
    fn words(&self, text: &'static str) -> Vec<&'static str> {
        let (ours, theirs) = if self.release == Release::V26_7 {
            ('+', '-')
        } else {
            ('-', '+')
        };
        text.split(' ')
            .filter(|word| !word.starts_with(theirs))
            .map(|word| word.trim_start_matches(ours))
            .collect()
    }
}

/// `1..3` is three options; any other word is one.
fn expand(word: &str) -> Vec<String> {
    let range = word
        .split_once("..")
        .and_then(|(first, last)| Some(first.parse::<u8>().ok()?..=last.parse().ok()?));
    range.map_or_else(
        || vec![word.to_owned()],
        |range| range.map(|number| number.to_string()).collect(),
    )
}
