//! What an image says about its build, so that an import need not build it again.

use super::Image;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

const CHECKSUM: &str = "terraform-provider-harmony.checksum";
/// JSON in base64, since a builder would expand a `$` in it. It has no build argument, which may be private.
const ARGUMENTS: &str = "terraform-provider-harmony.arguments";

/// Each label as `NAME=VALUE`.
pub fn of(image: &Image, checksum: &str) -> [String; 2] {
    let arguments = json!({
        "context": image.context, "containerfile": image.containerfile, "target": image.target, "platform": image.platform,
        "build_secrets_wo_version": image.build_secrets_wo_version,
    });
    let arguments = BASE64_STANDARD.encode(arguments.to_string());
    [
        format!("{CHECKSUM}={checksum}"),
        format!("{ARGUMENTS}={arguments}"),
    ]
}

/// The arguments and the checksum in an image's config. For an image of someone else's the checksum is empty.
pub fn read(config: &[u8]) -> (Json, String) {
    let config: Json = serde_json::from_slice(config).unwrap_or_default();
    let label = |name| {
        config["config"]["Labels"][name]
            .as_str()
            .unwrap_or_default()
    };
    let arguments = BASE64_STANDARD.decode(label(ARGUMENTS)).unwrap_or_default();
    let arguments = serde_json::from_slice(&arguments).ok();
    let arguments = arguments.filter(Json::is_object);
    (
        arguments.unwrap_or(json!({"context": "."})),
        label(CHECKSUM).to_owned(),
    )
}
