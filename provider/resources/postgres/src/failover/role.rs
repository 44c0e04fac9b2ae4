//! A site's part in the database. It is kept on the site's Cluster, so that any run can go on from what it finds.

use harmony_kubernetes::Object;
use serde_json::{Value as Json, json};
use std::collections::BTreeSet;

const FENCE: &str = "cnpg.io/fencedInstances";
const EVERY_INSTANCE: &str = r#"["*"]"#;
const EPOCH: &str = "terraform-provider-harmony/epoch";
const FOLLOWED_EPOCH: &str = "terraform-provider-harmony/followed-epoch";
const DEMOTED_AT: &str = "terraform-provider-harmony/demoted-at";
const SWITCHING: &str = "terraform-provider-harmony/switching-over";
const PASSED_OVER: &str = "terraform-provider-harmony/passed-over";
const SUPERSEDES: &str = "terraform-provider-harmony/supersedes";
const SYNCHRONOUS: &str = "terraform-provider-harmony/synchronous-sites";
const ARCHIVE_SUSPENDED: &str = "terraform-provider-harmony/archive-suspended";
const GENERATION: &str = "terraform-provider-harmony/generation";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Role {
    /// The site that it takes for the primary. If that is itself, it claims to be one.
    pub primary: String,
    /// The site that it streams from, or last did.
    pub source: String,
    /// The demotion token that it was promoted with.
    pub token: Option<String>,
    pub fenced: bool,
    /// Rises with each promotion and demotion. A demoted site keeps its token, so only this tells the latest.
    pub epoch: u32,
    /// The epoch of the primary that it was last made to follow.
    pub followed_epoch: u32,
    /// When we last demoted it, in seconds since 1970. No decision depends on it.
    pub demoted_at: i64,
    /// Whether we demoted it, in a switchover that has not finished.
    pub switching_over: bool,
    /// The sites that it named earlier in that switchover, and that may have been promoted with its token.
    pub passed_over: BTreeSet<String>,
    /// The sites that were lost when it was promoted, and may still think that they are the primary.
    pub supersedes: BTreeSet<String>,
    /// The `generation` that its data was made for.
    pub generation: u32,
    /// The sites that its commits wait for, or will once it is the primary.
    pub synchronous: BTreeSet<String>,
    /// Whether it does without its archive, because the object store failed during a change of primary.
    pub archive_suspended: bool,
}

impl Role {
    pub fn of(cluster: &Json) -> Self {
        let token = cluster.text("/spec/replica/promotionToken");
        let primary = cluster.text("/spec/replica/primary");
        let sites = |key| -> BTreeSet<String> {
            cluster
                .annotation(key)
                .split_whitespace()
                .map(Into::into)
                .collect()
        };
        // A site that someone has taken out of the settings no longer counts, and one that they have added is not ours.
        let named = cluster.items("/spec/postgresql/synchronous/standbyNamesPre");
        let mut synchronous = sites(SYNCHRONOUS);
        synchronous.retain(|site| named.iter().any(|name| name == site));
        Self {
            synchronous,
            archive_suspended: !cluster.annotation(ARCHIVE_SUSPENDED).is_empty(),
            primary: primary.to_owned(),
            source: cluster.text("/spec/replica/source").to_owned(),
            token: (!token.is_empty()).then(|| token.to_owned()),
            // The operator also fences a site while demoting it, and lifts that itself.
            fenced: cluster.annotation(FENCE).contains("\"*\"")
                && primary == cluster.text("/spec/replica/self"),
            epoch: cluster.annotation(EPOCH).parse().unwrap_or(0),
            followed_epoch: cluster.annotation(FOLLOWED_EPOCH).parse().unwrap_or(0),
            demoted_at: cluster.annotation(DEMOTED_AT).parse().unwrap_or(0),
            switching_over: !cluster.annotation(SWITCHING).is_empty(),
            passed_over: sites(PASSED_OVER),
            supersedes: sites(SUPERSEDES),
            generation: cluster.annotation(GENERATION).parse().unwrap_or(1),
        }
    }

    /// Whether the site of this name takes writes, or is about to.
    pub fn writes(&self, site: &str) -> bool {
        self.primary == site && !self.fenced
    }

    /// Writes it into a desired Cluster. `live` tells whether there is a fence of ours to lift, or commits to release.
    pub fn put_on(&self, body: &mut Json, live: &Json) {
        let replica = &mut body["spec"]["replica"];
        (replica["primary"], replica["source"]) =
            (self.primary.as_str().into(), self.source.as_str().into());
        replica["promotionToken"] = self.token.as_deref().into();
        let settings = &mut body["spec"]["postgresql"];
        if !self.synchronous.is_empty() {
            // All of them, so that any can be promoted. A standby of its own site must not count in their place.
            settings["synchronous"] = json!({
                "method": "any", "number": self.synchronous.len(), "standbyNamesPre": self.synchronous,
                "maxStandbyNamesFromCluster": 0, "dataDurability": "required",
            });
        } else if settings["synchronous"].is_null() && !live.annotation(SYNCHRONOUS).is_empty() {
            settings["synchronous"] = Json::Null;
        }
        let annotations = &mut body["metadata"]["annotations"];
        annotations[ARCHIVE_SUSPENDED] = self.archive_suspended.then_some("true").into();
        if self.fenced || Self::of(live).fenced {
            annotations[FENCE] = self.fenced.then_some(EVERY_INSTANCE).into();
        }
        annotations[EPOCH] = self.epoch.to_string().into();
        annotations[FOLLOWED_EPOCH] = self.followed_epoch.to_string().into();
        annotations[DEMOTED_AT] = self.demoted_at.to_string().into();
        annotations[SWITCHING] = self.switching_over.then_some("true").into();
        for (key, sites) in [
            (PASSED_OVER, &self.passed_over),
            (SUPERSEDES, &self.supersedes),
            (SYNCHRONOUS, &self.synchronous),
        ] {
            annotations[key] = (!sites.is_empty())
                .then(|| Vec::from_iter(sites.iter().cloned()).join(" "))
                .into();
        }
        annotations[GENERATION] = self.generation.to_string().into();
    }
}

pub fn fence(cluster: &mut Json) {
    cluster["metadata"]["annotations"][FENCE] = EVERY_INSTANCE.into();
}

/// Gives `cluster` the PostgreSQL settings of `other`, with the note on which sites they wait for.
pub fn copy_settings(other: &Json, cluster: &mut Json) {
    cluster["spec"]["postgresql"] = other["spec"]["postgresql"].clone();
    cluster["metadata"]["annotations"][SYNCHRONOUS] =
        other["metadata"]["annotations"][SYNCHRONOUS].clone();
}
