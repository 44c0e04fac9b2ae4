//! IP addresses.

use std::fmt;
use std::net::IpAddr;
use std::ops::Deref;
use std::str::FromStr;
use tfplugin::{Decoder, Field, Type, Value};

/// One address: of either family, unless `T` says which.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ip<T = IpAddr>(pub T);

impl<T: FromStr + fmt::Display> Field for Ip<T> {
    fn ty() -> Type {
        Type::String
    }

    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
        let text = String::decode(value, decoder)?;
        let family = if "::1".parse::<T>().is_ok() {
            "IP"
        } else {
            "IPv4"
        };
        text.parse().ok().map(Self).or_else(|| {
            decoder.reject(format!(
                "{text:?} is not an {family} address. Give one such as \"192.0.2.1\", with no prefix length or port."
            ))
        })
    }

    fn encode(&self) -> Value {
        self.to_string().encode()
    }
}

impl<T> Deref for Ip<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: fmt::Display> fmt::Display for Ip<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
