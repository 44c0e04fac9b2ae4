//! The Operator Lifecycle Manager: `harmony_olm_catalog_source` and `harmony_olm_operator`.

mod catalog;
mod operator;
mod status;

pub use catalog::CatalogSource;
pub use operator::Operator;

use harmony_kubernetes::Kind;

pub(crate) const CATALOG: Kind = Kind {
    api_version: "operators.coreos.com/v1alpha1",
    name: "CatalogSource",
};
pub(crate) const SUBSCRIPTION: Kind = Kind {
    api_version: "operators.coreos.com/v1alpha1",
    name: "Subscription",
};
const PLAN: Kind = Kind {
    api_version: "operators.coreos.com/v1alpha1",
    name: "InstallPlan",
};
const CSV: Kind = Kind {
    api_version: "operators.coreos.com/v1alpha1",
    name: "ClusterServiceVersion",
};
const GROUP: Kind = Kind {
    api_version: "operators.coreos.com/v1",
    name: "OperatorGroup",
};
const PACKAGE: Kind = Kind {
    api_version: "packages.operators.coreos.com/v1",
    name: "PackageManifest",
};

const NO_OLM: &str = "The Operator Lifecycle Manager comes with OKD. Elsewhere, install it first.";
