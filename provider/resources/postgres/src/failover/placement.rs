//! The sites as the engine sees them.

use super::spec::{Site, Topology};
use harmony_engine::backend::Header;
use harmony_engine::{Placement, Record, ResourceType, SiteChoice, Timeouts};
use harmony_kubernetes::backend::{Address, Kubernetes, Layout, Live, Objects, common_metadata};
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Model, Path, Value};

/// The outputs that the engine keeps.
#[derive(Clone, Model)]
pub struct Tracking {
    /// Its import id: `cluster,cluster/namespace/name`.
    #[tf(follows(site))]
    id: String,
    /// The JSON of the fields that it manages, for each site's objects. Secret data is masked.
    objects: BTreeMap<String, String>,
    /// The provider's own notes for each site, which say whose objects these are and where.
    #[tf(follows())]
    record: BTreeMap<String, Record>,
}

impl From<harmony_engine::Tracking> for Tracking {
    fn from(
        harmony_engine::Tracking {
            id,
            objects,
            records,
        }: harmony_engine::Tracking,
    ) -> Self {
        Self {
            id,
            objects,
            record: records,
        }
    }
}

impl From<Tracking> for harmony_engine::Tracking {
    fn from(
        Tracking {
            id,
            objects,
            record,
        }: Tracking,
    ) -> Self {
        Self {
            id,
            objects,
            records: record,
        }
    }
}

/// The clusters and the address in the id of either PostgreSQL resource.
pub fn parse_id(id: &str) -> Result<(Vec<String>, Address), Diagnostic> {
    let (clusters, address) = Address::parse(id, true)?;
    Ok((
        clusters
            .iter()
            .flat_map(|clusters| clusters.split(','))
            .map(Into::into)
            .collect(),
        address,
    ))
}

pub fn cannot_import(address: &Address, why: String) -> Diagnostic {
    Diagnostic::error(format!("Cannot import {address}"), why)
        .note("The id is cluster,cluster/namespace/name, with every site's cluster.")
}

impl Placement for Topology {
    type Backend = Kubernetes;
    type Tracking = Tracking;
    const ARGUMENT: &'static str = "site";
    const HAS_SITES: bool = true;

    fn sites(&self) -> Vec<SiteChoice> {
        let choice = |(index, site): (usize, &Site)| SiteChoice {
            name: site.name.to_string(),
            block: Some(site.cluster().to_owned()),
            is_lost: site.lost,
            path: Path::from("site").index(index),
        };
        self.site.iter().enumerate().map(choice).collect()
    }

    fn timeouts(&self) -> &Timeouts {
        &self.timeouts
    }

    fn wait(&self) -> bool {
        self.wait
    }

    fn id(&self, _: &ResourceType, name: &str) -> String {
        let mut sites: Vec<_> = self.site.iter().collect();
        sites.sort_by_key(|site| &site.name);
        let clusters: Vec<_> = sites.into_iter().map(Site::cluster).collect();
        format!("{}/{name}", clusters.join(","))
    }

    fn parse_id(_: &ResourceType, id: &str) -> Result<(Vec<Option<String>>, String), Diagnostic> {
        let (clusters, address) = parse_id(id)?;
        if clusters.is_empty() {
            return Err(cannot_import(
                &address,
                "The id names no cluster.".to_owned(),
            ));
        }
        Ok((
            clusters.into_iter().map(Some).collect(),
            address.to_string(),
        ))
    }

    fn arguments_of(&self, edited: &Live) -> Value {
        common_metadata(&self.labels, &self.annotations, edited)
    }

    fn layout(&self, objects: Objects, header: &Header, _: &Record) -> Layout {
        Layout::new(objects, header, &self.labels, &self.annotations)
    }
}
