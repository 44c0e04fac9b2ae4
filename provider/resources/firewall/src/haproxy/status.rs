//! The HTTP statuses that a check accepts.

use std::fmt;
use std::str::FromStr;

/// Ranges of statuses.
#[derive(Clone, Debug, PartialEq)]
pub struct Statuses(Vec<(u16, u16)>);

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not valid: give statuses from 100 to 599, classes or ranges, such as \"200\", \"2xx\" or \"200-204,401\"."
)]
pub struct BadStatuses(String);

impl Default for Statuses {
    fn default() -> Self {
        Self(vec![(200, 299)])
    }
}

impl Statuses {
    /// What HAProxy accepts when it is told nothing.
    pub const HAPROXY_DEFAULT: &str = "2xx,3xx";

    /// The pattern for `http-check expect status`.
    pub fn pattern(&self) -> String {
        let range = |(first, last): &(u16, u16)| {
            if first == last {
                first.to_string()
            } else {
                format!("{first}-{last}")
            }
        };
        self.0.iter().map(range).collect::<Vec<_>>().join(",")
    }
}

impl FromStr for Statuses {
    type Err = BadStatuses;
    fn from_str(text: &str) -> Result<Self, BadStatuses> {
        let range = |part: &str| {
            let part = part.trim().to_lowercase();
            let class = part
                .strip_suffix("xx")
                .map(|digit| (format!("{digit}00"), format!("{digit}99")));
            let (first, last) = class
                .as_ref()
                .map(|(a, b)| (&**a, &**b))
                .or(part.split_once('-'))
                .unwrap_or((&part, &part));
            Some((first.parse().ok()?, last.parse().ok()?))
                .filter(|(first, last)| 100 <= *first && first <= last && *last < 600)
        };
        text.split(',')
            .map(range)
            .collect::<Option<_>>()
            .map(Self)
            .ok_or_else(|| BadStatuses(text.to_owned()))
    }
}

impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |&(first, last): &(u16, u16)| match first % 100 == 0 && last == first + 99 {
            true => format!("{}xx", first / 100),
            false => Self(vec![(first, last)]).pattern(),
        };
        f.write_str(&self.0.iter().map(part).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_and_ranges_become_haproxys_pattern() {
        let statuses: Statuses = "2XX, 301-302,401".parse().unwrap();
        assert_eq!(
            (statuses.pattern().as_str(), statuses.to_string().as_str()),
            ("200-299,301-302,401", "2xx,301-302,401")
        );
        for text in [
            "", "ok", "99", "600", "7xx", "20x", "204-200", "200,", "200 # x",
        ] {
            assert!(text.parse::<Statuses>().is_err(), "{text}");
        }
    }
}
