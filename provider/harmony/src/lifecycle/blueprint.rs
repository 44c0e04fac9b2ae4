//! What a Kubernetes resource says about itself.

use super::{Address, Live, Operator, Stage, Steps};
use harmony_kubernetes::ObjectRef;
use harmony_kubernetes::wait::Cause;
use serde_json::Value as Json;
use std::collections::BTreeMap;
use std::time::Duration;
use tfplugin::{Diagnostic, Model};

/// What rendering needs to know beyond the arguments. It is found at create or import and kept in state, so that
/// a plan needs no connection.
pub type Facts = BTreeMap<String, String>;

/// The fact that holds the `public_domain` of the cluster's block, if it has one.
pub const DOMAIN: &str = "public_domain";

/// The fact that holds the domain of OKD's router, for a blueprint that [derives a host](Blueprint::DERIVES_HOST).
pub const APPS_DOMAIN: &str = "apps_domain";

/// A Kubernetes resource, implemented on the struct of its arguments. No function of its own does I/O.
pub trait Blueprint: Model {
    /// Its type name in HCL.
    const NAME: &'static str;
    /// Markdown for the reference page, after the arguments.
    const MANUAL: &'static str;
    /// The version of its state's format. Raise it together with [`Blueprint::upgrade`].
    const VERSION: i64 = 0;
    /// Whether its address has a namespace.
    const NAMESPACED: bool = true;
    /// Whether a destroy could lose something, such as a volume. A failed create then returns no state, so no taint follows.
    const NEVER_TAINTED: bool = false;
    /// API groups that affect rendering. Each that the cluster serves becomes a key of the [`Facts`].
    const GROUPS: &'static [&'static str] = &[];
    /// Whether [`APPS_DOMAIN`] is among its facts, where there is one that the credentials may read.
    const DERIVES_HOST: bool = false;
    /// Outputs that hold the host of its route, which drift or a new domain can change while the arguments stay.
    const FOLLOW_HOST: &'static [&'static str] = &[];
    /// The operator that acts on its objects.
    const OPERATOR: Option<Operator> = None;
    /// What it exports beside `id` and `objects`.
    type Outputs: Model;

    /// Where it lives.
    fn address(&self) -> Address;

    /// The same, where the facts fill in what the arguments leave open.
    fn located(&self, _facts: &Facts) -> Address {
        self.address()
    }

    /// Its `id`, which is also its import id.
    fn id(address: &Address, cluster: Option<&str>) -> String {
        address.id(cluster)
    }

    /// The inverse of [`Blueprint::id`].
    fn parse_id(id: &str) -> Result<(Option<String>, Address), Diagnostic> {
        Address::parse(id, Self::NAMESPACED)
    }

    /// Whether its address is that of its first object, and so can change.
    const IS_NAMED_AFTER_OBJECTS: bool = false;

    /// What it does beyond writing its objects. These alone do I/O.
    fn steps(&self) -> &dyn Steps {
        &()
    }

    /// The objects that it becomes. The first is its anchor: the first written and the last deleted, which
    /// carries the bookkeeping. Choose one that exists whatever the arguments.
    fn render(&self, facts: &Facts) -> Vec<Stage>;

    /// Its outputs, given those of its objects that exist.
    fn outputs(&self, live: &Live) -> Self::Outputs;

    /// Objects of others that its outputs draw on.
    fn consulted(&self) -> Vec<ObjectRef> {
        Vec::new()
    }

    /// Refuses arguments that cannot be rendered with these facts.
    fn check_facts(&self, _facts: &Facts) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Whether [`Steps::survey`] must find more before these arguments can be rendered.
    fn lacks_facts(&self, _facts: &Facts) -> bool {
        false
    }

    /// Whether a change to `new` calls for another [`Steps::plan_warnings`].
    fn is_resized(&self, _new: &Self) -> bool {
        false
    }

    /// Refuses, at plan, what is wrong only for a create.
    fn check_create(&self) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Every object that an instance at this address can have, for [`Blueprint::import`].
    fn parts(address: &Address) -> Vec<ObjectRef>;

    /// The arguments that render these objects.
    fn import(address: &Address, live: &Live) -> Result<Self, Diagnostic>;

    /// Adds facts about existing objects that it cannot change, such as a selector.
    fn learn(_address: &Address, _live: &Live, _facts: &mut Facts) {}

    /// After import: unsets the arguments that the facts imply anyway.
    fn drop_defaults(&mut self, _facts: &Facts) {}

    /// Brings up to date, at each refresh, the facts that can change.
    fn relearn(&self, _live: &Live, _facts: &mut Facts) {}

    /// Arguments that usually replace it, but whose new value means what exists already.
    fn changes_nothing(&self, _new: &Self, _facts: &Facts) -> Vec<&'static str> {
        Vec::new()
    }

    /// Refuses a change that cannot be made in place.
    fn check_update(&self, _new: &Self) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Refuses to take over objects that hold data, if they cannot become what the arguments ask for.
    fn check_adoption(&self, live: &Live) -> Result<(), Diagnostic> {
        Self::import(&self.address(), live)?.check_update(self)
    }

    /// Refuses, at plan, a destroy or a replacement that the facts show to be harmful.
    fn check_destroy(&self, _facts: &Facts) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Whether deleting this object of its loses data.
    fn holds_data(_object: &ObjectRef) -> bool {
        false
    }

    /// Its `deletion_protection` argument, if it has objects that hold data.
    fn is_protected(&self) -> bool {
        true
    }

    /// Calls `mask` on each free-form value in one of its objects. The data of a Secret is masked anyway.
    fn mask(_object: &mut Json, _mask: &mut dyn FnMut(&mut Json)) {}

    /// How long a create or update may take, unless `timeouts` says.
    fn timeout(&self) -> Duration {
        Duration::from_secs(20 * 60)
    }

    /// For a wait that failed: the argument to point at, and what to do.
    fn advise(&self, _cause: Cause, _detail: &str) -> Option<(&'static str, String)> {
        None
    }

    /// Rewrites state of format `from` into format `from + 1`.
    fn upgrade(from: i64, _state: &mut Json) -> Result<(), Diagnostic> {
        Err(Diagnostic::bug(format!(
            "{} has no upgrader from state format {from}.",
            Self::NAME
        )))
    }
}
