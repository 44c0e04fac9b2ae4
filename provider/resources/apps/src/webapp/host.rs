//! The host under which it is served.

use super::{Facts, Webapp};
use harmony_kubernetes::backend::Address;
use harmony_kubernetes::types::Host;
use tfplugin::Diagnostic;

/// One label under the domain, so that a wildcard certificate and DNS record cover it.
pub fn derived_host(address: &Address, facts: &Facts) -> Result<Host, Diagnostic> {
    let refusal =
        |detail: String| Diagnostic::error(format!("No host for {address}"), detail).at("dns");
    if address.name.len() + address.namespace.len() >= 63 {
        return Err(refusal(
            "Its host would start with NAME-NAMESPACE, which is longer than 63 characters. Set `dns`.".to_owned(),
        ));
    }
    let domain = facts.public_domain.as_ref().or(facts.apps_domain.as_ref()).ok_or_else(|| {
        let detail = "The cluster has no apps domain that these credentials may read. Set `dns`, or `public_domain` in the \
                      provider's `kubernetes` block (HARMONY_PUBLIC_DOMAIN), or `expose = false`.";
        refusal(detail.to_owned())
    })?;
    format!("{}-{}.{domain}", address.name, address.namespace)
        .parse()
        .map_err(|error| refusal(format!("{error} Set `dns`.")))
}

/// `None` if it is not exposed.
pub fn host(webapp: &Webapp, facts: &Facts) -> Result<Option<Host>, Diagnostic> {
    webapp
        .app
        .expose
        .then(|| {
            webapp
                .app
                .dns
                .clone()
                .map_or_else(|| derived_host(&webapp.address(), facts), Ok)
        })
        .transpose()
}
