//! The port of the Service that a Route leads to.

use harmony_kubernetes::Object;
use serde_json::Value as Json;

/// The name of the Service's first port, if it has several. A Route without a port would spread requests over all of them.
pub fn first_of_several(service: &Json) -> Option<String> {
    match service.items("/spec/ports") {
        [first, _, ..] => Some(first.text("/name").to_owned()),
        _ => None,
    }
}

/// The values of `target_port` that reach this Service, unless `wanted` may be one.
pub fn ports_instead(service: &Json, wanted: &str) -> Option<Vec<String>> {
    let ports = service.items("/spec/ports");
    let numbers = ports
        .iter()
        .filter_map(|port| port["targetPort"].as_u64())
        .map(|number| number.to_string());
    let usable: Vec<_> = ports
        .iter()
        .filter_map(|port| port["name"].as_str().map(String::from))
        .chain(numbers)
        .collect();
    // Only the pods know the number behind a name.
    let may_be_named =
        wanted.parse::<u16>().is_ok() && ports.iter().any(|port| port["targetPort"].is_string());
    (!ports.is_empty() && !may_be_named && !usable.iter().any(|port| port == wanted))
        .then_some(usable)
}
