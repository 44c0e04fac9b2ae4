//! The Host header of a web application's probes.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![probes_send_the_applications_host]
}

fn probes_send_the_applications_host(cx: &Context) -> Result<()> {
    let shop = Shop::webapp(cx)?;
    let probes = r#"health_path = "/login/";liveness_path = "/alive""#;
    let sent = |arguments: &str| -> Result<[Value; 3]> {
        shop.write(1, &format!("{probes};{arguments}"))?.apply()?;
        let mut container = shop.template()?["spec"]["containers"][0].take();
        let names = ["startupProbe", "readinessProbe", "livenessProbe"];
        Ok(names.map(|it| container[it]["httpGet"]["httpHeaders"].take()))
    };
    let header = |host: String| [(); 3].map(|()| json!([{ "name": "Host", "value": host }]));
    let derived = format!(
        "shop-{}.{}",
        shop.ns,
        acceptance_tests::sandbox::APPS_DOMAIN
    );
    assert_eq!(sent("")?, header(derived));
    let own = format!("{}.example.test", shop.ns);
    assert_eq!(sent(&format!("dns = {own:?}"))?, header(own));
    assert_eq!(sent("expose = false")?, [(); 3].map(|()| Value::Null));
    Ok(())
}
