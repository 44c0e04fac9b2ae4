//! Container images and Helm charts in a registry. A destroy deletes neither, since clusters may still pull them.

mod helm_chart;
mod image;
mod search;

pub use helm_chart::HelmChart;
pub use image::Image;

use harmony_registry::Registries;
use harmony_transport::Limits;
use std::time::Duration;
use tfplugin::{Context, Diagnostic};

type Cx = Context<Registries>;

/// The limit of a refresh or an import.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

fn limits(cx: &Cx, timeout: Duration) -> Limits<'_> {
    Limits {
        stop: &cx.stop,
        deadline: tokio::time::Instant::now() + timeout,
    }
}

/// Whether a refresh of `name` can ask its registry. It warns if not.
fn can_refresh(cx: &Cx, name: &str) -> bool {
    if !cx.provider.are_known() {
        cx.warn(Diagnostic::warning(
            format!("{name} was not refreshed"),
            "A `registry` block of the provider is known only after apply, so this plan shows no drift for it.",
        ));
    }
    cx.provider.are_known()
}
