//! How fast `gpurun tune --maximize` finds its figure in a long output.
//!
//! The figure is in the first line, which is the worst case, since the search starts at the end.

#![allow(clippy::print_stdout)]

use std::io::Write;
use std::time::Instant;

use gpurun::internal::tune::FigurePattern;

const MEGABYTES: usize = 200;
const ROUNDS: usize = 3;

const FIRST_LINES: &str = "Performance: 12.5 ns/day\n12.5\n";
const PATTERNS: [&str; 4] = [
    "Performance: +([0-9.]+)",
    r"(?i)(?:rate|performance): (\S+)",
    "([0-9.]+) ns/day",
    r"^(\d+\.\d+)$",
];

/// What follows the figure, over and over.
const FILLERS: [(&str, &[u8]); 4] = [
    ("Lines", b"step 1200 residual 1.25e-07 time 0.0312 s, pressure 101.3 kPa\n"),
    ("A progress bar", " 42%|████▏     | 420/1000 [00:12<00:17, 33.9it/s]\r".as_bytes()),
    ("One line", b"0.25 1.5 "),
    ("Not UTF-8", b"step 1200: 31 \xb5s at 20 \xb0C, residual 1.25e-07\n"),
];

fn main() {
    println!("| Output | Pattern | MB/s |\n|---|---|---|");
    for (name, filler) in FILLERS {
        let mut output = tempfile::tempfile().unwrap();
        output.write_all(FIRST_LINES.as_bytes()).unwrap();
        output.write_all(&filler.repeat(MEGABYTES * 1_000_000 / filler.len())).unwrap();
        for text in PATTERNS {
            let pattern: FigurePattern = text.parse().unwrap();
            let search = |_| {
                let start = Instant::now();
                assert_eq!(pattern.last_in(&output).unwrap().as_deref(), Some("12.5"));
                start.elapsed().as_secs_f64()
            };
            let least = (0..ROUNDS).map(search).fold(f64::MAX, f64::min);
            println!(
                "| {name} | `{}` | {:.0} |",
                text.replace('|', r"\|"),
                MEGABYTES as f64 / least
            );
        }
    }
}
