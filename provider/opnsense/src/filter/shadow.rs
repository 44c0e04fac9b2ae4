//! Rules that never match, because an earlier one takes all of their packets.

use super::aliases::{Element, Names};
use super::rule::{Rule, Side};
use super::{PORT_FORWARD, RULE};
use crate::interfaces::Interfaces;
use crate::{DesiredItem, Item, OwnedItems};
use tfplugin::Diagnostic;

/// Whether each element of `inner` lies within one of `outer`. `None` stands for everything.
fn includes<T: PartialEq>(
    outer: &Option<Vec<Element<T>>>,
    inner: &Option<Vec<Element<T>>>,
    contains: impl Fn(&T, &T) -> bool,
) -> bool {
    let is_within = |outer: &Element<T>, inner: &Element<T>| match (outer, inner) {
        (Element::Known(outer), Element::Known(inner)) => contains(outer, inner),
        _ => outer == inner,
    };
    match (outer, inner) {
        (None, _) => true,
        (Some(_), None) => false,
        (Some(outer), Some(inner)) => {
            !inner.is_empty()
                && inner
                    .iter()
                    .all(|inner| outer.iter().any(|outer| is_within(outer, inner)))
        }
    }
}

impl Side {
    fn covers(&self, other: &Self) -> bool {
        match (self.is_negated, other.is_negated) {
            (false, false) => includes(&self.networks, &other.networks, |a, b| a.contains(b)),
            (false, true) => self.networks.is_none(),
            (true, _) => self == other,
        }
    }
}

impl Rule {
    /// Whether this rule certainly takes every packet that `later` matches.
    fn covers(&self, later: &Self) -> bool {
        self.covers_family(later, &later.family)
    }

    /// The same for the packets of one IP version.
    fn covers_family(&self, later: &Self, family: &str) -> bool {
        let has_all = |ours: &[String], theirs: &[String]| {
            ours.is_empty() || !theirs.is_empty() && theirs.iter().all(|it| ours.contains(it))
        };
        self.is_quick
            && self.conditions.is_empty()
            && !self.are_interfaces_negated
            && has_all(&self.interfaces, &later.interfaces)
            && (self.family.is_empty() || self.family == family)
            && has_all(&self.protocols, &later.protocols)
            && self.source.covers(&later.source)
            && self.destination.covers(&later.destination)
            && includes(&self.ports, &later.ports, |a, b| {
                a.contains(b.start()) && a.contains(b.end())
            })
    }
}

fn as_item(desired_item: &DesiredItem) -> Item {
    let mut fields = desired_item.fields.clone();
    let note = desired_item.get(crate::desired::NOTE).to_owned();
    fields.insert(desired_item.kind.mark.to_owned(), note);
    Item {
        kind: desired_item.kind,
        uuid: String::new(),
        fields,
    }
}

/// Whether two forwards are for the same packets, so that only the earlier would ever be used.
pub(super) fn forwards_collide(ours: &DesiredItem, theirs: &Item) -> bool {
    let interfaces = Interfaces::default();
    let names = Names::new([], &interfaces);
    let (Some(mut ours), Some(mut theirs)) =
        (Rule::of(&as_item(ours), &names), Rule::of(theirs, &names))
    else {
        return false;
    };
    let (ranges, other_ranges) = (ours.ports.take(), theirs.ports.take());
    let overlaps = |a: &Element<_>, b: &Element<super::PortRange>| match (a, b) {
        (Element::<super::PortRange>::Known(a), Element::Known(b)) => {
            a.start() <= b.end() && b.start() <= a.end()
        }
        _ => a == b,
    };
    let share_a_port = ranges
        .zip(other_ranges)
        .is_none_or(|(ours, theirs)| ours.iter().any(|a| theirs.iter().any(|b| overlaps(a, b))));
    // A forward for fewer sources is an exception to the other, if it comes first.
    let is_exception = ours.rank < theirs.rank && !ours.source.covers(&theirs.source);
    share_a_port
        && (theirs.covers(&ours) && !is_exception
            || ours.covers(&theirs) && ours.rank <= theirs.rank)
}

fn warning(desired_item: &DesiredItem, rule: &Rule, earlier: &Rule, advice: &str) -> Diagnostic {
    let detail = format!(
        "The {} comes first, and takes every packet that this one matches. {advice}",
        earlier.title
    );
    Diagnostic::warning(format!("The {} never matches", rule.title), detail)
        .at(desired_item.argument("").cloned().unwrap_or_default())
}

/// The warning for the first of these rules or forwards that an earlier one among them shadows.
pub fn shadowed_among(items: &[DesiredItem]) -> Option<Diagnostic> {
    let (saved, interfaces) = (
        Vec::from_iter(items.iter().map(as_item)),
        Interfaces::default(),
    );
    let names = Names::new(&saved, &interfaces);
    let rules = items
        .iter()
        .zip(&saved)
        .filter_map(|(desired, item)| Some((desired, Rule::of(item, &names)?)));
    let rules: Vec<_> = rules.collect();
    rules.iter().find_map(|(desired_item, rule)| {
        let mut others = rules
            .iter()
            .filter(|(other, _)| other.kind == desired_item.kind);
        let (_, earlier) =
            others.find(|(_, other)| other.rank < rule.rank && other.covers(rule))?;
        let advice = match earlier.rank.2 > rule.rank.2 && desired_item.kind != &PORT_FORWARD {
            true => {
                "Rules for any interface are read before those for one, whatever their order here."
            }
            false => "Move this one before it, or take it out.",
        };
        Some(warning(desired_item, rule, earlier, advice))
    })
}

/// A warning for each of a resource's rules that someone else's rule with the opposite action shadows.
pub(crate) fn shadowed(owned_items: &OwnedItems<'_>, interfaces: &Interfaces) -> Vec<Diagnostic> {
    let snapshot = owned_items.snapshot;
    let names = Names::new(&snapshot.items, interfaces);
    let is_ours = |item: &Item| owned_items.all().any(|ours| ours.uuid == item.uuid);
    // Of two rules with one sequence, the lower UUID comes first.
    let placed =
        |item: &Item| Rule::of(item, &names).map(|rule| ((rule.rank, item.uuid.clone()), rule));
    let others: Vec<_> = snapshot
        .of(&RULE)
        .filter(|it| !is_ours(it))
        .filter_map(placed)
        .collect();
    let mut warnings = Vec::new();
    for desired_item in owned_items
        .desired
        .items
        .iter()
        .filter(|it| it.kind == &RULE)
    {
        let Some((place, rule)) = owned_items
            .current
            .get(&desired_item.key)
            .and_then(|it| placed(it))
        else {
            continue;
        };
        let opposite_in = |family: &str| {
            let covering = others
                .iter()
                .filter(|(other, it)| *other < place && it.covers_family(&rule, family));
            let (_, first) = covering.min_by_key(|(place, _)| place)?;
            (first.passes() != rule.passes()).then_some(first)
        };
        // The factory has one rule for each IP version.
        let earlier = match &*rule.family {
            "" => opposite_in("inet6").and(opposite_in("inet")),
            family => opposite_in(family),
        };
        if let Some(earlier) = earlier {
            let advice = format!(
                "Its sequence is {}, and this one's is {}. Change the order, or narrow that rule. Rules for any interface \
                 are read before those for one.",
                earlier.rank.2, rule.rank.2
            );
            warnings.push(warning(desired_item, &rule, earlier, &advice));
        }
    }
    warnings
}
