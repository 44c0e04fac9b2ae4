//! Each model's place in the API and its fields, read from the `.fields` files in `tables/`.
//!
//! `[KIND PATH]` opens a collection, `[settings PATH]` a group of single values, and `[shared NAME]` lines that
//! `use NAME` includes. A line of fields is `RULE: FIELD...`. A field is `name`, then `!` if it is required, then
//! `=default`. A `+` before a field, an option or a directive means from 26.1 on, and a `-` before that only.
//!
//! A directive is `@NAME WORD...: TEXT`. Those above the first heading are about the model:
//!
//! | Directive | Meaning |
//! |---|---|
//! | `@url`, `@activate`, `@status` | Its controller, and the two endpoints of its service |
//! | `@wrapper`, `@section` | Its key in `get` and `set`, and in `config.xml` |
//! | `@privilege`, `@sync` | What a key must hold, and its name among the items of an HA sync |
//! | `@plural` | What follows the noun in a search |
//! | `@guarded` | An item is not deleted while any value contains its uuid |
//! | `@flips` | A toggle ignores the value that it is given |
//! | `@absent` | The release has no such API |
//!
//! The others are about a collection. VALUES is `field=value|field=value`.
//!
//! | Directive | Meaning |
//! |---|---|
//! | `@route NOUN: VALUES` | Its noun in `addNoun`, if that is not its kind, and values that the route implies |
//! | `@sort FIELD`, `@toggle FIELD` | The order of a search, and what `toggleNoun` changes |
//! | `@key FIELD`, `@label FIELD` | What a link holds in place of the uuid, and shows in place of the name |
//! | `@unsearched FIELD...` | A search phrase does not match these, whose random text would match by chance |
//! | `@unlinked: VALUES` | No link can hold an item that has one of these |
//! | `@factory: VALUES`, `@builtin: VALUES` | An item of the factory configuration, and one that is shown but never saved |
//! | `@cascade KIND FIELD` | Deleting an item deletes those that link to it |
//! | `@lower FIELD`, `@upper FIELD`, `@ordered FIELD` | Its case is changed; `get` keeps the order of its links |
//! | `@unique FIELD: TEXT`, `@needs FIELD OTHER VALUE: TEXT` | No two items share it; it is required while OTHER is VALUE |
//! | `@message FIELD...: TEXT` | The complaint about a wrong value |

use anyhow::{Context, Result, bail};

use super::{Release, Service};

/// What a field may hold.
#[derive(Clone)]
pub enum Rule {
    /// Drawn by the firewall, and never changed.
    Id,
    Flag,
    Number(i64, i64),
    /// A rule's position. It defaults to 100 more than the highest, or than this number.
    Sequence(i64),
    /// Text of a form that `validation` knows by this name.
    Text(&'static str),
    Options(Vec<String>),
    /// The key of an item of this `kind`, or of this `service.kind`.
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

pub struct Directive {
    name: &'static str,
    pub words: Vec<&'static str>,
    pub text: &'static str,
}

impl Directive {
    pub fn word(&self) -> &'static str {
        self.words.first().copied().unwrap_or_default()
    }

    pub fn values(&self) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
        self.text.split('|').filter_map(|pair| pair.split_once('='))
    }
}

#[derive(Default)]
pub struct Directives(Vec<Directive>);

impl Directives {
    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &Directive> {
        self.0.iter().filter(move |found| found.name == name)
    }

    pub fn has(&self, name: &'static str) -> bool {
        self.all(name).next().is_some()
    }

    /// The first word of the first such directive; empty if there is none.
    pub fn word(&self, name: &'static str) -> &'static str {
        self.all(name).next().map_or("", Directive::word)
    }

    /// The directive that names this field.
    pub fn about(&self, name: &'static str, field: &str) -> Option<&Directive> {
        self.all(name).find(|found| found.words.contains(&field))
    }
}

#[derive(Default)]
pub struct Kind {
    /// Empty for the settings.
    pub name: &'static str,
    /// Where its items are in the model.
    pub path: &'static str,
    pub fields: Vec<Field>,
    pub directives: Directives,
}

impl Kind {
    /// What follows the verb in its first route.
    pub fn noun(&self) -> &'static str {
        let route = self.directives.all("route").next();
        route.map_or(self.name, Directive::word)
    }
}

pub struct Schema {
    pub directives: Directives,
    /// Their fields are named by their whole paths.
    pub settings: Kind,
    pub kinds: Vec<Kind>,
}

impl Schema {
    pub fn load(service: Service, release: Release) -> Result<Self> {
        let text = match service {
            Service::Haproxy => include_str!("tables/haproxy.fields"),
            Service::Dnsmasq => include_str!("tables/dnsmasq.fields"),
            Service::Unbound => include_str!("tables/unbound.fields"),
            Service::Filter => include_str!("tables/filter.fields"),
            Service::Alias => include_str!("tables/alias.fields"),
            Service::PortForward => include_str!("tables/port_forward.fields"),
            Service::VirtualIp => include_str!("tables/virtual_ip.fields"),
            Service::Certificate => include_str!("tables/certificate.fields"),
            Service::Authority => include_str!("tables/authority.fields"),
            Service::HaSync => include_str!("tables/hasync.fields"),
        };
        let table = Table { text, release };
        let mut head = Kind::default();
        table.read(text.lines(), &mut head)?;
        let (mut settings, mut kinds) = (Kind::default(), Vec::new());
        for heading in text
            .lines()
            .filter_map(|line| line.strip_prefix('[')?.strip_suffix(']'))
        {
            match heading.split_once(' ') {
                None => table.section(heading, &mut settings)?,
                Some(("shared", _)) => {}
                Some(("settings", path)) => {
                    let known = settings.fields.len();
                    table.section(heading, &mut settings)?;
                    for field in &mut settings.fields[known..] {
                        field.name = format!("{path}.{}", field.name);
                    }
                }
                Some((name, path)) => {
                    let mut kind = Kind {
                        name,
                        path,
                        ..Kind::default()
                    };
                    table.section(heading, &mut kind)?;
                    kinds.push(kind);
                }
            }
        }
        Ok(Self {
            directives: head.directives,
            settings,
            kinds,
        })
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
    fn section(&self, heading: &str, kind: &mut Kind) -> Result<()> {
        let heading = format!("[{heading}]");
        let lines = self.text.lines().skip_while(|line| *line != heading);
        self.read(lines.skip(1), kind)
    }

    /// Adds the lines up to the next heading.
    fn read(&self, lines: impl Iterator<Item = &'static str>, kind: &mut Kind) -> Result<()> {
        let lines = lines.take_while(|line| !line.starts_with('['));
        for line in lines.filter_map(|line| self.release.keeps(line)) {
            if let Some(name) = line.strip_prefix("use ") {
                self.section(&format!("shared {name}"), kind)?;
            } else if let Some(directive) = line.strip_prefix('@') {
                let (head, text) = directive.split_once(": ").unwrap_or((directive, ""));
                let mut words = head.split(' ');
                let name = words.next().unwrap_or_default();
                kind.directives.0.push(Directive {
                    name,
                    words: words.collect(),
                    text,
                });
            } else if !line.is_empty() && !line.starts_with('#') {
                let fields = self.fields(line);
                kind.fields
                    .extend(fields.with_context(|| format!("in the line {line:?}"))?);
            }
        }
        Ok(())
    }

    fn fields(&self, line: &'static str) -> Result<Vec<Field>> {
        let (rule, fields) = line.split_once(": ").context("no colon")?;
        let words = self.words(rule);
        let many = matches!(words[..], ["many" | "links" | "list", ..]);
        let rule = match words[..] {
            ["id"] => Rule::Id,
            ["flag"] => Rule::Flag,
            ["number", least, most] => Rule::Number(least.parse()?, most.parse()?),
            ["sequence", floor] => Rule::Sequence(floor.parse()?),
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
            Field {
                name: name.trim_end_matches('!').to_owned(),
                rule: rule.clone(),
                many,
                required: name.ends_with('!'),
                default,
            }
        };
        Ok(self.words(fields).into_iter().map(field).collect())
    }

    fn words(&self, text: &'static str) -> Vec<&'static str> {
        text.split(' ')
            .filter_map(|word| self.release.keeps(word))
            .collect()
    }
}

/// `1..3` is three options, and `0x0..0xff` is 256. Any other word is one, with `%20` for a space.
fn expand(word: &str) -> Vec<String> {
    if word == "0x0..0xff" {
        return (0..=u8::MAX).map(|number| format!("{number:#x}")).collect();
    }
    let range = word
        .split_once("..")
        .and_then(|(first, last)| Some(first.parse::<u8>().ok()?..=last.parse().ok()?));
    range.map_or_else(
        || vec![word.replace("%20", " ")],
        |range| range.map(|number| number.to_string()).collect(),
    )
}
