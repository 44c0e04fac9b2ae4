//! Reading services from the firewall.

use super::Snapshot;
use crate::{ErrorKind, Service, ServiceInfo, Session};

impl ServiceInfo {
    /// The path that gives all of its items in one answer.
    pub(super) fn read_path(&self) -> String {
        let action = self.wrapper.map_or("search", |_| "get");
        format!("{}/{action}", self.controller)
    }
}

impl Session {
    /// Reads each service with one request, however many items there are.
    pub(crate) async fn load(
        &self,
        services: &[&'static dyn Service],
    ) -> Result<Snapshot, ErrorKind> {
        let mut snapshot = Snapshot::default();
        for &service in services {
            let answer = self.send(&service.info().read_path(), None).await?;
            snapshot.add(service, &answer)?;
        }
        Ok(snapshot)
    }

    /// Adds those of `services` that the firewall has and the key may read. The snapshot notes why any other is missing.
    pub(crate) async fn load_if_possible(
        &self,
        services: &[&'static dyn Service],
        snapshot: &mut Snapshot,
    ) -> Result<(), ErrorKind> {
        for &service in services {
            if snapshot.services.contains(&service) {
                continue;
            }
            match self.send(&service.info().read_path(), None).await {
                Ok(answer) => snapshot.add(service, &answer)?,
                Err(kind) if kind.is_unavailable() => snapshot.unread.push((service, kind)),
                Err(kind) => return Err(kind),
            }
        }
        Ok(())
    }

    /// The status of a service's daemon.
    pub(crate) async fn status(&self, service: &dyn Service) -> Result<String, ErrorKind> {
        let path = format!("{}/service/status", service.info().module);
        self.text(&path, None, "status").await
    }
}
