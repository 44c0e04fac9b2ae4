//! Panics as diagnostics. Left alone, one would show as "Plugin did not respond" and lose the state of
//! every other operation under way.

use crate::Diagnostic;
use futures::FutureExt;
use std::cell::Cell;
use std::panic::AssertUnwindSafe;

thread_local! {
    static LAST_PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

pub(crate) fn install_panic_hook() {
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("the provider {panic}");
        LAST_PANIC.set(Some(panic.to_string()));
    }));
}

/// Runs one operation.
pub(super) async fn guard<T>(
    operation: impl Future<Output = Result<T, Diagnostic>>,
) -> Result<T, Diagnostic> {
    AssertUnwindSafe(operation)
        .catch_unwind()
        .await
        .unwrap_or_else(|_| {
            Err(Diagnostic::bug(format!(
                "The provider {}",
                LAST_PANIC.take().unwrap_or_else(|| "panicked.".to_owned())
            )))
        })
}
