//! A replacement destroys first, so its plan must show what would keep the create from working.

use super::rules::{alias, rules};
use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_typo_in_a_replacement_shows_before_the_old_rules_go,
        a_replacements_plan_makes_the_checks_of_its_create,
    ]
}

fn a_typo_in_a_replacement_shows_before_the_old_rules_go(cx: &Context) -> Result<()> {
    on_each_release(cx, |site, _| {
        let office = alias("office", "addresses", &["203.0.113.0/24"]);
        let web = rule(
            "pass",
            "wan",
            ["office,lan,192.0.2.7", "wanip,(self)", "443,ssh,6000-6010"],
        );
        let cluster = site.cluster(
            [],
            &format!(
                r#"public_address = "{}";pass_on = ["wan"]"#,
                site.fw.address(2)
            ),
        );
        let config = rules(&[&office, &web]) + &cluster;
        site.apply(&config)?;
        let renamed = config
            .replace("name = \"lab\"", "name = \"edge\"")
            .replace("name = \"prod\"", "name = \"main\"");
        let plan = |config: &str| site.ws.write(config)?.run(&["plan"]);
        plan(&renamed)?
            .says(&["2 to destroy"])?
            .omits(&["would be refused"])?;

        for (right, wrong) in [("= \"wan\"", "= \"wna\""), ("[\"wan\"]", "[\"wna\"]")] {
            site.refuses(&renamed.replace(right, wrong))?.complains(&[
                "no interface \"wna\"",
                "lan, wan",
                "its replacement",
            ])?;
        }
        for (right, wrong, name) in [
            ("[\"office\"", "[\"ofice\"", "ofice"),
            ("wanip", "wanadr", "wanadr"),
            ("\"ssh\"", "\"shh\"", "shh"),
            // The alias would go with the old resource.
            ("name = \"office\"", "name = \"staff\"", "office"),
        ] {
            plan(&renamed.replace(right, wrong))?
                .says(&["would be refused", &format!("no alias \"{name}\"")])?;
        }
        site.refuses(&config.replace("= \"wan\"", "= \"wna\""))?
            .complains(&["no interface \"wna\", only lan, wan"])
            .map(drop)
    })
}

fn a_replacements_plan_makes_the_checks_of_its_create(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let [private, public] = [1, 2].map(|host| site.fw.address(host));
    let sharing = format!(r#"public_address = "{public}";public_hosts = ["a.example.com"]"#);
    let [wildcard, host] =
        ["*.apps.example.com", "nas.example.com"].map(|name| record(name, &["192.0.2.1"]));
    let range = r#"range {;interface = "lan";start = "127.0.9.100";end = "127.0.9.199";}"#;
    let config = [
        site.shop(&[21], "# more"),
        site.cluster([], &sharing),
        resource(DNS, "apps", &wildcard),
        resource(DNS, "names", &host),
        lab(range),
        virtual_ip("web", "198.51.100.8/24", "").replace("\"lan\"", "\"wan\""),
    ];
    site.apply(&config.concat())?;
    site.fw.reset_counts();
    let renamed = ["shop", "prod", "names", "lab"]
        .iter()
        .fold(config.concat(), |config, name| {
            config.replace(
                &format!("name = \"{name}\""),
                &format!("name = \"{name}2\""),
            )
        });
    let plan =
        |right: &str, wrong: &str| site.ws.write(renamed.replace(right, wrong))?.run(&["plan"]);

    // The shared frontend goes with the old cluster, so the new one may have the address to itself.
    for (right, also_right) in [("# more", ""), (r#"public_hosts = ["a.example.com"]"#, "")] {
        plan(right, also_right)?
            .says(&["4 to destroy"])?
            .omits(&["would be refused"])?;
    }
    for (right, wrong, cause) in [
        (
            &*format!("{private}:8080"),
            "198.51.100.77:8080",
            "lacks the address 198.51.100.77",
        ),
        (
            &format!("= \"{private}\""),
            "= \"192.0.2.11\"",
            "lacks the address 192.0.2.11",
        ),
        (
            "nas.example.com",
            "nas.apps.example.com",
            "below the wildcard",
        ),
        (
            "# more",
            r#"certificates = ["66b2c0de1a2b3"]"#,
            "no certificate \"66b2c0de1a2b3\"",
        ),
        ("\"lan\"", "\"wan\"", "not on a network of wan"),
        (
            "198.51.100.8/24",
            "198.51.100.1/24",
            "own address of the interface wan",
        ),
    ] {
        plan(right, wrong)?
            .says(&["would be refused", cause])?
            .omits(&["Nothing was changed"])?;
    }
    site.expect_no_writes()
}
