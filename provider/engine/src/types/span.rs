//! Lengths of time.

use std::fmt;
use std::time::Duration;
use tfplugin::{Decoder, Field, Type, Value};

/// HAProxy counts milliseconds in 31 bits.
const LONGEST: Duration = Duration::from_secs(24 * 24 * 3600);

/// A length of time, such as `90s` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Span(pub Duration);

impl Span {
    /// In whole seconds, rounded up.
    pub fn seconds(self) -> u64 {
        self.0.as_secs() + u64::from(self.0.subsec_nanos() > 0)
    }
}

/// In the largest single unit that is exact, which HAProxy and the Gateway API read too.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let milliseconds = self.0.as_millis();
        let units = [(3_600_000, "h"), (60_000, "m"), (1000, "s")];
        match units
            .into_iter()
            .find(|(size, _)| milliseconds.is_multiple_of(*size))
        {
            _ if milliseconds == 0 => f.write_str("0s"),
            Some((size, unit)) => write!(f, "{}{unit}", milliseconds / size),
            None => write!(f, "{milliseconds}ms"),
        }
    }
}

impl Field for Span {
    fn ty() -> Type {
        Type::String
    }

    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
        let text = String::decode(value, decoder)?;
        match humantime::parse_duration(&text) {
            Ok(duration) if duration <= LONGEST => Some(Self(duration)),
            Ok(_) => decoder.reject(format!(
                "{text:?} is too long: a duration is at most 24 days."
            )),
            Err(_) => decoder.reject(format!(
                "{text:?} is not a duration. Write it as \"90s\", \"10m\" or \"1h30m\"."
            )),
        }
    }

    fn encode(&self) -> Value {
        self.to_string().encode()
    }
}
