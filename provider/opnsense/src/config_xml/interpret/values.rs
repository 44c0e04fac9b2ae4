//! What stored text means.

use crate::config_xml::stored::Text;
use std::str::FromStr;

/// All the elements of one name in one parent.
pub(super) trait Values {
    /// The first that is not empty.
    fn first_text(&self) -> Option<&str>;

    /// The comma-separated items of all of them.
    fn items(&self) -> Vec<String>;

    /// A switch as the legacy pages test it, with PHP's `isset`: `<enable/>` is on.
    fn is_present(&self) -> bool;

    fn text(&self) -> Option<String> {
        self.first_text().map(str::to_owned)
    }

    /// A switch as models and the packet filter test it, with PHP's `empty`: `<disabled/>` and `0` are off.
    fn is_on(&self) -> bool {
        self.first_text().is_some_and(|text| text != "0")
    }

    /// A model's switch whose default is on.
    fn is_on_by_default(&self) -> bool {
        self.first_text() != Some("0")
    }
}

impl Values for [Text] {
    fn first_text(&self) -> Option<&str> {
        self.iter()
            .map(|text| text.0.as_str())
            .find(|text| !text.is_empty())
    }

    fn items(&self) -> Vec<String> {
        let items = self
            .iter()
            .flat_map(|text| text.0.split(','))
            .map(str::trim);
        items
            .filter(|item| !item.is_empty())
            .map(str::to_owned)
            .collect()
    }

    fn is_present(&self) -> bool {
        !self.is_empty()
    }
}

/// Notes on invalid values. One bad entry should neither hide the rest of a file nor vanish unremarked.
#[derive(Default)]
pub(super) struct Warnings(pub Vec<String>);

impl Warnings {
    /// The value of `entry`'s `field`, if it has a valid one.
    pub fn parse<T: FromStr>(&mut self, value: &[Text], entry: &str, field: &str) -> Option<T> {
        let parsed = value.first_text()?.parse().ok();
        if parsed.is_none() {
            self.invalid(entry, field);
        }
        parsed
    }

    pub fn invalid(&mut self, entry: &str, field: &str) {
        self.0.push(format!("{entry} has an invalid <{field}>."));
    }
}

/// A MAC with colons, dashes, dots or no separator, in lower case with colons.
pub(super) fn mac(text: &str) -> Option<String> {
    text.parse::<crate::names::MacAddress>()
        .ok()
        .map(|mac| mac.to_string())
}
