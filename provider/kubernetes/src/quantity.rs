//! Amounts of CPU, memory and storage.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

/// An amount such as `500m` or `10Gi`. It compares by value and displays as it was spelled.
#[derive(Clone, Debug)]
pub struct Quantity {
    spelling: String,
    /// In thousandths, rounded up, which is all that the API server keeps of a resource amount.
    milli: u128,
}

/// Text that is not a [`Quantity`].
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a quantity. Give a number that is not negative and an optional unit, with no space: \
     500m or 2 for CPU; 512Mi, 10Gi or 1Ti for bytes."
)]
pub struct BadQuantity(String);

impl Quantity {
    /// The amount in whole units, rounded up.
    pub fn units(&self) -> u64 {
        self.milli.div_ceil(1000).try_into().unwrap_or(u64::MAX)
    }
}

fn thousandths(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let position = |units: &[&str]| units.iter().position(|known| *known == unit);
    let (twos, tens) = if let Some(power) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * (power + 1), 0)
    } else if let Some(power) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * power as i64 - 9)
    } else {
        (
            0,
            unit.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(),
        )
    };
    let tens = tens + 3 - fraction.len() as i64;
    let (scaled, scale) = (
        digits.checked_mul(1 << twos)?,
        10u128.checked_pow(tens.unsigned_abs().try_into().ok()?)?,
    );
    let milli = if tens < 0 {
        scaled.div_ceil(scale)
    } else {
        scaled.checked_mul(scale)?
    };
    // The API server would silently cap anything larger.
    (milli <= i64::MAX as u128 * 1000).then_some(milli)
}

impl FromStr for Quantity {
    type Err = BadQuantity;
    fn from_str(text: &str) -> Result<Self, BadQuantity> {
        let milli = thousandths(text).ok_or_else(|| BadQuantity(text.to_owned()))?;
        Ok(Self {
            spelling: text.to_owned(),
            milli,
        })
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelling)
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.milli == other.milli
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.milli.cmp(&other.milli))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn spellings_of_one_amount_are_equal() {
        let same = [
            ("2000m", "2"),
            ("8192Mi", "8Gi"),
            ("1.5Gi", "1536Mi"),
            ("1e3", "1k"),
            (".5", "500m"),
            ("1E", "1e18"),
        ];
        for (a, b) in
            same.into_iter()
                .chain([("0.1Gi", "107374182400m"), ("100u", "1m"), ("+5.", "5")])
        {
            assert_eq!(of(a), of(b));
            assert_eq!(of(a).to_string(), a);
        }
        assert!(of("1G") < of("1Gi") && of("999m") < of("1"));
    }

    #[test]
    fn other_text_is_refused() {
        for text in [
            "", ".", "Gi", "10GB", "10gi", "10 Gi", "1K", "-1", "1.2.3", "1e", "1e999", "9999Ei",
            "1,5Gi",
        ] {
            assert!(text.parse::<Quantity>().is_err(), "{text:?}");
        }
    }
}
