//! The settings that web applications and models share. Each scenario runs for both, unless one would prove nothing more.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        every_setting_reaches_a_web_application_and_imports_clean: both,
        every_setting_reaches_a_model_and_imports_clean,
        old_pods_keep_their_files_until_a_rollout_succeeds,
        a_web_applications_volume_is_protected,
        a_models_volume_is_protected,
        a_typo_does_not_stop_the_only_pod,
        a_claim_that_never_got_a_volume_does_not_block_going_back,
        an_unknown_image_hides_only_what_it_affects: both,
    ]
}

const SETTINGS: &str = r#"replicas = 2;env = { HOST = "db-$(A)" };env_from_secrets = ["keys"];restart_on = ["r1"]
    derived_env = { DSN = "$(TOKEN)@$(HOST)/$(POD)" };secret_env {;name = "TOKEN";secret = "keys";key = "token";}
    pod_labels = { team = "a" };pod_annotations = { note = "b" }
    config_files = { "/etc/shop.yaml" = "private-text", "/etc/other/shop.yaml" = "" }
    volume {;path = "/media";size = "1Gi";access_mode = "ReadWriteMany";}
    volume {;path = "/keys";secret = "keys";}
    allow_from {;namespaces = ["front"];};deletion_protection = false
    pod_patch = yamlencode({ spec = { terminationGracePeriodSeconds = 77, containers = [
      { name = "proxy", image = "example.test/proxy:1", args = ["private-word"]
        livenessProbe = { httpGet = { port = 1, httpHeaders = [{ name = "Token", value = "private-header" }] } } },
      { name = "CONTAINER", env = [{ name = "POD", valueFrom = { fieldRef = { fieldPath = "metadata.name" } } }] },
    ] } })"#;

fn every_setting_reaches(cx: &Context, shop: &Shop, container: &str) -> Result<()> {
    let (kubectl, ns) = (shop.kubectl, shop.ns);
    kubectl.namespace(ns)?;
    kubectl.apply_yaml(&format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{namespace: {ns}, name: keys}}, stringData: {{token: t}}}}"
    ))?;
    let ws = shop.write(1, &SETTINGS.replace("CONTAINER", container))?;
    ws.apply()?;
    ws.expect_no_changes()?;
    assert!(
        !ws.resource(shop.address)?["objects"]
            .to_string()
            .contains("private-")
    );

    let Value::Object(template) = shop.template()? else {
        anyhow::bail!("no template");
    };
    let (metadata, pod) = (&template["metadata"], &template["spec"]);
    assert_eq!(
        [
            &metadata["labels"]["team"],
            &metadata["annotations"]["note"]
        ],
        ["a", "b"]
    );
    let names = |list: &Value| Vec::from_iter(items(list).map(|it| text(&it["name"]).to_owned()));
    assert_eq!(names(&pod["containers"]), [container, "proxy"]);
    assert_eq!(pod["terminationGracePeriodSeconds"], 77);
    let own = &pod["containers"][0];
    let mut variables = names(&own["env"]);
    variables.retain(|it| ["POD", "HOST", "TOKEN", "DSN"].contains(&it.as_str()));
    assert_eq!(variables, ["POD", "HOST", "TOKEN", "DSN"]);
    assert_eq!(own["envFrom"][0]["secretRef"]["name"], "keys");
    assert_eq!(
        file(shop, &shop.template()?, "/etc/shop.yaml")?,
        "private-text"
    );
    assert_eq!(file(shop, &shop.template()?, "/etc/other/shop.yaml")?, "");
    assert_eq!(
        kubectl.get(kind::CLAIM, ns, "shop-media")?["status"]["phase"],
        "Bound"
    );

    let policy = shop.get(kind::POD_NETWORK_POLICY)?["spec"].take();
    assert_eq!(
        policy["podSelector"],
        shop.get(kind::DEPLOYMENT)?["spec"]["selector"]
    );
    let peers = policy["ingress"][0]["from"].to_string();
    assert!(peers.contains("front"));
    assert_eq!(
        peers.contains("policy-group.network.openshift.io/ingress"),
        shop.address == WEBAPP
    );
    kubectl.until(kind::DISRUPTION_BUDGET, ns, "shop", |it| {
        it["status"]["expectedPods"] == 2 && it["status"]["disruptionsAllowed"] == 1
    })?;
    shop.expect_clean_import(cx)?;

    shop.write(1, "deletion_protection = false")?.apply()?;
    ws.expect_no_changes()?;
    assert!(!shop.has(kind::POD_NETWORK_POLICY)? && !shop.has(kind::DISRUPTION_BUDGET)?);
    let left = shop.template()?.to_string();
    for gone in [
        "proxy",
        "TOKEN",
        "media",
        "config-files",
        "restart-on",
        "77",
    ] {
        assert!(!left.contains(gone), "{gone} in {left}");
    }
    Ok(())
}

/// The content of a file in the pods of this template.
fn file(shop: &Shop, template: &Value, path: &str) -> Result<Value> {
    let pod = &template["spec"];
    let mut mounts = items(&pod["containers"][0]["volumeMounts"]);
    let mount = mounts
        .find(|it| it["mountPath"] == path)
        .unwrap_or(&Value::Null);
    let volume = items(&pod["volumes"]).find(|it| it["name"] == mount["name"]);
    let name = text(&volume.unwrap_or(&Value::Null)["configMap"]["name"]);
    Ok(shop.kubectl.get(kind::CONFIG_MAP, shop.ns, name)?["data"][text(&mount["subPath"])].take())
}

fn every_setting_reaches_a_web_application_and_imports_clean(cx: &Context) -> Result<()> {
    every_setting_reaches(cx, &Shop::webapp(cx)?, "app")
}

fn every_setting_reaches_a_model_and_imports_clean(cx: &Context) -> Result<()> {
    every_setting_reaches(cx, &Shop::on(cx, cx.east()?, MODEL)?, "vllm")
}

fn old_pods_keep_their_files_until_a_rollout_succeeds(cx: &Context) -> Result<()> {
    let shop = Shop::webapp(cx)?;
    let write =
        |content: &str| shop.write(1, &format!(r#"config_files = {{ "/a" = "{content}" }}"#));
    let maps = || -> Result<Vec<Value>> {
        let mut all = shop.kubectl.list(kind::CONFIG_MAP, shop.ns)?;
        all.retain(|it| name_of(it).starts_with("shop"));
        Ok(all)
    };
    write("good")?.apply()?;
    let old = shop.template()?;

    shop.cluster.set_pods(shop.ns, Pods::Crash)?;
    write("bad")?
        .fails(&["apply"])?
        .complains(&[Pods::CRASH_LINE])?;
    assert_eq!(
        [
            file(&shop, &old, "/a")?,
            file(&shop, &shop.template()?, "/a")?
        ],
        ["good", "bad"]
    );
    shop.cluster.set_pods(shop.ns, Pods::Ready)?;
    write("better")?.apply()?;
    let [map] = &maps()?[..] else {
        anyhow::bail!("the earlier files are left: {:?}", maps()?);
    };

    let key = map["data"].as_object().and_then(|it| it.keys().next());
    let edit = json!({ "data": { key.cloned().unwrap_or_default(): "by hand" } });
    shop.kubectl
        .patch(kind::CONFIG_MAP, shop.ns, name_of(map), &edit)?;
    shop.ws.apply()?.says(&["1 changed"])?;
    assert_eq!(file(&shop, &shop.template()?, "/a")?, "better");
    shop.ws.expect_no_changes().map(drop)
}

fn volume_is_protected(shop: &Shop) -> Result<()> {
    let volume = |arguments: &str| format!("volume {{;{arguments};}}");
    let claim = || shop.kubectl.get(kind::CLAIM, shop.ns, "shop-var-lib-shop");
    let ws = shop.write(1, &volume(r#"path = "/var/lib/shop";size = "2Gi""#))?;
    ws.apply()?;
    let uid = uid_of(&claim()?).to_owned();
    assert_eq!(
        shop.get(kind::DEPLOYMENT)?["spec"]["strategy"]["type"],
        "Recreate"
    );
    ws.fails(&["destroy"])?
        .complains(&["deletion_protection"])?;
    for (arguments, cause) in [
        (String::new(), "deletion_protection"),
        (
            "deletion_protection = false".to_owned(),
            "deletion_protection",
        ),
        (
            volume(r#"path = "/var/lib/typo";size = "2Gi""#),
            "deletion_protection",
        ),
        (
            volume(r#"path = "/var/lib/shop";size = "1Gi""#),
            "cannot shrink",
        ),
        (
            volume(r#"path = "/var/lib/shop";size = "2Gi";access_mode = "ReadWriteMany""#),
            "cannot change",
        ),
    ] {
        shop.write(1, &arguments)?
            .fails(&["plan"])?
            .complains(&[cause])?;
    }

    shop.write(1, &volume(r#"path = "/data";size = "2Gi""#))?
        .fails(&["plan"])?
        .says(&[r#"set `name = "var-lib-shop"`"#])?;
    let moved = volume(r#"path = "/data";name = "var-lib-shop";size = "3Gi""#);
    shop.write(1, &moved)?
        .run(&["apply", "-json"])?
        .warns(&["downtime"])?;
    assert_eq!(uid_of(&claim()?), uid);
    shop.write(1, &format!("{moved};deletion_protection = false"))?
        .apply()?;
    ws.destroy()?.says(&["shop-var-lib-shop will be deleted"])?;
    assert!(claim().is_err());
    Ok(())
}

fn a_web_applications_volume_is_protected(cx: &Context) -> Result<()> {
    volume_is_protected(&Shop::webapp(cx)?)
}

fn a_models_volume_is_protected(cx: &Context) -> Result<()> {
    volume_is_protected(&Shop::on(cx, cx.west()?, MODEL)?)
}

fn a_typo_does_not_stop_the_only_pod(cx: &Context) -> Result<()> {
    let shop = Shop::on(cx, cx.west()?, MODEL)?;
    shop.write(1, "")?.apply()?;
    let before = shop.template()?;
    for (arguments, missing) in [
        (r#"env_from_secrets = ["typo"]"#, "There is no Secret"),
        (
            r#"volume {;path = "/a";size = "1Gi";storage_class = "typo";}"#,
            "There is no StorageClass typo",
        ),
    ] {
        shop.write(1, arguments)?
            .fails(&["apply"])?
            .complains(&[missing, "nothing was changed"])?;
        assert_eq!(shop.template()?, before);
    }
    shop.write(1, "")?.expect_no_changes().map(drop)
}

fn a_claim_that_never_got_a_volume_does_not_block_going_back(cx: &Context) -> Result<()> {
    let shop = Shop::webapp(cx)?;
    shop.write(1, "")?.apply()?;
    let volume = r#"volume {;path = "/a";size = "1Gi";storage_class = "typo";access_mode = "ReadWriteMany";}"#;
    shop.write(1, &format!(r#"{volume};scheduling_grace = "1s""#))?
        .fails(&["apply"])?
        .complains(&["storage_class"])?;
    shop.write(1, "")?.apply()?;
    assert!(shop.kubectl.list(kind::CLAIM, shop.ns)?.is_empty());
    shop.ws.expect_no_changes().map(drop)
}

fn an_unknown_image_hides_only_what_it_affects(cx: &Context) -> Result<()> {
    let shop = Shop::webapp(cx)?;
    let write = |tag: u32| {
        let arguments = format!(
            r#"name = "shop";namespace = "{}";image = terraform_data.image.output
               before_rollout {{;args = ["migrate"];}};volume {{;path = "/a";size = "1Gi";}}"#,
            shop.ns
        );
        let image = block(
            "terraform_data.image",
            &format!("input = \"example.test/shop:{tag}\""),
        );
        shop.ws.write(image + &block(WEBAPP, &arguments))
    };
    write(1)?.apply()?;
    write(2)?.run(&["plan", "-json"])?.warns(&["downtime"])?;
    let plan = shop.ws.plan()?;
    let unknown = plan.change(WEBAPP)["after_unknown"]["objects"].as_object();
    let kinds = unknown
        .into_iter()
        .flatten()
        .filter_map(|(key, _)| key.split('/').nth(2));
    assert_eq!(Vec::from_iter(kinds), ["Deployment", "Job"]);
    shop.ws.run(&["apply", acceptance_tests::Plan::FILE])?;
    shop.ws.expect_no_changes().map(drop)
}
