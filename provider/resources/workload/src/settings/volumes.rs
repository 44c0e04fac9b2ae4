//! `volume`.

use super::{MountPath, PodSettings, Reserved, add_volume};
use crate::pod::{self, plausible_bytes};
use crate::{put, short_digest};
use harmony_engine::{Change, Definition};
use harmony_kubernetes::backend::{Address, Desired, Live};
use harmony_kubernetes::types::{DnsLabel, ObjectName, Quantity};
use harmony_kubernetes::{Object, fields, kinds};
use serde_json::{Value as Json, json};
use tfplugin::{Choice, Diagnostic, Model, Parsed, Path};

/// Starts the names of these volumes in a pod, and so tells them from any others.
const PREFIX: &str = "volume-";
const LONGEST_NAME: usize = 63 - PREFIX.len();

/// A folder that outlives the pods, or that has the keys of a Secret as files. It needs one of `size`, `claim_name`
/// and `secret`.
#[derive(Model)]
#[tf(rule = one_source(size, claim_name, secret, storage_class, access_mode), rule = short_enough(name))]
pub struct Volume {
    /// Where it is mounted.
    pub path: Parsed<MountPath>,
    /// Makes a claim of this size, which `deletion_protection` guards. It can grow if its storage class allows, and
    /// never shrink.
    pub size: Option<Quantity>,
    /// Mounts an existing claim, which is never deleted. Unless it is `read_only`, the kubelet may give its files to the
    /// pods' group, so that they can write.
    pub claim_name: Option<ObjectName>,
    /// Mounts an existing Secret, read-only.
    pub secret: Option<ObjectName>,
    /// The claim is called `<resource's name>-<name>`. To change `path` and keep the data, set this to the name that the
    /// volume has had. Default: from `path`, such as `var-lib-shop` for `/var/lib/shop`.
    pub name: Option<DnsLabel>,
    /// With `size`: the storage class, which cannot change later. Default: the cluster's.
    pub storage_class: Option<ObjectName>,
    /// With `size` it is requested, and with `claim_name` it says what that claim is. `ReadWriteOnce` attaches to one
    /// node, so it allows one replica, which stops before its successor starts.
    #[tf(default = "ReadWriteOnce")]
    pub access_mode: AccessMode,
    /// Whether a claim is mounted read-only.
    #[tf(default = false)]
    pub read_only: bool,
}

/// How many nodes can mount a claim.
#[derive(Choice, Clone, Copy, PartialEq)]
#[tf(verbatim)]
pub enum AccessMode {
    /// One.
    ReadWriteOnce,
    /// Any number.
    ReadWriteMany,
}

fn one_source(
    size: &Option<Quantity>,
    claim: &Option<ObjectName>,
    secret: &Option<ObjectName>,
    class: &Option<ObjectName>,
    mode: &AccessMode,
) -> Result<(), Diagnostic> {
    let sources = [size.is_some(), claim.is_some(), secret.is_some()];
    if sources.into_iter().filter(|is_set| *is_set).count() != 1 {
        let detail = "Set exactly one of `size`, `claim_name` and `secret`.";
        return Err(Diagnostic::error("Invalid volume", detail).at("path"));
    }
    if class.is_some() && size.is_none() {
        return Diagnostic::invalid("storage_class", "It is for the claim that `size` makes.");
    }
    if secret.is_some() && *mode != AccessMode::ReadWriteOnce {
        return Diagnostic::invalid("access_mode", "It is for a claim, and not for a Secret.");
    }
    size.iter()
        .try_for_each(|size| plausible_bytes("size", size))
}

fn short_enough(name: &Option<DnsLabel>) -> Result<(), Diagnostic> {
    match name {
        Some(name) if name.len() > LONGEST_NAME => {
            Diagnostic::invalid("name", format!("Use up to {LONGEST_NAME} characters."))
        }
        _ => Ok(()),
    }
}

fn argument(index: usize, name: &str) -> Path {
    Path::from("volume").index(index).attribute(name)
}

pub fn have_distinct_names(volumes: &[Volume]) -> Result<(), Diagnostic> {
    for (index, volume) in volumes.iter().enumerate() {
        let is_namesake = |it: &Volume| it.name() == volume.name() && it.path != volume.path;
        if volumes[..index].iter().any(is_namesake) {
            let detail = format!(
                "Another volume is called {:?} too. Give this one a `name` of its own.",
                volume.name()
            );
            return Diagnostic::invalid(argument(index, "name"), detail);
        }
    }
    Ok(())
}

pub fn leave_claims_alone(volumes: &[Volume], reserved: &Reserved<'_>) -> Result<(), Diagnostic> {
    let is_reserved = |it: &Volume| it.size.is_some() && reserved.claims.contains(&&*it.name());
    match volumes.iter().position(is_reserved) {
        Some(index) => Diagnostic::invalid(
            argument(index, "name"),
            "The resource has a claim of its own with that name. Set another `name`.",
        ),
        None => Ok(()),
    }
}

fn default_name(path: &MountPath) -> String {
    match path.slug() {
        slug if (1..=LONGEST_NAME).contains(&slug.len()) => slug,
        _ => short_digest(&json!(path)),
    }
}

impl Volume {
    fn name(&self) -> String {
        let given = self.name.as_ref().map(ToString::to_string);
        given.unwrap_or_else(|| default_name(&self.path))
    }

    fn own_claim_name(&self, address: &Address) -> String {
        format!("{}-{}", address.name, self.name())
    }

    /// Its name among the volumes of a pod.
    pub fn name_in_pod(&self) -> String {
        format!("{PREFIX}{}", self.name())
    }

    /// Whether only the pods on one node can mount it.
    pub fn is_single_node(&self) -> bool {
        self.secret.is_none() && self.access_mode == AccessMode::ReadWriteOnce
    }

    pub(super) fn claim(&self, address: &Address) -> Option<Desired> {
        let requests = json!({"storage": self.size.as_ref()?});
        let mut spec = json!({"accessModes": [self.access_mode.as_str()], "resources": {"requests": requests}});
        put(&mut spec, "storageClassName", &self.storage_class);
        let reference = kinds::CLAIM.named(&address.namespace, self.own_claim_name(address));
        let claim = Desired::new(reference, "volume", json!({"spec": spec})).holding_data();
        Some(claim.warning_of_deletion(Some(
            "Its files are lost, unless its storage class retains the volume.",
        )))
    }
}

impl PodSettings {
    /// Whether a volume rules out a second pod, also during a rollout.
    pub fn is_single_node(&self) -> bool {
        self.volume.iter().any(Volume::is_single_node)
    }

    /// Refuses several `pods` with such a volume. `argument` is the one that asks for them.
    pub fn check_pod_count(&self, pods: u32, argument: &str) -> Result<(), Diagnostic> {
        match self.volume.iter().find(|it| it.is_single_node()) {
            Some(volume) if pods > 1 => Diagnostic::invalid(
                argument,
                format!(
                    "The volume at {} is ReadWriteOnce, so it attaches to one node, and a second pod on another \
                     would hang.\n\nRun one replica, or use a claim that several nodes can mount and set \
                     `access_mode = \"ReadWriteMany\"` in that `volume`.",
                    volume.path
                ),
            ),
            _ => Ok(()),
        }
    }

    /// The volumes with a `size` for which `other` has no claim.
    fn claims_missing_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Volume> {
        let own = |settings: &'a Self| settings.volume.iter().filter(|it| it.size.is_some());
        own(self).filter(move |volume| own(other).all(|it| it.name() != volume.name()))
    }

    /// Refuses a change that Kubernetes cannot make to a claim, and warns of one that leaves the data behind.
    pub fn check_update<D: Definition>(
        &self,
        prior: &Self,
        change: &mut Change<'_, '_, D>,
    ) -> Result<(), Diagnostic> {
        for (old, new) in prior
            .claims_missing_from(self)
            .zip(self.claims_missing_from(prior))
        {
            let summary = format!("The volume at {} would start empty", new.path);
            let detail = format!(
                "It gets a new claim, in place of the one at {}. To keep the data, set `name = {:?}` in it.",
                old.path,
                old.name()
            );
            change.warn(Diagnostic::warning(summary, detail));
        }
        for (index, new) in self.volume.iter().enumerate() {
            let is_same = |old: &&Volume| old.size.is_some() && old.name() == new.name();
            let Some(old) = prior.volume.iter().find(is_same) else {
                continue;
            };
            let changed = match &old.storage_class {
                _ if new.size.is_none() => continue,
                _ if old.access_mode != new.access_mode => "access_mode",
                Some(_) if old.storage_class != new.storage_class => "storage_class",
                _ => continue,
            };
            let detail = format!(
                "The `{changed}` of a claim cannot change. Put the old value back, or add a volume with another \
                 `name` and `path` and copy the data there."
            );
            return Diagnostic::invalid(argument(index, changed), detail);
        }
        Ok(())
    }
}

/// They are sorted, so that the order of the blocks restarts no pod.
pub fn mount(volumes: &[Volume], address: &Address, pod: &mut Json) {
    let mut sorted: Vec<_> = volumes.iter().collect();
    sorted.sort_by_key(|volume| &volume.path);
    for volume in sorted {
        // The kubelet changes the group of no file in a claim that is read-only here.
        let claim = |name: String| {
            let source = json!({"claimName": name, "readOnly": volume.read_only.then_some(true)});
            ("persistentVolumeClaim", source)
        };
        let (kind, source) = match (&volume.secret, &volume.claim_name) {
            (Some(secret), _) => ("secret", json!({"secretName": secret})),
            (None, Some(name)) => claim(name.to_string()),
            (None, None) => claim(volume.own_claim_name(address)),
        };
        let is_read_only = volume.read_only || volume.secret.is_some();
        let mount = json!({"mountPath": volume.path, "readOnly": is_read_only.then_some(true)});
        add_volume(
            pod,
            pod::volume(&volume.name_in_pod(), kind, source),
            [mount],
        );
    }
}

/// The inverse of [`mount`] and [`Volume::claim`]. A claim that harmony did not make stays its owner's.
pub fn import(deployment: &Json, container: &Json, address: &Address, live: &Live) -> Json {
    let has_second_pod = deployment.count("/spec/replicas") > 1
        || deployment.text("/spec/strategy/type") == "RollingUpdate";
    let block = |mount: &Json| {
        let name = mount.text("/name").strip_prefix(PREFIX)?;
        let path = mount.text("/mountPath").parse().ok()?;
        let volume = deployment.item("/spec/template/spec/volumes", "name", mount.text("/name"));
        let claim_name = volume.text("/persistentVolumeClaim/claimName");
        let claim = live.get(&kinds::CLAIM.named(&address.namespace, claim_name));
        let applied = &fields::applied(claim)["f:spec"];
        let mut block = match volume.at("/secret/secretName") {
            Json::Null if claim_name.is_empty() => return None,
            Json::Null if applied.is_null() || claim_name != format!("{}-{name}", address.name) => {
                json!({
                    "claim_name": claim_name, "read_only": mount["readOnly"],
                    "access_mode": has_second_pod.then_some("ReadWriteMany"),
                })
            }
            Json::Null => json!({
                "size": claim.at("/spec/resources/requests/storage"), "read_only": mount["readOnly"],
                "access_mode": claim.at("/spec/accessModes/0"),
                "storage_class": applied.get("f:storageClassName").map(|_| claim.at("/spec/storageClassName")),
            }),
            secret => json!({"secret": secret}),
        };
        block["name"] = (name != default_name(&path)).then_some(name).into();
        block["path"] = json!(path);
        Some(block)
    };
    let mounts = container.items("/volumeMounts").iter();
    mounts.filter_map(block).collect()
}
