//! The protocol in an IngressController's publishing strategy. What it was before is noted there, in the same write.
//!
//! The operator builds the routers from the strategy in the status. It fixes that one's type at admission, and afterwards
//! copies in only the section for the type that the spec names or, without one, that the platform has by default.

use harmony_kubernetes::Object;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

const STRATEGY: &str = "endpointPublishingStrategy";
const PROXY: &str = "PROXY";
/// Annotation: a [`Previous`]. The router's certificate keeps its own note on the same object, under the usual name.
const PREVIOUS: &str = "terraform-provider-harmony/previous-protocol";

#[derive(Serialize, Deserialize)]
struct Previous {
    /// As the spec spelled it; null if it was absent.
    protocol: Json,
    /// What was in effect, which an absent protocol does not tell.
    expected_proxy: bool,
    had_strategy: bool,
    /// The section that we added to the spec, without the protocol.
    added_section: Option<Json>,
}

/// The type of strategy that the routers have; empty until the operator has admitted the IngressController.
pub fn effective_type(controller: &Json) -> &str {
    controller["status"][STRATEGY].text("/type")
}

/// The type that the spec names, which is often none.
pub fn specified_type(controller: &Json) -> &str {
    controller["spec"][STRATEGY].text("/type")
}

/// The strategy's section that holds the protocol, if its type has one.
pub fn section(controller: &Json) -> Option<&'static str> {
    match effective_type(controller) {
        "HostNetwork" => Some("hostNetwork"),
        "NodePortService" => Some("nodePort"),
        "Private" => Some("private"),
        _ => None,
    }
}

/// Whether the routers expect the header, or will once the operator has acted. `None` where that cannot be set.
pub fn expects_proxy(controller: &Json) -> Option<bool> {
    let section = section(controller)?;
    let is_specified = specified_type(controller) == effective_type(controller);
    let source = if is_specified { "spec" } else { "status" };
    Some(controller[source][STRATEGY][section]["protocol"] == PROXY)
}

/// Whether the routers expected the header before we first set it. `None` if there is nothing to restore.
pub fn earlier(controller: &Json) -> Option<bool> {
    previous(controller).map(|previous| previous.expected_proxy)
}

fn previous(controller: &Json) -> Option<Previous> {
    serde_json::from_str(controller.annotation(PREVIOUS)).ok()
}

/// A section without its protocol.
fn other_members(section: &Json) -> Json {
    let mut members = section.as_object().cloned().unwrap_or_default();
    members.remove("protocol");
    members.into()
}

/// Sets the protocol, and notes the earlier one unless there is a note.
pub fn set(controller: &mut Json, expect_proxy: bool) {
    let (Some(section), Some(expected_proxy)) = (section(controller), expects_proxy(controller))
    else {
        return;
    };
    let specified = &controller["spec"][STRATEGY];
    // The ports in effect are repeated, because the API server would fill a new section with the default ones.
    let added_section = specified[section]
        .is_null()
        .then(|| other_members(&controller["status"][STRATEGY][section]));
    let note = previous(controller).unwrap_or_else(|| Previous {
        protocol: specified[section]["protocol"].clone(),
        expected_proxy,
        had_strategy: !specified.is_null(),
        added_section: added_section.clone(),
    });
    let kind = effective_type(controller).to_owned();
    controller["metadata"]["annotations"][PREVIOUS] = json!(note).to_string().into();
    let strategy = &mut controller["spec"][STRATEGY];
    if strategy.is_null() {
        strategy["type"] = kind.into();
    }
    if let Some(members) = added_section {
        strategy[section] = members;
    }
    strategy[section]["protocol"] = if expect_proxy { PROXY } else { "TCP" }.into();
}

/// Spells the spec as it was before [`set`], and removes the note. What others have changed beside the protocol stays.
pub fn restore(controller: &mut Json) {
    let Some(previous) = previous(controller) else {
        return;
    };
    controller["metadata"]["annotations"][PREVIOUS] = Json::Null;
    let is_there = |section: &&str| !controller["spec"][STRATEGY][section].is_null();
    let Some(section) = section(controller).filter(is_there) else {
        return;
    };
    let kind = effective_type(controller).to_owned();
    let strategy = &mut controller["spec"][STRATEGY];
    let members = other_members(&strategy[section]);
    if previous.added_section.as_ref() != Some(&members) {
        strategy[section]["protocol"] = previous.protocol;
        return;
    }
    if let Some(strategy) = strategy.as_object_mut() {
        strategy.remove(section);
    }
    if !previous.had_strategy && *strategy == json!({"type": kind}) {
        *strategy = Json::Null;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host_network(protocol: &str, http_port: u16) -> Json {
        let section = json!({"protocol": protocol, "httpPort": http_port, "httpsPort": 443, "statsPort": 1936});
        json!({"type": "HostNetwork", "hostNetwork": section})
    }

    fn controller(specified: &Json, effective: &Json) -> Json {
        json!({"spec": {STRATEGY: specified}, "status": {STRATEGY: effective}})
    }

    #[test]
    fn every_spelling_comes_back_after_any_changes() {
        let node_port = json!({"type": "NodePortService", "nodePort": {"protocol": "TCP"}});
        let private = json!({"type": "Private", "private": {"protocol": "PROXY"}});
        for (specified, effective, expected_proxy) in [
            (Json::Null, host_network("TCP", 80), false),
            (
                json!({"type": "HostNetwork"}),
                host_network("TCP", 80),
                false,
            ),
            (host_network("", 8080), host_network("TCP", 8080), false),
            (host_network("PROXY", 80), host_network("PROXY", 80), true),
            (json!({"type": "NodePortService"}), node_port, false),
            (Json::Null, private, true),
        ] {
            let mut controller = controller(&specified, &effective);
            for wanted in [true, false, true] {
                set(&mut controller, wanted);
                assert_eq!(expects_proxy(&controller), Some(wanted), "{specified}");
                assert_eq!(earlier(&controller), Some(expected_proxy), "{specified}");
            }
            restore(&mut controller);
            assert_eq!(controller["spec"][STRATEGY], specified);
            assert_eq!(earlier(&controller), None);
        }
    }

    #[test]
    fn ports_that_only_the_status_has_stay_in_effect() {
        let mut controller = controller(&Json::Null, &host_network("TCP", 8080));
        set(&mut controller, true);
        assert_eq!(controller["spec"][STRATEGY], host_network("PROXY", 8080));
    }

    #[test]
    fn a_port_that_someone_changed_in_our_section_stays() {
        let mut controller = controller(&Json::Null, &host_network("TCP", 80));
        set(&mut controller, true);
        controller["spec"][STRATEGY]["hostNetwork"]["httpPort"] = 8080.into();
        restore(&mut controller);
        let section = &controller["spec"][STRATEGY]["hostNetwork"];
        assert_eq!(section["httpPort"], 8080);
        assert_eq!(section["protocol"], Json::Null);
    }
}
