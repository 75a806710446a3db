//! The links between GPUs, beside their column. GPUs that all have the same link to each other
//! share one line. Any other pair gets an arc.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::palette::FAINT;
use crate::node::{Device, GpuIndex, Link, Node};

const LANE: usize = 14;
const MAX_LANES: usize = 4;
const ARC_WIDTH: usize = 64;
/// More arcs of one kind than this could not be told apart.
const MAX_ARCS: usize = 64;

/// The links to draw. GPUs are known by their places in the column.
#[derive(Default)]
pub struct Wiring {
    buses: Vec<Bus>,
    arcs: Vec<LinkArc>,
    keys: Vec<LinkKey>,
}

struct Bus {
    link: Link,
    members: Vec<usize>,
    lane: usize,
}

struct LinkArc {
    link: Link,
    from: usize,
    to: usize,
}

/// A line of the legend.
pub struct LinkKey {
    link: Option<Link>,
    text: String,
}

/// How a kind of link is drawn.
struct Pen {
    name: String,
    colour: &'static str,
    width: f64,
}

/// `None` for the ways through the processor, which every pair has.
fn pen(link: Link) -> Option<Pen> {
    let pen = |name: &str, colour, width| Some(Pen { name: name.into(), colour, width });
    match link {
        Link::NvLink(count) => {
            let width = (1.5 * f64::from(count)).min(4.0);
            pen(&format!("NVLink ({link})"), if count == 1 { "#6aaa3a" } else { "#2e9160" }, width)
        }
        Link::Xgmi => pen("Infinity Fabric (XGMI)", "#d2603a", 3.0),
        Link::C2c => pen("Chip to chip (C2C)", "#2a9db0", 3.0),
        Link::Same => pen("Parts of one card", "#8d75d1", 3.0),
        Link::Pix => pen("One PCIe switch (PIX)", "#7d8c95", 2.0),
        Link::Pxb => pen("Several PCIe switches (PXB)", "#a5b0b7", 1.0),
        Link::Phb | Link::Node | Link::Sys | Link::Soc => None,
    }
}

impl Wiring {
    pub fn of(node: &Node, column: &[GpuIndex]) -> Wiring {
        let between =
            |a: usize, b: usize| node.links.get(Device::Gpu(column[a]), Device::Gpu(column[b]));
        let pairs = (0..column.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
        let mut kinds: Vec<Link> = pairs.filter_map(|(a, b)| between(a, b)).collect();
        kinds.sort_by_key(|link| (Reverse(link.strength()), *link == Link::Xgmi));
        kinds.dedup();
        let mut wiring = Wiring::default();
        for &link in &kinds {
            if let Some(pen) = pen(link) {
                let remark = wiring.add(link, column.len(), &between);
                wiring.keys.push(LinkKey { link: Some(link), text: pen.name + remark });
            }
        }
        if wiring.keys.is_empty() && column.len() > 1 {
            let text = if kinds.is_empty() {
                "The links between the GPUs are not known."
            } else {
                "The GPUs reach each other only through the processor."
            };
            wiring.keys.push(LinkKey { link: None, text: text.into() });
        }
        wiring
    }

    /// Adds all links of one kind, and returns what the legend must say of them.
    fn add(
        &mut self,
        link: Link,
        count: usize,
        between: &impl Fn(usize, usize) -> Option<Link>,
    ) -> &'static str {
        let has_link = |a, b| a != b && between(a, b) == Some(link);
        let (mut remark, mut arcs) = ("", Vec::new());
        for members in connected_groups(count, &has_link) {
            let pairs = || {
                let later =
                    |(i, &a): (usize, &usize)| members[i + 1..].iter().map(move |&b| (a, b));
                members.iter().enumerate().flat_map(later)
            };
            // Parts of one card have a better link, which does not spoil the line.
            let is_all_to_all =
                pairs().all(|(a, b)| has_link(a, b) || between(a, b) == Some(Link::Same));
            let is_neighbours = members[members.len() - 1] - members[0] < members.len();
            if is_all_to_all
                && (members.len() > 2 || is_neighbours)
                && let Some(lane) = self.free_lane(&members)
            {
                if members.len() > 2 && link != Link::Same {
                    remark = ", between each pair on the line";
                }
                self.buses.push(Bus { link, members, lane });
            } else {
                let linked = pairs().filter(|&(a, b)| has_link(a, b));
                arcs.extend(linked.map(|(from, to)| LinkArc { link, from, to }));
            }
        }
        if arcs.len() > MAX_ARCS {
            return ": too many to draw, see gpurun topo";
        }
        self.arcs.extend(arcs);
        remark
    }

    fn free_lane(&self, members: &[usize]) -> Option<usize> {
        let is_in_the_way = |bus: &Bus| {
            bus.members.first() <= members.last() && members.first() <= bus.members.last()
        };
        (0..MAX_LANES)
            .find(|&lane| !self.buses.iter().any(|it| it.lane == lane && is_in_the_way(it)))
    }

    /// The room that it needs beside the rows.
    pub fn width(&self) -> usize {
        let lanes = self.buses.iter().map(|bus| bus.lane + 1).max().unwrap_or(0);
        (lanes * LANE).max(if self.arcs.is_empty() { 0 } else { ARC_WIDTH })
    }

    pub fn keys(&self) -> &[LinkKey] {
        &self.keys
    }

    /// `x` is the cards' right edge, and `middles` the height of each.
    pub fn draw(&self, x: usize, middles: &[usize]) -> Vec<Markup> {
        let mut parts = Vec::new();
        let longest = self.arcs.iter().map(|arc| arc.to - arc.from).max().unwrap_or(1);
        for &LinkArc { link, from, to } in &self.arcs {
            // A curve reaches three quarters of the way to its control points.
            let reach = 20 + ARC_WIDTH * (to - from) / longest;
            let (top, drop) = (middles[from], middles[to] - middles[from]);
            parts.push(line(link, &format!("M{x} {top}c{reach} 0 {reach} {drop} 0 {drop}")));
        }
        for Bus { link, members, lane } in &self.buses {
            let reach = LANE + 4 + lane * LANE;
            // Each lane leaves a card at its own height.
            let y = |member: usize| middles[member] + lane * 8;
            let mut path =
                format!("M{} {}V{}", x + reach, y(members[0]), y(members[members.len() - 1]));
            path.extend(members.iter().map(|&member| format!("M{x} {}h{reach}", y(member))));
            parts.push(line(*link, &path));
        }
        parts
    }
}

/// The sets of two or more GPUs that can reach each other, directly or through others.
fn connected_groups(count: usize, has_link: &impl Fn(usize, usize) -> bool) -> Vec<Vec<usize>> {
    let (mut left, mut groups): (Vec<usize>, _) = ((0..count).collect(), Vec::new());
    while !left.is_empty() {
        let (mut group, mut done) = (vec![left.remove(0)], 0);
        while let Some(&member) = group.get(done) {
            group.extend(left.extract_if(.., |other| has_link(member, *other)));
            done += 1;
        }
        group.sort_unstable();
        if group.len() > 1 {
            groups.push(group);
        }
    }
    groups
}

fn line(link: Link, path: &str) -> Markup {
    html! {
        @if let Some(pen) = pen(link) {
            path d=(path) fill="none" stroke=(pen.colour) stroke-width=(pen.width)
                stroke-linecap="round" { title { (pen.name) } }
        }
    }
}

impl LinkKey {
    pub fn draw(&self, x: usize, baseline: usize) -> Markup {
        let indent = if self.link.is_some() { 30 } else { 0 };
        html! {
            @if let Some(link) = self.link { (line(link, &format!("M{} {}h20", x + 2, baseline - 4))) }
            text.faint x=(x + indent) y=(baseline) font-size="12" fill=(FAINT) { (self.text) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wiring(count: usize, link: impl Fn(usize, usize) -> Link) -> Wiring {
        let mut node = Node::default();
        let column: Vec<GpuIndex> = (0..count).map(GpuIndex).collect();
        for (a, b) in (0..count).flat_map(|b| (0..b).map(move |a| (a, b))) {
            node.links.set(Device::Gpu(column[a]), Device::Gpu(column[b]), link(a, b));
        }
        Wiring::of(&node, &column)
    }

    #[test]
    fn a_line_joins_only_gpus_that_all_have_the_link() {
        let switched = wiring(8, |_, _| Link::NvLink(12));
        assert_eq!((switched.buses[0].members.len(), switched.arcs.len()), (8, 0));
        let ring = wiring(4, |a, b| if b - a == 2 { Link::Sys } else { Link::NvLink(2) });
        let arcs: Vec<_> = ring.arcs.iter().map(|arc| (arc.from, arc.to)).collect();
        assert_eq!((ring.buses.len(), arcs), (0, vec![(0, 1), (0, 3), (1, 2), (2, 3)]));
        let plain = wiring(4, |_, _| Link::Node);
        assert_eq!((plain.width(), plain.keys[0].link), (0, None));
    }
}
