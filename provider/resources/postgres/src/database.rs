//! The arguments of both resources, and the operator's refusals, which we make at plan.

use super::OPERATOR;
use harmony_kubernetes::backend::{Address, Advice, own_metadata, stamps};
use harmony_kubernetes::types::{DnsLabel, Key, ObjectName, Quantity, ServiceName};
use harmony_kubernetes::wait::Cause;
use harmony_kubernetes::{Object, fields};
use harmony_workload::pod::{Resources, plausible_bytes};
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use tfplugin::{Diagnostic, Model, Parsed, Path};

/// The first whose clients can open a connection with TLS, which a Route needs.
const OLDEST_MAJOR: u32 = 17;

/// The settings that the operator keeps to itself.
const FIXED: &str = "allow_system_table_mods archive_cleanup_command archive_command archive_mode bonjour bonjour_name \
    cluster_name config_file data_directory data_sync_retry event_source external_pid_file hba_file hot_standby ident_file \
    jit_provider listen_addresses log_destination log_directory log_file_mode log_filename log_rotation_age log_rotation_size \
    log_truncate_on_rotation logging_collector port primary_conninfo primary_slot_name promote_trigger_file \
    recovery_end_command recovery_min_apply_delay recovery_target recovery_target_action recovery_target_inclusive \
    recovery_target_lsn recovery_target_name recovery_target_time recovery_target_timeline recovery_target_xid \
    restart_after_crash restore_command shared_preload_libraries ssl ssl_ca_file ssl_cert_file ssl_crl_file ssl_dh_params_file \
    ssl_ecdh_curve ssl_key_file ssl_passphrase_command ssl_passphrase_command_supports_reload ssl_prefer_server_ciphers \
    stats_temp_directory synchronized_standby_slots synchronous_standby_names syslog_facility syslog_ident \
    syslog_sequence_numbers syslog_split_messages temp_tablespaces unix_socket_directories unix_socket_group \
    unix_socket_permissions";

#[derive(Model)]
#[tf(rule = short_name(name), rule = usable_size(storage_size), rule = settable(parameters), rule = own_names(database, owner))]
pub struct Database {
    /// The name of the CloudNativePG Cluster, of up to 50 characters.
    #[tf(replace)]
    pub name: ServiceName,
    /// It is created if missing, and never deleted.
    #[tf(replace)]
    pub namespace: DnsLabel,
    /// The size of each instance's volume. It can grow if its storage class allows, and never shrink.
    pub storage_size: Quantity,
    /// It cannot change later. Default: the cluster's.
    pub storage_class: Option<ObjectName>,
    /// The number of PostgreSQL servers in a cluster: one primary, and standbys.
    #[tf(default = 1, range = 1..=32)]
    pub instances: u32,
    /// An image for CloudNativePG whose tag starts with the PostgreSQL version, 17 or newer.
    #[tf(default = "ghcr.io/cloudnative-pg/postgresql:17.10-standard-trixie")]
    pub image: Parsed<Image>,
    /// The application's database. It cannot change later.
    #[tf(default = "app")]
    pub database: String,
    /// The user that owns it. It cannot change later.
    #[tf(default = "app")]
    pub owner: String,
    /// Settings for `postgresql.conf`. One that needs a restart gets it, standbys first.
    pub parameters: BTreeMap<Key, String>,
    /// Refuses every change that would delete data. Turn it off in an apply of its own.
    #[tf(default = true)]
    pub deletion_protection: bool,
    #[tf(block)]
    pub resources: Resources,
}

/// An image reference, and the major version in its tag.
pub struct Image {
    text: String,
    pub major: u32,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not valid: its tag must start with the PostgreSQL version, {OLDEST_MAJOR} or newer, as in \"postgresql:17.10\". \
     The operator refuses `latest`, and a digest without a tag."
)]
pub struct BadImage(String);

impl FromStr for Image {
    type Err = BadImage;
    fn from_str(text: &str) -> Result<Self, BadImage> {
        let tag = harmony_kubernetes::image_tag(text).unwrap_or_default();
        let major = tag
            .split(|c: char| !c.is_ascii_digit())
            .next()
            .and_then(|digits| digits.parse().ok());
        let major = major.filter(|major| {
            (OLDEST_MAJOR..100).contains(major) && !text.contains(char::is_whitespace)
        });
        major
            .map(|major| Self {
                text: text.to_owned(),
                major,
            })
            .ok_or_else(|| BadImage(text.to_owned()))
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

type Verdict = Result<(), Diagnostic>;

fn short_name(name: &ServiceName) -> Verdict {
    if name.len() <= 50 {
        Ok(())
    } else {
        Diagnostic::invalid(
            "name",
            "CloudNativePG takes names of at most 50 characters.",
        )
    }
}

fn usable_size(size: &Quantity) -> Verdict {
    plausible_bytes("storage_size", size)
}

fn settable(parameters: &BTreeMap<Key, String>) -> Verdict {
    parameters.iter().try_for_each(|(name, value)| {
        let why = match &***name {
            name if FIXED
                .split(' ')
                .any(|fixed| fixed.eq_ignore_ascii_case(name)) =>
            {
                "CloudNativePG sets this one itself."
            }
            name if name.contains(['/', '-']) || name.contains(char::is_uppercase) => {
                "Give a setting's name in lower case."
            }
            _ if value.contains(char::is_control) => "A value must be one line.",
            _ => return Ok(()),
        };
        Diagnostic::invalid(Path::from("parameters").key(name), why)
    })
}

fn own_names(database: &str, owner: &str) -> Verdict {
    [("database", database), ("owner", owner)]
        .into_iter()
        .try_for_each(|(argument, name)| {
            if !(1..=63).contains(&name.len())
                || !name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
            {
                return Diagnostic::invalid(argument, "Use 1 to 63 letters, digits, '_' and '-'.");
            }
            let is_reserved = ["postgres", "template0", "template1", "streaming_replica"]
                .contains(&name)
                || name.starts_with("pg_");
            if is_reserved {
                Diagnostic::invalid(
                    argument,
                    format!("{name:?} is PostgreSQL's or the operator's own."),
                )
            } else {
                Ok(())
            }
        })
}

impl Database {
    pub fn address(&self) -> Address {
        Address {
            namespace: self.namespace.to_string(),
            name: self.name.to_string(),
        }
    }

    /// Takes from `stored` the arguments that cannot change. With a live value in one, [`Self::check_update`]
    /// would refuse the very plan that undoes the edit.
    pub fn keep_fixed(&mut self, stored: &Self) {
        self.database.clone_from(&stored.database);
        self.owner.clone_from(&stored.owner);
        self.storage_class.clone_from(&stored.storage_class);
    }

    /// Refuses what the operator would refuse, or would accept and then ignore.
    pub fn check_update(&self, new: &Self) -> Verdict {
        if new.storage_size < self.storage_size {
            let detail = format!(
                "It is {}, and Kubernetes cannot shrink it to {}.",
                self.storage_size, new.storage_size
            );
            return Err(Diagnostic::error("A volume cannot shrink", detail).at("storage_size"));
        }
        if new.image.major < self.image.major {
            let detail = format!(
                "The data is in the format of PostgreSQL {}, which {} cannot read.",
                self.image.major, new.image.major
            );
            return Err(Diagnostic::error("PostgreSQL cannot be downgraded", detail).at("image"));
        }
        let fixed = [
            ("database", self.database != new.database),
            ("owner", self.owner != new.owner),
            ("storage_class", self.storage_class != new.storage_class),
        ];
        fixed.into_iter().find(|(_, changed)| *changed).map_or(Ok(()), |(argument, _)| {
            let detail = "It counts only when the database is first made, so the change would have no effect. Put the old value back.";
            Err(Diagnostic::error(format!("{argument} cannot change"), detail).at(argument))
        })
    }

    /// The arguments behind a Cluster, as JSON. Of a hand-made one's parameters it takes none: the operator's defaults
    /// are mixed in with them, and they stay as they are.
    pub fn import(cluster: &Json) -> Json {
        let spec = &cluster["spec"];
        let bootstrap = ["initdb", "pg_basebackup", "recovery"]
            .map(|method| &spec["bootstrap"][method])
            .into_iter()
            .find(|b| !b.is_null());
        let bootstrap = bootstrap.unwrap_or(&Json::Null);
        let parameters: BTreeMap<Key, String> =
            own_metadata(cluster, "/spec/postgresql/parameters", &Json::Null);
        let is_ours = !fields::applied(cluster).is_null();
        json!({
            "name": cluster.name(), "namespace": cluster.text("/metadata/namespace"),
            "storage_size": spec.at("/storage/size"), "storage_class": spec.at("/storage/storageClass"),
            "instances": spec["instances"],
            "image": if is_ours || !spec["imageName"].is_null() { &spec["imageName"] } else { cluster.at("/status/image") },
            "database": bootstrap["database"], "owner": bootstrap["owner"],
            "parameters": parameters,
            "deletion_protection": stamps::protection(cluster),
            "resources": Resources::import(spec),
        })
    }
}

/// What to do about a wait that fails.
pub fn advice() -> Vec<Advice> {
    vec![
        Advice::new(Cause::NotServed, "name", OPERATOR.install).if_it_mentions("Cluster"),
        Advice::new(
            Cause::NotServed,
            "name",
            "Routes are OKD's, and TLSRoutes the Gateway API's, from its version 1.5.",
        ),
        Advice::new(
            Cause::Volume,
            "storage_size",
            "Check `storage_class` and `storage_size`.",
        ),
        Advice::new(
            Cause::RouteRefused,
            "name",
            "Change `host`, or remove what holds it.",
        )
        .if_it_mentions("HostAlreadyClaimed"),
        Advice::new(Cause::ImagePull, "image", "Check `image`."),
        Advice::new(
            Cause::Unschedulable,
            "instances",
            "Lower `instances`, or the requests in `resources`.",
        ),
        Advice::new(
            Cause::OutOfMemory,
            "resources.memory_limit",
            "Raise `memory_limit`, or lower `shared_buffers` and `work_mem`.",
        ),
    ]
}
