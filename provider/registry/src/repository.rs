//! Names in a registry.

use std::fmt;
use std::str::FromStr;

/// A registry's host, and a path there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Repository {
    /// With its port, if it has one.
    pub host: String,
    /// Such as `team/shop`.
    pub path: String,
}

/// Text that breaks a naming rule.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not valid: {1}.")]
pub struct BadName(String, &'static str);

/// The rule of Docker and Podman: any other first part is a user of Docker Hub.
pub(crate) fn is_host(text: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || ".-:[]".contains(c);
    text.chars().all(is_legal) && (text.contains(['.', ':']) || text == "localhost")
}

fn is_path_part(part: &str) -> bool {
    let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |it: &str| matches!(it, "." | "_" | "__") || it.chars().all(|c| c == '-');
    part.starts_with(is_word) && part.ends_with(is_word) && part.split(is_word).all(is_separator)
}

impl FromStr for Repository {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let rule = match text.split_once('/') {
            Some((host, path)) if is_host(host) && !path.starts_with('/') => {
                if path.contains([':', '@']) {
                    "leave out the tag or digest"
                } else if !path.split('/').all(is_path_part) {
                    "after the host, use lowercase letters and digits, with '/', '-', '_' or '.' between them"
                } else {
                    let (host, path) = (host.to_owned(), path.to_owned());
                    return Ok(Self { host, path });
                }
            }
            _ => "give the registry's host and a path, as in registry.example.com/shop",
        };
        Err(BadName(text.to_owned(), rule))
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host, self.path)
    }
}

/// A tag.
#[derive(Clone, Debug, PartialEq)]
pub struct Tag(String);

impl FromStr for Tag {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        match (1..=128).contains(&text.len()) && text.chars().all(is_legal) {
            true if !text.starts_with(['.', '-']) => Ok(Self(text.to_owned())),
            _ => Err(BadName(
                text.to_owned(),
                "use up to 128 letters, digits, '_', '.' and '-', and do not start with '.' or '-'",
            )),
        }
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_has_a_host_and_no_tag() {
        for good in [
            "a.test/b",
            "localhost/a__b/c--d",
            "127.0.0.1:5000/a.b",
            "[::1]:5000/a",
        ] {
            assert_eq!(good.parse::<Repository>().unwrap().to_string(), good);
        }
        for bad in [
            "shop",
            "team/shop",
            "a.test",
            "a.test/",
            "https://a.test/b",
            "a.test/b:1",
            "a.test/b@sha256:0",
            "a.test/B",
            "a.test/../b",
            "a.test/b?c",
            "user@a.test/b",
        ] {
            assert!(bad.parse::<Repository>().is_err(), "{bad}");
        }
    }
}
