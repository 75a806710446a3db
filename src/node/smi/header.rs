//! The header line: which devices and which affinity columns a table has.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::line::PastedLine;
use crate::node::text::ParseError;

#[derive(Clone, Copy, PartialEq)]
pub enum Affinity {
    Cpu,
    Numa,
    GpuNuma,
}

impl Affinity {
    pub fn title(self) -> &'static str {
        match self {
            Affinity::Cpu => "CPU Affinity",
            Affinity::Numa => "NUMA Affinity",
            Affinity::GpuNuma => "GPU NUMA ID",
        }
    }
}

pub struct Header {
    pub line: usize,
    /// The labels of the GPUs, then those of the NICs.
    pub devices: Vec<String>,
    pub gpu_count: usize,
    pub affinities: Vec<Affinity>,
    /// How many of the affinity columns stand before the devices.
    pub leading: usize,
}

/// One title. The known names come first, because titles may be glued together.
static TITLE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?i)(GPU[ _]*NUMA(?:[ _]*ID)?)|(NUMA(?:[ _]*(?:Affinity|Node))?)|(CPUs?(?:[ _]*Affinity)?)|(GPU ?\d+)|NIC\d+|mlx\d_(?:bond_)?\d+|[a-z][\w.-]*";
    Regex::new(pattern).expect("a valid pattern")
});

impl Header {
    /// Reads a line that names GPU0 and is not a row.
    pub fn read(line: &PastedLine) -> Option<Header> {
        let mentions =
            line.cells.iter().any(|cell| cell.text.contains("GPU") || cell.text.contains("gpu"));
        if !mentions || line.cells.iter().any(|cell| cell.text == "X") {
            return None;
        }
        let text = line.cells.iter().map(|cell| cell.text.as_str()).collect::<Vec<_>>().join(" ");
        let mut header = Header {
            line: line.number,
            devices: Vec::new(),
            gpu_count: 0,
            affinities: Vec::new(),
            leading: 0,
        };
        for title in TITLE.captures_iter(&text) {
            let affinity = [Affinity::GpuNuma, Affinity::Numa, Affinity::Cpu]
                .into_iter()
                .zip(1..)
                .find(|(_, i)| title.get(*i).is_some());
            if let Some((column, _)) = affinity {
                // Before the devices it may be a prefix, such as the host name cpu01.
                if line.ruled || !header.devices.is_empty() || title[0].len() > 4 {
                    header.affinities.push(column);
                    header.leading += usize::from(header.devices.is_empty());
                }
            } else if title.get(4).is_some() {
                let label = title[0].replace(' ', "").to_ascii_uppercase();
                if label == "GPU0" || !header.devices.is_empty() {
                    header.devices.push(label);
                    header.gpu_count += 1;
                }
            } else if !header.devices.is_empty() && header.affinities.len() == header.leading {
                header.devices.push(title[0].to_owned());
            }
        }
        (header.gpu_count > 0).then_some(header)
    }

    /// Refuses a stray byte among the titles in `line`, which this header was read from.
    pub fn check_bytes(&self, line: &PastedLine) -> Result<(), ParseError> {
        if self.leading > 0 {
            return line.check_bytes();
        }
        let first = line.cells.iter().position(|cell| cell.text.to_uppercase().contains("GPU"));
        line.check_bytes_from(first.unwrap_or(0))
    }

    /// Whether it could not be a sentence that happens to mention GPU0.
    pub fn is_unmistakable(&self) -> bool {
        !self.affinities.is_empty() || (self.gpu_count > 1 && self.gpu_count == self.devices.len())
    }

    pub fn check_order(&self) -> Result<(), ParseError> {
        match self.devices[..self.gpu_count]
            .iter()
            .enumerate()
            .find(|(i, label)| **label != format!("GPU{i}"))
        {
            Some((i, label)) => Err(ParseError::new(
                self.line,
                format!("{label} stands where GPU{i} belongs; paste the whole table"),
            )),
            None => Ok(()),
        }
    }
}
