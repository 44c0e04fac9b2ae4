//! What each resource on a cluster renders for the arguments and facts of its released state. A
//! change to a snapshot is a change that an upgrade would make to live objects.

use harmony_apps as apps;
use harmony_engine::{Args, Inputs, Placement, Tracking, imported};
use harmony_kubernetes::backend::actions::OnKubernetes;
use harmony_okd as okd;
use harmony_postgres as postgres;
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use std::path::Path;

#[cfg(test)]
fn assert_render<D: OnKubernetes>() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../acceptance-tests/released");
    let state = |format| std::fs::read(folder.join(format!("{}.v{format}.json", D::TYPE.name)));
    let file = state(0).or_else(|_| state(1)).unwrap();
    let attributes =
        serde_json::from_slice::<Json>(&file).unwrap()["instance"]["attributes"].take();
    let Args::<D> {
        resource,
        placement,
    } = imported(&attributes).unwrap();
    let tracking: Tracking = imported::<<D::Placement as Placement>::Tracking>(&attributes)
        .unwrap()
        .into();
    let typed = |facts| serde_json::from_value(json!(facts)).unwrap_or_default();
    let all_facts: BTreeMap<_, D::Facts> = tracking
        .records
        .into_iter()
        .map(|(site, record)| (site, typed(record.facts)))
        .collect();
    let render = |(site, facts): (&String, _)| {
        let inputs = Inputs {
            placement: &placement,
            site,
            facts,
            all_facts: &all_facts,
        };
        resource.render(&inputs).objects.yaml()
    };
    insta::assert_snapshot!(
        D::TYPE.name,
        all_facts
            .iter()
            .map(render)
            .collect::<Vec<_>>()
            .join("---\n")
    );
}

macro_rules! renders {
    ($($test:ident: $resource:ty,)*) => {
        $(
            #[test]
            fn $test() {
                assert_render::<$resource>();
            }
        )*
    };
}

renders! {
    argocd_application: apps::Application,
    manifest: apps::Manifest,
    nats_pki: apps::NatsPki,
    webapp: apps::Webapp,
    nmstate: okd::Nmstate,
    nmstate_bond: okd::Bond,
    node_health: okd::NodeHealth,
    okd_ingress_certificate: okd::IngressCertificate,
    okd_route: okd::Route,
    okd_router: okd::Router,
    okd_user_workload_monitoring: okd::UserWorkloadMonitoring,
    olm_catalog_source: okd::CatalogSource,
    olm_operator: okd::Operator,
    postgres_cluster: postgres::PostgresCluster,
    postgres_failover: postgres::PostgresFailover,
    vllm_deployment: harmony_serving::Vllm,
}

#[test]
fn the_balancer_asks_for_the_check_that_the_node_health_endpoint_offers() {
    assert_eq!(harmony_firewall::NODE_HEALTH_CHECK, okd::NODE_HEALTH_CHECK);
}
