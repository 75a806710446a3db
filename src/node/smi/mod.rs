//! The table of `nvidia-smi topo -m`, as people paste it.
//!
//! Pastes keep their words and lose their spacing, so cells are told apart by what they hold.
//! Spacing is consulted only to find out which cell of a short row is the blank one.

mod header;
mod legend;
mod line;
mod row;

use super::checks::check_count;
use super::text::ParseError;
use super::{CpuSet, Device, Gpu, Nic, Node, inferred};
use crate::sys::IdSet;
use crate::units::listed;
use header::{Affinity, Header};
use legend::Legend;
use line::PastedLine;
use row::Row;

/// Reads the table in `text`; `None` if there is no sign of one.
pub(super) fn read(text: &str) -> Result<Option<Node>, ParseError> {
    let lines = line::split(text, |line| row::is_row(line, "GPU0"))?;
    let legend = Legend::of(&lines);
    let mut found: Option<Node> = None;
    let mut lone_header = None;
    for (i, line) in lines.iter().enumerate() {
        let Some(header) = Header::read(line) else { continue };
        let rest = &lines[i + 1..];
        // Prose can mention GPU0 too; a header is followed by its first row.
        if !rest.first().is_some_and(|next| row::is_row(next, "GPU0")) {
            if header.is_unmistakable() {
                lone_header.get_or_insert(i);
            }
            continue;
        }
        header.check_bytes(line)?;
        let node = table(&header, rest, &legend)?;
        if found.as_ref().is_some_and(|first| *first != node) {
            return Err(ParseError::new(
                line.number,
                "a second, different table starts here; keep the one for your node",
            ));
        }
        found = Some(node);
    }
    if let Some(mut node) = found {
        inferred::cores_from_gpus(&mut node);
        warn_of_doubtful_cpu_lists(&mut node);
        return Ok(Some(node));
    }
    if let Some(i) = lone_header {
        lines[i..].iter().take(2).try_for_each(PastedLine::check_bytes)?;
        return Err(ParseError::new(
            lines[i].number,
            "no GPU0 row of links follows this header; the table is cut off, wrapped, or not from nvidia-smi topo -m",
        ));
    }
    let is_early_row = |line: &PastedLine| row::is_row(line, "GPU0") || row::is_row(line, "GPU1");
    if let Some(i) = lines.iter().position(is_early_row) {
        lines[..i].last().map_or(Ok(()), PastedLine::check_bytes)?;
        return Err(ParseError::new(
            lines[i].number,
            "the header line above this row is missing; paste the whole table",
        ));
    }
    Ok(None)
}

fn table(header: &Header, lines: &[PastedLine], legend: &Legend) -> Result<Node, ParseError> {
    let (gpu_count, nic_count) = (header.gpu_count, header.devices.len() - header.gpu_count);
    check_count(gpu_count, "GPUs", header.line)?;
    check_count(nic_count, "NICs", header.line)?;
    header.check_order()?;

    let mut rows = Vec::new();
    for (i, label) in header.devices.iter().enumerate() {
        match lines.get(i) {
            Some(line) if row::is_row(line, label) => rows.push(Row::read(line, header, i)?),
            Some(line) if row::has_links(line) && line.has_stray_byte() => {
                return Err(line.stray_byte_error());
            }
            // The NICs' rows repeat their columns, so people often leave them out.
            _ if i >= gpu_count => break,
            _ => {
                let last = lines[..i].last().map_or(header.line, |line| line.number);
                let cause = format!(
                    "the table is cut off or wrapped: the row of {label} should follow this line"
                );
                return Err(ParseError::new(last, cause));
            }
        }
    }
    let extra = format!("GPU{gpu_count}");
    if let Some(line) = lines.get(gpu_count).filter(|line| row::is_row(line, &extra)) {
        return Err(ParseError::new(
            line.number,
            format!("{extra} has a row and no column; the table is cut off, so paste all of it"),
        ));
    }

    let mut node = Node::default();
    let usual = rows[..gpu_count].iter().map(Row::filled).max().unwrap_or(0);
    for row in &rows[..gpu_count] {
        node.gpus.push(gpu(row, header, usual)?);
    }
    let after = &lines[rows.len()..];
    for label in &header.devices[gpu_count..] {
        node.nics.push(Nic::named(legend.name(label, after)?));
    }
    link(&mut node, header, &rows)?;
    Ok(node)
}

fn link(node: &mut Node, header: &Header, rows: &[Row]) -> Result<(), ParseError> {
    let devices: Vec<Device> = node.devices();
    for (i, row) in rows.iter().enumerate() {
        for (j, &link) in row.links.iter().enumerate() {
            let Some(link) = link else { continue };
            let (from, to) = (&header.devices[i], &header.devices[j]);
            match node.links.get(devices[i], devices[j]) {
                Some(known) if known != link => {
                    let cause = format!(
                        "{from} reaches {to} by {link} here, but by {known} in the row of {to}; correct one of them"
                    );
                    return Err(ParseError::new(row.line, cause));
                }
                _ => node.links.set(devices[i], devices[j], link),
            }
        }
    }
    Ok(())
}

fn gpu(row: &Row, header: &Header, usual: usize) -> Result<Gpu, ParseError> {
    let cells = row.affinities(header, usual)?;
    let cell = |column| {
        let text = cells[header.affinities.iter().position(|&known| known == column)?];
        if line::is_unknown(text) { None } else { Some(text) }
    };
    let fault = |column: Affinity, error: crate::sys::IdSetError| {
        ParseError::new(row.line, format!("{}: {error}", column.title()))
    };
    let list = |column| {
        cell(column)
            .map(|text| text.parse::<IdSet>().map_err(|error| fault(column, error)))
            .transpose()
    };

    let mut gpu = Gpu::default();
    if let Some(text) = cell(Affinity::Cpu) {
        gpu.set_cpu_list(text).map_err(|error| fault(Affinity::Cpu, error))?;
    }
    let own_node = list(Affinity::GpuNuma)?.and_then(|nodes| nodes.first());
    gpu.numa = list(Affinity::Numa)?.and_then(|nodes| host_node(&nodes, own_node));
    Ok(gpu)
}

/// Grace Hopper lists the CPUs' node and then the nodes of GPU memory. Elsewhere a list means
/// that the GPU is no nearer to one node than to another.
fn host_node(nodes: &IdSet, own_node: Option<u32>) -> Option<u32> {
    let sizes: Vec<usize> = nodes.ranges().map(Iterator::count).collect();
    let first = nodes.first()?;
    let has_own_node_later = own_node.is_some_and(|own| own > first);
    if matches!(sizes[..], [1] | [1, (4..)]) || has_own_node_later { Some(first) } else { None }
}

/// Some versions of nvidia-smi cut the cell at 12 characters, which is six single CPUs.
fn looks_cut_short(cpus: &CpuSet) -> bool {
    let all_single = cpus.ranges().count() == cpus.len();
    cpus.len() >= 4 && all_single && cpus.to_string().len() <= 13
}

fn warn_of_doubtful_cpu_lists(node: &mut Node) {
    const FIX: &str = "save the whole node with lstopo node.xml";
    let gpus_where = |wanted: fn(&Gpu) -> bool| -> IdSet {
        (0..node.gpus.len()).filter(|&i| wanted(&node.gpus[i])).collect()
    };
    let cut = gpus_where(|gpu| gpu.cpus.as_ref().is_some_and(looks_cut_short));
    let blank = gpus_where(|gpu| gpu.cpus.is_none());
    if let Some(list) = cut.first().and_then(|i| node.gpus[i as usize].cpu_list()) {
        let gpus = listed("GPU", &cut);
        node.warnings
            .push(format!("the CPU list of {gpus} ({list}) looks cut short by nvidia-smi; {FIX}"));
    }
    if !blank.is_empty() {
        node.warnings.push(format!("the table gives no CPUs for {}; {FIX}", listed("GPU", &blank)));
    }
}
