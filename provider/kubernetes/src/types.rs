//! Kubernetes' names and amounts as argument types.

use crate::names;
use std::collections::BTreeMap;
use tfplugin::Parsed;

/// A namespace's name.
pub type DnsLabel = Parsed<names::DnsLabel>;
/// A name that a Service can have.
pub type ServiceName = Parsed<names::ServiceName>;
/// The name of most other objects.
pub type ObjectName = Parsed<names::ObjectName>;
/// A DNS name.
pub type Host = Parsed<names::Host>;
/// The key of a label, annotation or taint.
pub type Key = Parsed<names::Key>;
/// The value of a label or taint.
pub type LabelValue = Parsed<names::LabelValue>;
/// A key in a Secret.
pub type DataKey = Parsed<names::DataKey>;
/// An amount such as `10Gi`.
pub type Quantity = Parsed<crate::Quantity>;
/// Labels, or a selector.
pub type Labels = BTreeMap<Key, LabelValue>;
/// Annotations.
pub type Annotations = BTreeMap<Key, String>;
/// Environment variables.
pub type Environment = BTreeMap<Parsed<names::EnvName>, String>;
