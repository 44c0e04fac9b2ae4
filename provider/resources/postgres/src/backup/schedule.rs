//! When backups are taken, and how long they are kept.

use cronexpr::Crontab;
use jiff::{SignedDuration, Timestamp};
use std::fmt;
use std::str::FromStr;

/// How long a backup may take before it counts as overdue.
const RUNNING_TIME: SignedDuration = SignedDuration::from_hours(2);
const DAY_NAMES: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];
/// A Sunday, 2024-01-07.
const A_SUNDAY: Timestamp = Timestamp::constant(1_704_585_600, 0);

/// The five fields of a crontab.
pub struct Schedule {
    text: String,
    /// The same as the operator's cron library reads it, which knows Sunday only as 0.
    portable: String,
    times: Crontab,
}

#[derive(Debug, thiserror::Error)]
pub enum BadSchedule {
    #[error(
        "It has {0} fields. Give five: minute, hour, day of the month, month and day of the week, as in \"0 2 * * *\"."
    )]
    Fields(usize),
    #[error(
        "Use only numbers, names of months and days, '*', '-', ',' and '/'. The operator knows no 'L', 'W' or '#'."
    )]
    Extension,
    #[error("It is not a valid crontab: {0}")]
    Syntax(String),
    #[error("No date fits it.")]
    Never,
}

fn parse(fields: &str) -> Result<Crontab, BadSchedule> {
    cronexpr::parse_crontab(&format!("{fields} UTC"))
        .map_err(|error| BadSchedule::Syntax(error.to_string()))
}

/// The field for the days of the week, as a list if it has a 7 or ends a range on Sunday.
fn portable_days(days: &str) -> Result<String, BadSchedule> {
    let days = days.replace("-SUN", "-7").replace("-0", "-7");
    if !days.contains('7') {
        return Ok(days);
    }
    let times = parse(&format!("0 0 * * {days}"))?;
    let fits = |day: &i64| {
        times
            .matches(A_SUNDAY + SignedDuration::from_hours(24 * day))
            .unwrap_or(false)
    };
    Ok(Vec::from_iter((0..7).filter(fits).map(|day| day.to_string())).join(","))
}

impl FromStr for Schedule {
    type Err = BadSchedule;
    fn from_str(text: &str) -> Result<Self, BadSchedule> {
        let upper = text.to_uppercase();
        let fields: Vec<_> = upper.split_whitespace().collect();
        let [minute, hour, day, month, days] = fields[..] else {
            return Err(BadSchedule::Fields(fields.len()));
        };
        let numbered_days = DAY_NAMES
            .iter()
            .fold(days.to_owned(), |days, name| days.replace(name, "0"));
        let is_plain = |field: &str| {
            field
                .chars()
                .all(|c| c.is_ascii_digit() || "*-,/".contains(c))
        };
        if ![minute, hour, day, &numbered_days]
            .into_iter()
            .all(is_plain)
        {
            return Err(BadSchedule::Extension);
        }
        let portable = format!("{minute} {hour} {day} {month} {}", portable_days(days)?);
        let times = parse(&portable)?;
        times.find_next(A_SUNDAY).map_err(|_| BadSchedule::Never)?;
        Ok(Self {
            text: text.to_owned(),
            portable,
            times,
        })
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Schedule {
    /// As the operator wants it. Given five fields, it would take the first for seconds.
    pub fn with_seconds(&self) -> String {
        format!("0 {}", self.portable)
    }

    fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        Some(self.times.find_next(time).ok()?.timestamp())
    }

    /// Whether a backup should have ended since the one that ended at `last`.
    pub fn is_overdue(&self, last: Timestamp) -> bool {
        self.next_after(last)
            .is_some_and(|due| due + RUNNING_TIME < Timestamp::now())
    }

    /// The greatest age that the newest backup reaches while none fails.
    pub fn longest_age(&self) -> SignedDuration {
        let times = std::iter::successors(self.next_after(A_SUNDAY), |time| self.next_after(*time));
        let within_a_year = |time: &Timestamp| time.duration_since(A_SUNDAY).as_hours() < 366 * 24;
        let gap_after = |time| Some(self.next_after(time)?.duration_since(time));
        let longest_gap = times
            .take(1000)
            .take_while(within_a_year)
            .filter_map(gap_after)
            .max();
        longest_gap.unwrap_or_default() + RUNNING_TIME
    }
}

/// A number of days, weeks or months.
pub struct Retention(String);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not valid. Give days, weeks or months, as in \"30d\", \"4w\" or \"6m\".")]
pub struct BadRetention(String);

impl FromStr for Retention {
    type Err = BadRetention;
    fn from_str(text: &str) -> Result<Self, BadRetention> {
        let number = text
            .strip_suffix(['d', 'w', 'm'])
            .filter(|it| !it.starts_with(['0', '+']));
        match number.is_some_and(|number| number.parse::<u16>().is_ok()) {
            true => Ok(Self(text.to_owned())),
            false => Err(BadRetention(text.to_owned())),
        }
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(text: &str) -> Schedule {
        text.parse()
            .unwrap_or_else(|error| panic!("{text}: {error}"))
    }

    #[test]
    fn the_operator_gets_seconds_and_sunday_as_zero() {
        for (given, sent) in [
            ("0 2 * * *", "0 0 2 * * *"),
            (" */15  1-3 * jul mon-wed", "0 */15 1-3 * JUL MON-WED"),
            ("30 4 * * 7", "0 30 4 * * 0"),
            ("30 4 * * 5-7", "0 30 4 * * 0,5,6"),
            ("30 4 * * sat-sun", "0 30 4 * * 0,6"),
            ("30 4 * * 0-6", "0 30 4 * * 0-6"),
            ("30 4 * * SUN-TUE", "0 30 4 * * SUN-TUE"),
        ] {
            assert_eq!(schedule(given).with_seconds(), sent);
        }
    }

    #[test]
    fn what_the_operator_would_misread_or_never_run_is_refused() {
        for text in [
            "0 0 2 * * *",
            "@daily",
            "",
            "0 24 * * *",
            "0 2 L * *",
            "0 2 * * 5#2",
            "0 2 30 2 *",
            "H 2 * * *",
        ] {
            assert!(text.parse::<Schedule>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_backup_is_overdue_by_its_own_schedule() {
        let days_ago = |days: i64| Timestamp::now() - SignedDuration::from_hours(24 * days);
        assert!(!schedule("0 2 * * *").is_overdue(days_ago(0)));
        assert!(schedule("0 2 * * *").is_overdue(days_ago(2)));
        assert!(schedule("0 2 * * 0").is_overdue(days_ago(8)));
        for (text, hours) in [
            ("0 2 * * *", 26),
            ("0 2 * * 1-5", 74),
            ("0 2 1 * *", 31 * 24 + 2),
        ] {
            assert_eq!(schedule(text).longest_age().as_hours(), hours, "{text}");
        }
    }
}
