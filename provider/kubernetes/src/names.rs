//! Names, checked by the API server's rules.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

/// Text that breaks a naming rule.
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not valid: {rule}.")]
pub struct BadName {
    text: String,
    rule: &'static str,
}

fn shaped(text: &str, most: usize, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.len() <= most
        && bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_label(text: &str, most: usize) -> bool {
    shaped(
        text,
        most,
        |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(),
        b"-",
    )
}

fn is_subdomain(text: &str, most_per_label: usize) -> bool {
    text.len() <= 253 && text.split('.').all(|label| is_label(label, most_per_label))
}

fn is_word(text: &str) -> bool {
    shaped(text, 63, u8::is_ascii_alphanumeric, b"-_.")
}

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident: $valid:expr, $rule:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
        pub struct $name(String);

        impl FromStr for $name {
            type Err = BadName;
            fn from_str(text: &str) -> Result<Self, BadName> {
                let valid: fn(&str) -> bool = $valid;
                if valid(text) { Ok(Self(text.to_owned())) } else { Err(BadName { text: text.to_owned(), rule: $rule }) }
            }
        }

        impl Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    )*};
}

names! {
    /// A namespace's name.
    DnsLabel: |text| is_label(text, 63),
        "use up to 63 lowercase letters, digits and '-', and start and end with a letter or digit";
    /// A name that a Service can have.
    ServiceName: |text| is_label(text, 63) && text.starts_with(char::is_alphabetic),
        "use up to 63 lowercase letters, digits and '-', start with a letter and end with a letter or digit";
    /// The name of most other objects.
    ObjectName: |text| is_subdomain(text, 253),
        "use up to 253 lowercase letters, digits, '-' and '.', and start and end each part with a letter or digit";
    /// A DNS name.
    Host: |text| is_subdomain(text, 63) && text.parse::<std::net::Ipv4Addr>().is_err(),
        "give a lowercase DNS name such as app.example.com, with no scheme, port, path or wildcard, \
         at most 63 characters between dots and 253 in all";
    /// The key of a label, annotation or taint, or the name of an extended resource.
    Key: |text| text.split_once('/').map_or(is_word(text), |(prefix, name)| is_subdomain(prefix, 253) && is_word(name)),
        "use up to 63 letters, digits, '-', '_' and '.', starting and ending with a letter or digit, \
         after an optional DNS prefix such as example.com/";
    /// The value of a label or taint.
    LabelValue: |text| text.is_empty() || is_word(text),
        "use up to 63 letters, digits, '-', '_' and '.', and start and end with a letter or digit";
    /// A key in a Secret or ConfigMap.
    DataKey: |text| shaped(text, 253, |b| b.is_ascii_alphanumeric() || b"-_.".contains(b), b"")
        && text != "." && !text.starts_with(".."),
        "use up to 253 letters, digits, '-', '_' and '.'";
    /// The name of an environment variable.
    EnvName: |text| shaped(text, usize::MAX, |b| b.is_ascii_alphanumeric() || b"-_.".contains(b), b"")
        && !text.starts_with(char::is_numeric),
        "use letters, digits, '_', '-' and '.', and do not start with a digit";
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorts<T: FromStr>(good: &[&str], bad: &[&str]) {
        good.iter()
            .for_each(|text| assert!(text.parse::<T>().is_ok(), "{text:?} is valid"));
        bad.iter()
            .for_each(|text| assert!(text.parse::<T>().is_err(), "{text:?} is not valid"));
    }

    #[test]
    fn names_follow_the_api_servers_rules() {
        let (longest, too_long) = ("a".repeat(63), "a".repeat(64));
        sorts::<DnsLabel>(
            &["a", "0-a", &longest],
            &["", "A", "a.b", "-a", "a-", "a_b", "é", "a\n", &too_long],
        );
        sorts::<ServiceName>(&["q7"], &["7q", "qwen3.5"]);
        sorts::<ObjectName>(&["a.b-c", &too_long], &["a..b", "a.", "a/b"]);
        sorts::<Host>(
            &["a.example.com", "1.example"],
            &[
                "https://a.b",
                "a.b:443",
                "*.a.b",
                "a.b.",
                "192.0.2.1",
                &too_long,
            ],
        );
        sorts::<Key>(
            &["App_1", "nvidia.com/gpu.product"],
            &["", "/a", "a/", "a/b/c", "A.com/b", "a b"],
        );
        sorts::<LabelValue>(&["", "RTX-5090"], &["RTX 5090", "-a", &too_long]);
        sorts::<DataKey>(&[".token", "tls.crt"], &["", ".", "..a", "a/b"]);
        sorts::<EnvName>(&["_A1", "a.b"], &["", "1A", "A=B", "A B"]);
    }
}
