//! Text that must not be shown.

use secrecy::{ExposeSecret, SecretString};
use tfplugin::{Decoder, Field, Type, Value};

/// Secret text. It is for write-only arguments and the provider block, and never encodes back.
#[derive(Clone, Debug)]
pub struct Secret(SecretString);

impl Secret {
    /// The text.
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<Secret> for SecretString {
    fn from(secret: Secret) -> Self {
        secret.0
    }
}

impl Field for Secret {
    const SENSITIVE: bool = true;

    fn ty() -> Type {
        Type::String
    }

    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
        String::decode(value, decoder).map(|text| Self(text.into()))
    }

    fn encode(&self) -> Value {
        Value::Null
    }
}

/// A [`Secret`] that can travel in an HTTP header.
#[derive(Clone, Debug)]
pub struct Token(pub Secret);

impl Field for Token {
    const SENSITIVE: bool = true;

    fn ty() -> Type {
        Type::String
    }

    fn decode(value: &Value, decoder: &mut Decoder) -> Option<Self> {
        let secret = Secret::decode(value, decoder)?;
        match secret.expose() {
            "" => decoder.reject("It is empty. Give a value, or leave the argument out."),
            text if text.trim() != text || text.contains(char::is_control) => decoder.reject(
                "It has a line break, or spaces at one end, which no client could send. \
                 If it comes from a file, wrap it in trimspace().",
            ),
            _ => Some(Self(secret)),
        }
    }

    fn encode(&self) -> Value {
        Value::Null
    }
}
