//! The block `range`.

use crate::name::{DnsName, Interface};
use harmony_engine::types::{Ip, Span};
use harmony_opnsense::dnsmasq::RANGE;
use harmony_opnsense::{DesiredItem, Item};
use ipnet::Ipv4Net;
use serde_json::{Value as Json, json};
use std::net::Ipv4Addr;
use std::time::Duration;
use tfplugin::{Diagnostic, Model, Parsed, Path};

type Address = Option<Ip<Ipv4Addr>>;
type Verdict = Result<(), Diagnostic>;

/// IPv4 DHCP on one network. A reservation is served only on a network that has a range.
#[derive(Model)]
#[tf(rule = ends_fit(start, end, network), rule = usable_lease(lease_time))]
pub struct Range {
    /// The identifier of the interface on which the requests arrive, such as `opt1`.
    pub interface: Interface,
    /// The first address for machines without a reservation. Without `start` and `end`, only reservations are served.
    pub start: Address,
    /// The last such address.
    pub end: Address,
    /// The network, such as `192.0.2.0/24`. It is needed without `start` and `end`, and behind a DHCP relay.
    pub network: Option<Parsed<Ipv4Net>>,
    /// How long a lease lasts. Default: a day.
    pub lease_time: Option<Span>,
}

impl Range {
    /// The domain of its clients. The firewall takes one only with both ends, or else for the whole interface, which
    /// others may share.
    pub fn domain<'a>(&self, default: &'a Option<DnsName>) -> Option<&'a DnsName> {
        default.as_ref().filter(|_| self.end.is_some())
    }

    pub fn item(&self, domain: &Option<DnsName>) -> DesiredItem {
        let first = self
            .start
            .map(|it| it.0)
            .or(self.network.as_ref().map(|it| it.network()));
        let first = first.map(|it| it.to_string()).unwrap_or_default();
        DesiredItem::new(&RANGE, &[&self.interface, &first])
            .with("interface", &self.interface)
            .with("start_addr", first)
            .with_some("end_addr", self.end)
            .with_some("mode", self.end.is_none().then_some("static"))
            .with_some("subnet_mask", self.network.as_ref().map(|it| it.netmask()))
            .with_some("lease_time", self.lease_time.map(Span::seconds))
            .with("domain_type", "range")
            .with_some("domain", self.domain(domain))
    }
}

/// The block that renders an item.
pub fn block(item: &Item) -> Json {
    let address = |field| item.get(field).parse::<Ipv4Addr>().ok();
    let network = address("start_addr").zip(address("subnet_mask"));
    let network = network.and_then(|(start, mask)| Ipv4Net::with_netmask(start, mask).ok());
    let lease_time = item
        .get("lease_time")
        .parse()
        .map(|it| Span(Duration::from_secs(it)));
    json!({
        "interface": item.get("interface"),
        "start": address("end_addr").and(address("start_addr")),
        "end": address("end_addr"),
        "network": network.map(|network| network.trunc().to_string()),
        "lease_time": lease_time.ok().map(|span| span.to_string()),
    })
}

/// OPNsense would save a reversed range, and one that is wider than its mask, with which dnsmasq does not start.
fn ends_fit(start: &Address, end: &Address, network: &Option<Parsed<Ipv4Net>>) -> Verdict {
    match (start, end, network) {
        (None, None, Some(_)) => Ok(()),
        (None, ..) => Diagnostic::invalid(
            "start",
            "Give `start` and `end`, or only `network` to serve just the reservations.",
        ),
        (_, None, _) => Diagnostic::invalid("end", "It is needed with `start`."),
        (Some(start), Some(end), _) if start.0 > end.0 => {
            Diagnostic::invalid("end", format!("It is below {start}."))
        }
        (Some(start), Some(end), Some(network))
            if !network.contains(&start.0) || !network.contains(&end.0) =>
        {
            Diagnostic::invalid(
                "network",
                format!("It does not hold all addresses from {start} to {end}."),
            )
        }
        _ => Ok(()),
    }
}

fn usable_lease(lease_time: &Option<Span>) -> Verdict {
    if lease_time.is_some_and(|span| span.seconds() < 120) {
        return Diagnostic::invalid("lease_time", "dnsmasq gives no lease shorter than \"2m\".");
    }
    Ok(())
}

pub fn distinct_ranges(ranges: &[Range]) -> Verdict {
    let overlap = |a: &Range, b: &Range| match (a.start.zip(a.end), b.start.zip(b.end)) {
        (Some((a_start, a_end)), Some((b_start, b_end))) => {
            a_start.0 <= b_end.0 && b_start.0 <= a_end.0
        }
        _ => a.item(&None).key == b.item(&None).key,
    };
    for (index, range) in ranges.iter().enumerate() {
        if let Some(other) = ranges[..index]
            .iter()
            .position(|other| overlap(range, other))
        {
            let at = Path::from("range").index(index).attribute("interface");
            return Diagnostic::invalid(
                at,
                format!("This range overlaps `range` block number {}.", other + 1),
            );
        }
    }
    Ok(())
}
