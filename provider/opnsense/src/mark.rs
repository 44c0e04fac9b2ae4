//! Our ownership mark, and the keys and names of our items.

use crate::{Item, Kind};
use percent_encoding::percent_decode_str;

pub(crate) const OWNER_DIGITS: usize = 16;
/// Three such names and the rest of a mark fit the 255 characters of a description.
const LONGEST_PART: usize = 70;
const RESOURCE_DIGITS: usize = 12;
/// Precedes the heartbeat count in a marker's key. It has only letters, since a marker may be a bare name.
const HEARTBEAT: &str = "Beat";

/// What a marker item says about the transaction that made it. It exists from before the first edit until after the
/// reload, so it shows that a run was killed in between.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Marker {
    /// An update or a delete.
    Pending,
    /// A create.
    Unfinished,
    /// A create that adopts the items of this finished owner.
    From(String),
}

impl Marker {
    /// The marker's path in its key, after this many heartbeats.
    ///
    /// No name of a user's starts with `!`, which [`escape`] encodes.
    pub fn path(&self, heartbeats: u32) -> String {
        let path = match self {
            Self::Pending => "!pending".to_owned(),
            Self::Unfinished => "!unfinished".to_owned(),
            Self::From(owner) => format!("!from{owner}"),
        };
        match heartbeats {
            0 => path,
            _ => format!("{path}{HEARTBEAT}{heartbeats}"),
        }
    }

    pub fn parse(key: &str) -> Option<Self> {
        match key.split_once("/!")?.1.split(HEARTBEAT).next()? {
            "pending" => Some(Self::Pending),
            "unfinished" => Some(Self::Unfinished),
            other => other
                .strip_prefix("from")
                .map(|owner| Self::From(owner.to_owned())),
        }
    }
}

/// An item's ownership mark: its resource, its owner and its key.
#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    /// The digest of the resource's type and name.
    pub(crate) resource: String,
    /// The owner id.
    pub owner: String,
    /// The item's [`DesiredItem::key`](crate::DesiredItem::key).
    pub key: String,
}

pub(crate) fn resource_digest(r#type: &str, name: &str) -> String {
    crate::sha256(format!("{type}/{}", escape(name)))[..RESOURCE_DIGITS].to_owned()
}

/// Text with nothing in it that means something in a key, in a description, or in a comment of a service's file.
fn escape(text: &str) -> String {
    let escape = |c: char| match c {
        _ if c.is_alphanumeric() || "._-*".contains(c) => c.to_string(),
        _ => c
            .to_string()
            .bytes()
            .map(|byte| format!("%{byte:02X}"))
            .collect(),
    };
    let escaped: String = text.chars().map(escape).collect();
    if escaped.chars().count() <= LONGEST_PART {
        escaped
    } else {
        simplified(text)
    }
}

/// Letters, digits and dashes, with a digest where that loses something. Simplifying it again changes nothing.
fn simplified(text: &str) -> String {
    let plain: String = text
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c } else { '-' })
        .collect();
    if plain == text && text.len() <= LONGEST_PART {
        plain
    } else {
        format!("{plain:.60}-{}", digest(text))
    }
}

/// Eight digits that stand for `text` in a key.
pub fn digest(text: &str) -> String {
    format!("{:.8}", crate::sha256(text))
}

/// What [`unkey`] gives back for a name: itself, unless it is too long for a description.
pub fn as_in_key(name: &str) -> String {
    unkey(&escape(name)).concat()
}

/// The key of the item of this kind at `path`, which is made of the user's names.
pub fn key(kind: &Kind, path: &[&str]) -> String {
    [kind.name.to_owned()]
        .into_iter()
        .chain(path.iter().map(|name| escape(name)))
        .collect::<Vec<_>>()
        .join("/")
}

/// The kind's name and the path in a [`key`].
pub fn unkey(key: &str) -> Vec<String> {
    key.split('/')
        .map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned())
        .collect()
}

/// A name that the firewall accepts for any kind of item. Different paths give different names.
pub fn item_name(path: &[&str]) -> String {
    path.iter()
        .map(|name| simplified(name))
        .collect::<Vec<_>>()
        .join("_")
}

impl Mark {
    /// The text for the kind's mark field.
    pub(crate) fn text(kind: &Kind, r#type: &str, name: &str, owner: &str, key: &str) -> String {
        let path = key.split_once('/').map_or("", |(_, path)| path);
        if kind.mark_is_name {
            let (path, resource) = (path.replace('!', "X"), resource_digest(r#type, name));
            format!("{path}Harmony{owner}{resource}")
        } else {
            format!("harmony:{type}:{owner}:{}/{path}", escape(name))
        }
    }

    /// The mark on an item.
    pub fn on(item: &Item) -> Option<Self> {
        let text = item.get(item.kind.mark);
        if !item.kind.mark_is_name {
            return Self::parse(item.kind.name, text);
        }
        let (path, digits) = text.split_once("Harmony")?;
        let (owner, resource) = digits
            .split_at_checked(OWNER_DIGITS)
            .filter(|(_, rest)| rest.len() == RESOURCE_DIGITS)?;
        Some(Self {
            resource: resource.into(),
            owner: owner.into(),
            key: format!("{}/{}", item.kind.name, path.replace('X', "!")),
        })
    }

    /// Reads a description. A note may follow the mark after a space.
    pub(crate) fn parse(kind: &str, description: &str) -> Option<Self> {
        let mut parts = description
            .split(' ')
            .next()?
            .strip_prefix("harmony:")?
            .splitn(3, ':');
        let (r#type, owner, (name, path)) =
            (parts.next()?, parts.next()?, parts.next()?.split_once('/')?);
        let resource = resource_digest(r#type, &percent_decode_str(name).decode_utf8_lossy());
        Some(Self {
            resource,
            owner: owner.into(),
            key: format!("{kind}/{path}"),
        })
    }

    /// Whether it names the resource of this type and name.
    pub fn is_of(&self, r#type: &str, name: &str) -> bool {
        self.resource == resource_digest(r#type, name)
    }

    /// Whether the item only marks a transaction.
    pub fn is_marker(&self) -> bool {
        Marker::parse(&self.key).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::haproxy::SERVER;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn markers_are_read_with_and_without_a_heartbeat() {
        let from = Marker::From("0123456789abcdef".into());
        for (key, marker) in [
            ("tag/!pending", Marker::Pending),
            ("tag/!unfinished", Marker::Unfinished),
            ("tag/!unfinishedBeat12", Marker::Unfinished),
            ("tag/!from0123456789abcdef", from.clone()),
            ("tag/!from0123456789abcdefBeat3", from),
        ] {
            assert_eq!(Marker::parse(key), Some(marker), "{key}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_names_survive_the_mark_and_give_a_valid_item_name(name in "(?s).{1,90}", a in "(?s).{1,90}", b in "[a_./!% -]{1,4}") {
            let key = key(&SERVER, &[&a, &b]);
            let text = Mark::text(&SERVER, "haproxy", &name, "0123456789abcdef", &key);
            prop_assert!(!text.contains(|c: char| c.is_whitespace() || "()<>&\"'#".contains(c)));
            let mark = Mark::parse("server", &text).unwrap();
            prop_assert!(mark.is_of("haproxy", &name) && !mark.is_marker());
            prop_assert!(text.chars().count() <= 255);
            prop_assert_eq!(unkey(&mark.key), ["server", &as_in_key(&a), &b]);
            prop_assert_eq!(super::key(&SERVER, &[&as_in_key(&a), &b]), key);

            let generated = item_name(&[&name, &a, &b]);
            prop_assert!(generated.len() <= 255 && generated.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)));
            prop_assert_ne!(&generated, &item_name(&[&name, &format!("{a}_{b}")]));
        }
    }
}
