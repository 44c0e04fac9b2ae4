//! Reading the services of a resource.

use super::{Live, Opnsense};
use crate::shared_reads::ServiceState;
use crate::{Error, ErrorKind, Scope, Service, Session, Snapshot, lock, service};
use harmony_engine::backend::{Access, Query};
use std::sync::Arc;

impl Opnsense {
    /// Reads all services in which a resource of this type can have items, as far as the key may.
    pub(super) async fn read_scope(&self, scope: &Scope) -> Result<Snapshot, Error> {
        let session = self.session();
        let read = async {
            let mut snapshot = session.load(scope.services).await?;
            session
                .load_if_possible(scope.optional_services, &mut snapshot)
                .await?;
            session.refuse_backup(&snapshot, true).await?;
            Ok(snapshot)
        };
        read.await.map_err(|kind| self.firewall.error(kind))
    }

    /// Reads the services that the resource uses or has used.
    pub(super) async fn read_resource(&self, query: &Query<'_, Self>) -> Result<Live, ErrorKind> {
        let mut live = Live {
            firewall: self.firewall.name.clone(),
            syncs_peer: self.firewall.ha_sync == Some(true),
            ..Live::default()
        };
        if let Some(snapshot) = lock(&self.committed).take() {
            live.snapshot = snapshot;
            live.is_applied = true;
            return Ok(live);
        }
        let _announcement = self.timeout().map(|_| self.firewall.queue.announce());
        let (session, layout) = (self.session(), query.layout);
        let layouts = || [layout].into_iter().chain(query.before);
        let services =
            service::select(|it| layouts().any(|layout| layout.desired.services().contains(&it)));
        let ServiceState {
            mut snapshot,
            stopped,
        } = self.read_state(&session, &services).await?;
        // A killed run may have had arguments that used further services.
        if layout
            .marked(&snapshot)
            .iter()
            .any(|it| it.mark.is_marker())
        {
            let optional = layout.desired.scope.optional_services;
            session
                .load_if_possible(optional, Arc::make_mut(&mut snapshot))
                .await?;
        }
        let is_create = matches!(self.access, Access::Create(_));
        session.refuse_backup(&snapshot, is_create).await?;
        if self.access == Access::Refresh {
            live.filter_facts = self.filter_facts(&layout.desired, &snapshot).await;
        }
        Ok(Live {
            snapshot,
            stopped,
            ..live
        })
    }

    /// Only refreshes share a read, so no write depends on an old one.
    pub(super) async fn read_state(
        &self,
        session: &Session,
        services: &[&'static dyn Service],
    ) -> Result<ServiceState, ErrorKind> {
        if self.access != Access::Refresh {
            return self.request_state(session, services).await;
        }
        let shared = &self.firewall.shared_reads;
        let read_one = async |service| {
            let alone = [service];
            shared
                .get_or_read(&alone, self.request_state(session, &alone))
                .await
        };
        if let [service] = services {
            return session.bounded(read_one(*service)).await.flatten();
        }
        let combine = async {
            let (mut snapshot, mut stopped) = (Snapshot::default(), Vec::new());
            for &service in services {
                let state = read_one(service).await?;
                snapshot.extend(&state.snapshot);
                stopped.extend(state.stopped);
            }
            let snapshot = Arc::new(snapshot);
            Ok(ServiceState { snapshot, stopped })
        };
        session
            .bounded(shared.get_or_read(services, combine))
            .await
            .flatten()
    }

    /// Where the result goes into `objects`, a second request asks each daemon whether it runs.
    async fn request_state(
        &self,
        session: &Session,
        services: &[&'static dyn Service],
    ) -> Result<ServiceState, ErrorKind> {
        let snapshot = Arc::new(session.load(services).await?);
        let mut stopped = Vec::new();
        if matches!(self.access, Access::Refresh | Access::AfterFailure) {
            for &service in services {
                if service.info().daemon.is_some() && session.status(service).await? != "running" {
                    stopped.push(service);
                }
            }
        }
        Ok(ServiceState { snapshot, stopped })
    }
}
