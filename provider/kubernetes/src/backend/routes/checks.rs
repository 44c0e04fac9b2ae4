//! What a route depends on, checked before it is written. What the credentials may not read is not checked.

use super::change::RouteChange;
use super::{is_route, parts};
use crate::backend::masks::is_mask;
use crate::backend::{Desired, Error, Writer};
use crate::tls_secret::{self, client_objection};
use crate::wait::{ARRIVAL_GRACE, Cause, Issued, Report, Router};
use crate::{Object, ObjectRef, kinds};
use serde_json::Value as Json;
use std::time::Duration;
use tfplugin::Diagnostic;

impl Writer<'_> {
    pub(super) fn unservable(&self, route: &ObjectRef, report: Report) -> Error {
        Error::Unservable {
            cluster: self.session.cluster_name().to_owned(),
            route: Box::new(route.clone()),
            report: Box::new(report),
        }
    }

    /// The object, which is null if it is still missing after `grace`. `None` if the credentials may not read it.
    async fn look_up(&self, reference: &ObjectRef, grace: Duration) -> Result<Option<Json>, Error> {
        match self.session.await_object(reference, grace).await {
            Err(error) if error.is_forbidden() => Ok(None),
            found => Ok(Some(found?.unwrap_or_default())),
        }
    }

    /// Our Certificate that cert-manager fills this Secret for.
    fn certificate_for(&self, secret: &ObjectRef) -> Option<&Desired> {
        self.layout.owned().find(|it| parts::fills(it, secret))
    }

    /// Whether the object comes from this same apply of the resource.
    fn provides(&self, reference: &ObjectRef) -> bool {
        self.layout.keeps(reference) || self.certificate_for(reference).is_some()
    }

    /// Whether a manifest has a Job, or a custom object whose controller may make a Secret or a Service.
    fn may_provide_more(&self) -> bool {
        let may_provide = |it: &ObjectRef| it.is(kinds::JOB) || !it.is_built_in() && !is_route(it);
        self.layout.has_any_kinds && self.layout.owned().any(|it| may_provide(&it.reference))
    }

    /// For a route that takes the place of none that serves. What is missing may still come, so that is only a warning.
    pub(super) async fn check_new_route(
        &self,
        route: &Desired,
        router: &Router,
    ) -> Result<(), Error> {
        let reference = &route.reference;
        let warn = |missing: &ObjectRef, detail: &str| {
            (self.warn)(Diagnostic::warning(
                format!("There is no {missing} yet"),
                detail,
            ));
        };
        if let Some(class) = ingress_class(&route.body)
            && self.look_up(&class, Duration::ZERO).await? == Some(Json::Null)
        {
            warn(
                &class,
                "Until there is, no controller serves the Ingress. `kubectl get ingressclasses` lists those that exist.",
            );
        }
        for (secret, host) in parts::tls_secrets(&reference.namespace, &route.body) {
            if self.provides(&secret) || parts::requests_certificates(&route.body) {
                continue;
            }
            // OKD refuses a Route whose Secret is missing.
            let is_required = *router == Router::Okd;
            let grace = if is_required {
                ARRIVAL_GRACE
            } else {
                Duration::ZERO
            };
            match self.look_up(&secret, grace).await? {
                // The wait for OKD's Route tells.
                Some(Json::Null) if !is_required && router.is_okd() && self.wait => {}
                Some(Json::Null) if !is_required => warn(
                    &secret,
                    "Until there is, the Ingress does not serve with it.",
                ),
                Some(found) => {
                    let objection =
                        self.check_secret(reference, router, (&secret, &found), host)?;
                    objection.inspect(|it| self.warn_of_certificate(&secret, it));
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Refuses a Secret that the router cannot load. Otherwise says why clients would refuse its certificate, if they would.
    fn check_secret(
        &self,
        route: &ObjectRef,
        router: &Router,
        (reference, secret): (&ObjectRef, &Json),
        host: &str,
    ) -> Result<Option<String>, Error> {
        match tls_secret::certificate(secret, router.is_okd()) {
            Ok(certificate) => Ok(client_objection(&certificate, host)),
            Err(defect) => Err(self.unservable(
                route,
                Report::new(Cause::TlsSecret, format!("{reference} {defect}")),
            )),
        }
    }

    fn warn_of_certificate(&self, secret: &ObjectRef, objection: &str) {
        (self.warn)(Diagnostic::warning(
            format!("Clients will refuse the certificate in {secret}"),
            objection,
        ));
    }

    /// What can be checked of a change before anything is written.
    pub(super) async fn check_before_writing(&self, change: &RouteChange<'_>) -> Result<(), Error> {
        let (reference, tls) = (&change.route.reference, change.route.body.at("/spec/tls"));
        let is_new = |field: &str| {
            let mut old = change.serving.iter().map(|old| old.object.at("/spec/tls"));
            !tls[field].is_null()
                && !is_mask(&tls[field])
                && old.all(|old| old[field] != tls[field])
        };
        if (is_new("certificate") || is_new("key") && !tls["certificate"].is_null())
            && let Err(defect) = tls_secret::inline_certificate(tls)
        {
            return Err(self.unservable(
                reference,
                Report::new(Cause::TlsSecret, format!("Its spec.tls {defect}")),
            ));
        }
        if !self.may_provide_more() {
            self.check_dependencies(change).await?;
        }
        Ok(())
    }

    /// Whether the old routes name only Services that do not exist, so that there is no site to keep.
    async fn has_no_backend(&self, change: &RouteChange<'_>) -> Result<bool, Error> {
        let namespace = &change.route.reference.namespace;
        let services: Vec<_> = change
            .serving
            .iter()
            .flat_map(|old| parts::services(namespace, &old.object))
            .collect();
        for service in &services {
            if self.live.has(service)
                || self.look_up(service, Duration::ZERO).await? != Some(Json::Null)
            {
                return Ok(false);
            }
        }
        Ok(!services.is_empty())
    }

    /// What the changed route needs, and the resource does not list.
    async fn check_dependencies(&self, change: &RouteChange<'_>) -> Result<(), Error> {
        let (reference, body) = (&change.route.reference, &change.route.body);
        if self.has_no_backend(change).await? {
            return Ok(());
        }
        let is_in_use = |needed: &ObjectRef| {
            change.serving.iter().any(|old| {
                ingress_class(&old.object).as_ref() == Some(needed)
                    || parts::services(&reference.namespace, &old.object).contains(needed)
            })
        };
        let services = parts::services(&reference.namespace, body);
        let needed = services.into_iter().map(|it| (it, Cause::NoService));
        for (needed, cause) in
            needed.chain(ingress_class(body).map(|it| (it, Cause::NoIngressClass)))
        {
            if !self.provides(&needed)
                && !is_in_use(&needed)
                && self.look_up(&needed, ARRIVAL_GRACE).await? == Some(Json::Null)
            {
                return Err(self.unservable(
                    reference,
                    Report::new(cause, format!("There is no {needed}.")),
                ));
            }
        }
        for (secret, host) in change.new_secrets() {
            // Other controllers go on serving until cert-manager has followed the Ingress's request.
            let comes_later = parts::requests_certificates(body) && !change.router.is_okd();
            if !self.provides(&secret) && !comes_later {
                self.check_new_secret(change, &secret, host).await?;
            }
        }
        Ok(())
    }

    /// After the resource's other objects are written: what those provide.
    pub(super) async fn check_after_writing(&self, change: &RouteChange<'_>) -> Result<(), Error> {
        if self.may_provide_more() {
            self.check_dependencies(change).await?;
        }
        for (secret, host) in change.new_secrets() {
            if let Some(Desired {
                reference, body, ..
            }) = self.certificate_for(&secret)
            {
                self.session
                    .wait(vec![Box::new(Issued::new(reference.clone(), body))])
                    .await?;
            }
            if self.provides(&secret) {
                self.check_new_secret(change, &secret, host).await?;
            }
        }
        Ok(())
    }

    /// Also refuses a certificate that clients would refuse, where they accept the one that the host has now.
    async fn check_new_secret(
        &self,
        change: &RouteChange<'_>,
        secret: &ObjectRef,
        host: &str,
    ) -> Result<(), Error> {
        let route = &change.route.reference;
        let Some(found) = self.look_up(secret, ARRIVAL_GRACE).await? else {
            return Ok(());
        };
        let Some(objection) = self.check_secret(route, &change.router, (secret, &found), host)?
        else {
            return Ok(());
        };
        let in_use = change
            .serving
            .iter()
            .flat_map(|old| parts::tls_secrets(&route.namespace, &old.object));
        for (old, _) in in_use
            .filter(|(_, old_host)| *old_host == host)
            .collect::<Vec<_>>()
        {
            let old = self
                .look_up(&old, Duration::ZERO)
                .await?
                .unwrap_or_default();
            if tls_secret::certificate(&old, false)
                .is_ok_and(|it| client_objection(&it, host).is_none())
            {
                let detail =
                    format!("Clients would refuse the certificate in {secret}. {objection}");
                return Err(self.unservable(route, Report::new(Cause::TlsSecret, detail)));
            }
        }
        self.warn_of_certificate(secret, &objection);
        Ok(())
    }
}

fn ingress_class(route: &Json) -> Option<ObjectRef> {
    Some(kinds::INGRESS_CLASS.named("", route.at("/spec/ingressClassName").as_str()?))
}
