//! `harmony_nmstate` and `harmony_nmstate_bond`.

use acceptance_tests::proxy::{Fault, Proxy, Seen};
use acceptance_tests::sandbox::real::nmstatectl;
use acceptance_tests::sandbox::{Controller, Node};

use super::*;

pub fn all() -> Vec<Scenario> {
    let mut all = scenarios![
        shared_lifecycle_of_a_bond: both,
        shared_lifecycle_of_the_instance: both,
        destroy_keeps_or_removes_and_never_strands,
        a_renamed_bond_leaves_no_old_one_behind,
        a_nodes_error_and_an_empty_selector_are_named,
        unseen_enactments_end_the_wait_unless_the_permission_arrives,
        what_a_node_would_refuse_is_refused_at_validate,
        a_toleration_replaces_the_default_and_a_failing_handler_is_named,
    ];
    if Controller::Nmstatectl.is_wanted() {
        all.extend(scenarios![nmstatectl_accepts_every_bond_that_validates]);
    }
    all
}

/// A cluster has one NMState, so the two CLIs take turns.
static INSTANCE: Mutex<()> = Mutex::new(());

const ADDRESS: &str = "harmony_nmstate_bond.this";

/// Adds a node that has the scenario's name, as its policy does.
fn with_node(cx: &Context) -> Result<&Kubectl> {
    let east = cx.east()?;
    east.add_node(&Node {
        name: &cx.namespace,
        gpus: 0,
        product: None,
        reserved: true,
    })?;
    east.kubectl
        .until(kind::NETWORK_STATE, "", &cx.namespace, |state| {
            state["status"].is_object()
        })?;
    Ok(&east.kubectl)
}

fn config(cx: &Context, arguments: &str) -> String {
    block(
        ADDRESS,
        &format!(r#"name = "{0}";node = "{0}";{arguments}"#, cx.namespace),
    )
}

/// An interface as the node has it, or null; and the one with the default route.
fn on_node(kubectl: &Kubectl, node: &str, interface: &str) -> Result<(Value, Value)> {
    let mut state = kubectl.get(kind::NETWORK_STATE, "", node)?["status"]["currentState"].take();
    let found = items(&state["interfaces"])
        .find(|found| found["name"] == interface)
        .cloned();
    Ok((
        found.unwrap_or_default(),
        state["routes"]["running"][0]["next-hop-interface"].take(),
    ))
}

fn shared_lifecycle_of_a_bond(cx: &Context) -> Result<()> {
    let (kubectl, node) = (with_node(cx)?, cx.namespace.as_str());
    let updated = r#"ports = ["eno2", "eno3", "eno4"];on_destroy = "remove";mode = "802.3ad";mtu = 9000;mac_from = "eno2"
        options = { lacp_rate = "fast", updelay = 200 };addresses = ["192.0.2.20/24", "2001:db8::20/64"];gateways = ["192.0.2.1"]
        dns_servers = ["192.0.2.1"]"#;
    let by_hand = json!([{ "op": "replace", "path": "/spec/desiredState/interfaces/0/link-aggregation/mode", "value": "broadcast" }]);
    Lifecycle {
        address: ADDRESS,
        created: config(cx, r#"ports = ["eno2", "eno3"];on_destroy = "keep""#),
        updated: config(cx, updated),
        drift: &|kubectl| kubectl.patch(kind::NETWORK_POLICY, "", node, &by_hand).map(drop),
        check_created: &|kubectl| {
            let (bond, _) = on_node(kubectl, node, "bond0")?;
            assert_eq!(
                bond["link-aggregation"],
                json!({ "mode": "active-backup", "port": ["eno2", "eno3"], "options": { "miimon": 100 } })
            );
            assert_eq!([&bond["ipv4"]["dhcp"], &bond["ipv6"]["enabled"]], [true, false]);
            Ok(())
        },
        check_updated: &|kubectl| {
            let (bond, _) = on_node(kubectl, node, "bond0")?;
            assert_eq!(
                bond["link-aggregation"]["options"],
                json!({ "miimon": 100, "lacp_rate": "fast", "updelay": 200 })
            );
            assert_eq!(
                bond["ipv4"],
                json!({ "enabled": true, "dhcp": false, "address": [{ "ip": "192.0.2.20", "prefix-length": 24 }] })
            );
            assert_eq!(
                json!([bond["mtu"], bond["copy-mac-from"], bond["ipv6"]["autoconf"]]),
                json!([9000, "eno2", false])
            );
            Ok(())
        },
    }
    .run(cx)?;
    assert_eq!(
        on_node(kubectl, node, "bond0")?,
        (Value::Null, "eno1".into())
    );
    Ok(())
}

fn shared_lifecycle_of_the_instance(cx: &Context) -> Result<()> {
    let _turn = lock(&INSTANCE);
    let address = "harmony_nmstate.this";
    let handlers = |kubectl: &Kubectl| {
        anyhow::Ok(
            kubectl.get(kind::DAEMON_SET, "nmstate", "nmstate-handler")?["status"]["numberReady"]
                .take(),
        )
    };
    let selector = |label: &str| block(address, &format!("node_selector = {{ {label} }}"));
    Lifecycle {
        address,
        created: selector(r#""nvidia.com/gpu.count" = "8""#),
        updated: selector(r#""kubernetes.io/hostname" = "cpu-1""#),
        drift: &|kubectl| {
            kubectl
                .patch(
                    kind::NMSTATE,
                    "",
                    "nmstate",
                    &json!({ "spec": { "nodeSelector": { "nvidia.com/gpu.count": null, "kubernetes.io/os": "linux" } } }),
                )
                .map(drop)
        },
        check_created: &|kubectl| {
            assert!(handlers(kubectl)?.as_u64() >= Some(3));
            let second = cx.workspace_on(&cx.east()?.admin)?;
            second
                .write(block(address, r#"name = "second""#))?
                .fails(&["apply"])?
                .complains(&["NMState nmstate already exists"])
                .map(drop)
        },
        check_updated: &|kubectl| handlers(kubectl).map(|ready| assert_eq!(ready, 1)),
    }
    .run(cx)
}

fn destroy_keeps_or_removes_and_never_strands(cx: &Context) -> Result<()> {
    let (kubectl, node, ws) = (
        with_node(cx)?,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.east()?.admin)?,
    );
    let uplink = |more: &str| config(cx, &format!(r#"ports = ["eno1", "eno2"];{more}"#));
    ws.write(uplink(r#"on_destroy = "keep""#))?.apply()?;
    assert_eq!(ws.resource(ADDRESS)?["nodes"], json!([node]));
    ws.destroy()?;
    assert!(
        kubectl.find(kind::NETWORK_POLICY, "", node)?.is_none()
            && on_node(kubectl, node, "bond0")?.1 == "bond0"
    );

    ws.write(uplink(r#"on_destroy = "remove""#))?.apply()?;
    ws.fails(&["destroy", "-refresh=false"])?.complains(&[
        "would strand a node",
        "default route",
        "fallback_port",
    ])?;
    let renamed = uplink(r#"on_destroy = "remove""#).replace("name = \"", "name = \"new-");
    ws.write(renamed)?
        .fails(&["plan"])?
        .complains(&["would strand a node"])?;
    ws.write(uplink(r#"on_destroy = "remove";fallback_port = "eno2""#))?
        .apply()?;
    ws.fails(&["destroy"])?.complains(&["another lease"])?;
    ws.write(uplink(
        r#"on_destroy = "remove";fallback_port = "eno2";mac_from = "eno2""#,
    ))?
    .apply()?;

    let report = kubectl.get(kind::NETWORK_STATE, "", node)?;
    let mut bridged = report["status"]["currentState"].clone();
    bridged["routes"]["running"][0]["next-hop-interface"] = "br-ex".into();
    bridged["interfaces"][0] = json!({ "name": "br-ex", "type": "ovs-bridge", "bridge": { "port": [{ "name": "bond0" }] } });
    kubectl.set_status(&report, &json!({ "currentState": bridged }))?;
    ws.fails(&["destroy"])?
        .complains(&["on br-ex, which is built on the bond"])?;

    kubectl.set_status(&report, &report["status"])?;
    ws.destroy()?;
    assert_eq!(
        on_node(kubectl, node, "bond0")?,
        (Value::Null, "eno2".into())
    );
    assert!(kubectl.find(kind::NETWORK_POLICY, "", node)?.is_none());
    Ok(())
}

fn a_renamed_bond_leaves_no_old_one_behind(cx: &Context) -> Result<()> {
    let (kubectl, node, ws) = (
        with_node(cx)?,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.east()?.admin)?,
    );
    let bond = |name: &str| {
        config(
            cx,
            &format!(r#"interface = "{name}";ports = ["eno2", "eno3"];on_destroy = "remove""#),
        )
    };
    ws.write(bond("bond0"))?.apply()?;
    ws.write(bond("bond1"))?.apply()?;
    assert!(
        on_node(kubectl, node, "bond0")?.0.is_null()
            && !on_node(kubectl, node, "bond1")?.0.is_null()
    );
    ws.destroy().map(drop)
}

fn unseen_enactments_end_the_wait_unless_the_permission_arrives(cx: &Context) -> Result<()> {
    with_node(cx)?;
    let proxy = Proxy::start(&cx.east()?.admin)?;
    let ws = cx.workspace_on(&proxy.access)?;
    let refuse = |mut times: u32| {
        proxy.inject(move |seen: &Seen| {
            // The waiter's lists come in pages.
            let is_waiters = seen.path.ends_with("enactments")
                && (seen.is_watch() || seen.query.contains("limit="));
            times = times.checked_sub(u32::from(is_waiters))?;
            is_waiters.then_some(Fault::Status(403, "Forbidden"))
        })
    };
    refuse(u32::MAX);
    ws.write(config(
        cx,
        r#"ports = ["eno2", "eno3"];on_destroy = "keep""#,
    ))?;
    ws.fails(&["apply"])?.complains(&[
        "Cannot tell whether",
        "NodeNetworkConfigurationEnactment",
        "`wait = false`",
    ])?;
    refuse(2);
    ws.apply()?;
    ws.destroy().map(drop)
}

fn a_nodes_error_and_an_empty_selector_are_named(cx: &Context) -> Result<()> {
    let (kubectl, node, ws) = (
        with_node(cx)?,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.east()?.admin)?,
    );
    let ports = |ports: &str| config(cx, &format!(r#"ports = [{ports}];on_destroy = "remove""#));
    ws.write(ports(r#""eno2""#).replace("node = \"", "node = \"no-"))?
        .fails(&["apply"])?
        .complains(&["No node matches"])?;
    let error = [
        &format!("Node {node}: FailedToConfigure"),
        "unknown port \"eno9\"",
    ];
    ws.write(ports(r#""eno2", "eno9""#))?
        .fails(&["apply"])?
        .complains(&error)?;
    assert!(ws.instances(ADDRESS)?.is_empty());
    ws.write(ports(r#""eno2", "eno3""#))?
        .apply()?
        .says(&["Adopting"])?;

    // For a moment the status still says that the earlier generation succeeded.
    ws.write(ports(r#""eno2", "eno9""#))?
        .fails(&["apply"])?
        .complains(&error)?;
    assert_eq!(
        on_node(kubectl, node, "bond0")?.0["link-aggregation"]["port"],
        json!(["eno2", "eno3"])
    );
    let rival = cx.workspace_on(&cx.east()?.admin)?;
    rival
        .write(ports(r#""eno4""#).replace("name = \"", "name = \"rival-"))?
        .fails(&["apply"])?
        .complains(&["already configures bond0"])?;
    ws.destroy().map(drop)
}

fn what_a_node_would_refuse_is_refused_at_validate(cx: &Context) -> Result<()> {
    let with =
        |more: &str| format!(r#"name = "a";on_destroy = "keep";ports = ["eno1", "eno2"];{more}"#);
    let on_one = |more: &str| with(&format!(r#"node = "a";{more}"#));
    cx.workspace()?.expect_invalid(
        "harmony_nmstate_bond",
        &[
            (with(""), "Set `node`"),
            (
                with(r#"node_selector = { a = "b" };addresses = ["192.0.2.20/24"]"#),
                "same address",
            ),
            (on_one(r#"mode = "lacp""#), "802.3ad"),
            (on_one("options = { miimom = 100 }"), "miimon"),
            (
                on_one("options = { miimon = 100, arp_interval = 100 }"),
                "not both",
            ),
            (
                on_one(r#"options = { lacp_rate = "fast" }"#),
                "only for `mode",
            ),
            (
                on_one(r#"options = { xmit_hash_policy = "layer3" }"#),
                "layer3+4",
            ),
            (on_one("options = { num_grat_arp = 256 }"), "up to 255"),
            (on_one("ipv6_auto = true;mtu = 1000"), "1280"),
            (on_one(r#"mac_from = "eno3""#), "not one of `ports`"),
            (on_one(r#"addresses = ["192.0.2.20"]"#), "prefix length"),
            (
                on_one(r#"addresses = ["192.0.2.20/24"];gateways = ["198.51.100.1"]"#),
                "none of `addresses`",
            ),
            (on_one(r#"fallback_port = "eno1""#), "only for"),
            (on_one(r#"interface = "eno1""#), "own name"),
        ],
    )
}

fn a_toleration_replaces_the_default_and_a_failing_handler_is_named(cx: &Context) -> Result<()> {
    let mut cluster = cx.private_cluster()?;
    cluster.install(Flavour::Nmstate)?;
    cluster.add_node(&Node {
        name: "tainted",
        gpus: 0,
        product: None,
        reserved: true,
    })?;
    let ws = cx.workspace_on(&cluster.admin)?;
    let handlers = || {
        anyhow::Ok(cluster.kubectl.get(kind::DAEMON_SET, "nmstate", "nmstate-handler")?["status"]["desiredNumberScheduled"].take())
    };
    cluster.set_pods("nmstate", Pods::ImagePull)?;
    ws.write(block("harmony_nmstate.this", ""))?
        .fails(&["apply"])?
        .complains(&["cannot pull image"])?
        .omits(&["Timed out"])?;
    assert_eq!(handlers()?, 5);
    cluster.set_pods("nmstate", Pods::Ready)?;
    ws.write(block(
        "harmony_nmstate.this",
        r#"toleration {;key = "other";operator = "Exists";}"#,
    ))?
    .apply()?;
    assert_eq!(handlers()?, 4);
    Ok(())
}

/// Every mode with each option at and past its limits, and with each way to get an address.
fn bond_variants() -> Vec<String> {
    let numbers = "miimon updelay downdelay arp_interval arp_missed_max min_links lp_interval num_grat_arp num_unsol_na \
                   packets_per_slave resend_igmp ad_actor_sys_prio ad_user_port_key";
    let words = [
        (numbers, "1 256 65536"),
        ("use_carrier tlb_dynamic_lb balance-slb", "true false"),
        (
            "lacp_rate xmit_hash_policy primary_reselect fail_over_mac ad_select arp_validate arp_all_targets all_slaves_active",
            "1 2 7 x",
        ),
        ("lacp_rate", "slow fast"),
        (
            "xmit_hash_policy",
            "layer2 layer3+4 layer2+3 encap2+3 encap3+4 vlan+srcmac",
        ),
        ("primary_reselect", "always better failure"),
        ("fail_over_mac", "none active follow"),
        ("ad_select", "stable bandwidth count"),
        (
            "arp_validate",
            "none active backup all filter filter_active filter_backup",
        ),
        ("arp_all_targets", "any all"),
        ("all_slaves_active", "dropped delivered"),
        ("ad_actor_system", "02:00:00:00:00:01 01:00:5e:00:00:01"),
        ("arp_ip_target", "192.0.2.1"),
        ("primary", "eno2"),
    ];
    let options = words.into_iter().flat_map(|(names, values)| {
        let each = move |name| {
            values
                .split(' ')
                .map(move |value| format!("options = {{ {name:?} = {value:?} }}"))
        };
        names.split_whitespace().flat_map(each)
    });
    let others = [
        "",
        "dhcp = false",
        "ipv6_auto = true",
        "ipv6_auto = true;mtu = 1000",
        "mtu = 68",
        r#"mac_from = "eno2""#,
        r#"mac_from = "eno2";options = { fail_over_mac = "active" }"#,
        r#"options = { balance-slb = true, xmit_hash_policy = "vlan+srcmac" }"#,
        r#"options = { num_grat_arp = 1, num_unsol_na = 2 }"#,
        r#"options = { arp_interval = 100, arp_ip_target = "192.0.2.1", miimon = 0 }"#,
        r#"dns_servers = ["192.0.2.1", "2001:db8::1"];ipv6_auto = true"#,
        r#"addresses = ["192.0.2.20/24"];dhcp = true"#,
        r#"addresses = ["2001:db8::20/64"];gateways = ["fe80::1"];dhcp = false"#,
        r#"addresses = ["192.0.2.20/24", "2001:db8::20/64"];gateways = ["192.0.2.1", "2001:db8::1"];dns_servers = ["192.0.2.1"]"#,
    ];
    let all: Vec<_> = options.chain(others.map(String::from)).collect();
    let modes = [
        "active-backup",
        "802.3ad",
        "balance-rr",
        "balance-xor",
        "broadcast",
        "balance-tlb",
        "balance-alb",
    ];
    modes
        .iter()
        .flat_map(|mode| all.iter().map(move |it| format!("mode = {mode:?};{it}")))
        .collect()
}

fn nmstatectl_accepts_every_bond_that_validates(cx: &Context) -> Result<()> {
    let ws = cx.workspace_on(&cx.east()?.admin)?;
    let bond = |(index, variant): (usize, &String)| {
        let body = format!(
            r#"name = "{}-{index}";node = "n";wait = false;ports = ["eno2", "eno3"];on_destroy = "keep";{variant}"#,
            cx.namespace
        );
        (
            format!("\"case{index}\""),
            block(&format!("harmony_nmstate_bond.case{index}"), &body),
        )
    };
    let mut bonds: Vec<_> = bond_variants().iter().enumerate().map(bond).collect();
    let (all, config) = (bonds.len(), |bonds: &[(String, String)]| {
        bonds.iter().map(|(_, hcl)| &**hcl).collect::<String>()
    });
    let errors = ws
        .write(config(&bonds))?
        .fails(&["validate", "-json"])?
        .diagnostics();
    bonds.retain(|(label, _)| !errors.iter().any(|error| error.block.ends_with(label)));

    // Only the plan of an update has `objects`, so each bond gets a copy of one bond's state.
    ws.write(bond((all, &"mtu = 1400".to_owned())).1)?.apply()?;
    let mut state = ws.state()?;
    let template = state["resources"][0].to_string();
    ws.destroy()?;
    let copy = |(label, _): &(String, String)| {
        let index = label.trim_matches(|c: char| !c.is_ascii_digit());
        let renamed = template.replace(
            &format!("{}-{all}", cx.namespace),
            &format!("{}-{index}", cx.namespace),
        );
        serde_json::from_str::<Value>(&renamed.replace(&format!("\"case{all}\""), label))
    };
    state["resources"] = bonds.iter().map(copy).collect::<Result<_, _>>()?;
    ws.file("terraform.tfstate", state.to_string())?;
    ws.write(config(&bonds))?
        .run(&["plan", "-refresh=false", "-out=plan"])?;
    let plan = ws.run(&["show", "-json", "plan"])?.json()?;
    let mut refusals = Vec::new();
    for change in items(&plan["resource_changes"]) {
        let texts = change["change"]["after"]["objects"].as_object();
        let policy: Value =
            serde_json::from_str(texts.and_then(|it| it.values().next()).map_or("", text))?;
        let state = &policy["spec"]["desiredState"];
        refusals.extend(nmstatectl::refusal(state)?.map(|refusal| format!("{state}: {refusal}")));
    }
    println!("{} of {all} bonds validate", bonds.len());
    assert!(bonds.len() > all / 2 && items(&plan["resource_changes"]).count() == bonds.len());
    assert!(refusals.is_empty(), "{}", refusals.join("\n"));
    Ok(())
}
