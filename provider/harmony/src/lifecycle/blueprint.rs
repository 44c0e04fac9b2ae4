//! What a Kubernetes resource says about itself.

use super::{Live, Operator, SecretSource, Steps};
use harmony_kubernetes::ObjectRef;
use harmony_kubernetes::wait::{Cause, Condition};
use serde_json::Value as Json;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;
use tfplugin::{Diagnostic, Model, Number, Value};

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

    /// The addresses that a failed create may have had, if an edit of the arguments can change the address.
    fn other_addresses(&self) -> Vec<Address> {
        Vec::new()
    }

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

    /// Whether a change to `new` calls for another [`Steps::forecast`].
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
        Err(Diagnostic::bug(format!("{} has no upgrader from state format {from}.", Self::NAME)))
    }
}

/// The arguments that an import has found, given as JSON in the shape of their HCL. What is null takes its default.
pub fn imported<M: Model>(arguments: &Json) -> Result<M, Diagnostic> {
    fn convert(json: &Json) -> Value {
        match json {
            Json::Null => Value::Null,
            Json::Bool(value) => Value::Bool(*value),
            Json::Number(number) => Number::parse(&number.to_string()).map_or(Value::Null, Value::Number),
            Json::String(text) => Value::String(text.clone()),
            Json::Array(elements) => Value::List(elements.iter().map(convert).collect()),
            Json::Object(members) => {
                Value::Map(members.iter().map(|(key, member)| (key.clone(), convert(member))).collect())
            }
        }
    }
    M::from_stored(&convert(arguments)).map_err(|error| {
        Diagnostic::error("Cannot import these objects", format!("They do not fit `{}`: {}", error.path, error.detail))
    })
}

/// The place of a resource within a cluster.
#[derive(Clone, Debug)]
pub struct Address {
    /// Empty if it has none.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl Address {
    /// The resource's `id`, which is also its import id.
    pub fn id(&self, cluster: Option<&str>) -> String {
        cluster.map_or_else(|| self.to_string(), |cluster| format!("{cluster}/{self}"))
    }

    /// For the import of a resource that a cluster has only once: refuses any other name.
    pub fn must_be(&self, name: &str) -> Result<(), Diagnostic> {
        match self.name == name {
            true => Ok(()),
            false => Err(Diagnostic::error("Invalid id", format!("Expected [cluster/]{name}, not {:?}.", self.name))),
        }
    }

    /// Reads an id, and gives the cluster that it names as well.
    pub fn parse(id: &str, namespaced: bool) -> Result<(Option<String>, Self), Diagnostic> {
        let parts: Vec<_> = id.split('/').collect();
        let (cluster, namespace, name) = match (namespaced, &parts[..]) {
            _ if parts.iter().any(|part| part.is_empty() || part.starts_with('.')) => (None, "", ""),
            (true, [namespace, name]) => (None, *namespace, *name),
            (true, [cluster, namespace, name]) => (Some(*cluster), *namespace, *name),
            (false, [name]) => (None, "", *name),
            (false, [cluster, name]) => (Some(*cluster), "", *name),
            _ => (None, "", ""),
        };
        if name.is_empty() {
            let form = if namespaced { "[cluster/]namespace/name" } else { "[cluster/]name" };
            return Err(Diagnostic::error("Invalid id", format!("Expected {form}, not {id:?}.")));
        }
        Ok((cluster.map(Into::into), Self { namespace: namespace.into(), name: name.into() }))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

/// Objects that are written in order, and what must then hold before the next stage.
#[derive(Default)]
pub struct Stage {
    /// The objects.
    pub objects: Vec<Desired>,
    /// The conditions. `wait = false` skips them.
    pub ready: Vec<Box<dyn Condition>>,
}

/// An object as it should be.
#[derive(Clone, Debug)]
pub struct Desired {
    /// Which.
    pub reference: ObjectRef,
    /// Its fields, in which null means "must be absent".
    pub body: Json,
    /// The argument to point at when it is refused.
    pub argument: &'static str,
    pub(super) shared: bool,
    pub(super) secret: Option<(&'static str, SecretSource)>,
}

impl Desired {
    /// An object that the resource owns. `body` needs no kind, name or namespace.
    pub fn new(reference: ObjectRef, argument: &'static str, mut body: Json) -> Self {
        let skeleton = reference.skeleton();
        (body["apiVersion"], body["kind"]) = (skeleton["apiVersion"].clone(), skeleton["kind"].clone());
        for (field, value) in skeleton["metadata"].as_object().into_iter().flatten() {
            body["metadata"][field] = value.clone();
        }
        Self { reference, body, argument, shared: false, secret: None }
    }

    /// Makes it an object that others own too: only these fields are ours, and it is never deleted.
    pub fn shared(self) -> Self {
        Self { shared: true, ..self }
    }
}
