//! `tracing` events as the JSON lines that the CLI shows under `TF_LOG`.

use serde_json::{Map, Value as Json};
use std::io::Write;
use std::{env, fmt};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber, field, span};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

/// The CLI reads a line of 64 KiB or more as plain text. This leaves room for several fields and their escapes.
const MAX_FIELD: usize = 4 << 10;

pub(super) fn install(targets: &[&'static str], debug: bool) {
    let setting = ["TF_LOG_PROVIDER", "TF_LOG"]
        .iter()
        .find_map(|name| env::var(name).ok().filter(|v| !v.is_empty()));
    // Like the CLI, read a level that is not one (`JSON`, `1`) as "everything".
    let level = match setting {
        Some(name) if name.starts_with(char::is_alphabetic) => {
            name.parse().unwrap_or(LevelFilter::TRACE)
        }
        Some(_) => LevelFilter::TRACE,
        None if debug => LevelFilter::DEBUG,
        None => return,
    };
    let filter = Targets::new().with_targets(
        targets
            .iter()
            .chain(&["tfplugin"])
            .map(|target| (*target, level)),
    );
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(JsonLines.with_filter(filter)),
    );
}

#[derive(Default)]
struct Fields(Map<String, Json>);

impl field::Visit for Fields {
    fn record_str(&mut self, field: &field::Field, text: &str) {
        let name = if field.name() == "message" {
            "@message"
        } else {
            field.name().trim_start_matches("r#")
        };
        self.0.insert(
            name.to_owned(),
            text[..text.floor_char_boundary(MAX_FIELD)].into(),
        );
    }

    fn record_debug(&mut self, field: &field::Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

struct JsonLines;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for JsonLines {
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, cx: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = cx.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, cx: Context<'_, S>) {
        let mut line = Fields::default();
        for span in cx
            .event_scope(event)
            .into_iter()
            .flat_map(|scope| scope.from_root())
        {
            line.0.extend(
                span.extensions()
                    .get::<Fields>()
                    .into_iter()
                    .flat_map(|fields| fields.0.clone()),
            );
        }
        event.record(&mut line);
        line.0.insert(
            "@level".to_owned(),
            event.metadata().level().as_str().to_lowercase().into(),
        );
        // The CLI accepts exactly six fractional digits.
        line.0.insert(
            "@timestamp".to_owned(),
            format!("{:.6}", jiff::Timestamp::now()).into(),
        );
        let _ = std::io::stderr().write_all(format!("{}\n", Json::Object(line.0)).as_bytes());
    }
}
