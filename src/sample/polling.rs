//! Telling work from busy-polling. MPI and CUDA wait by spinning, which `/proc` shows as work, so
//! the kernel is asked where a busy thread is 50 times a second. That needs no privilege unless
//! `kernel.perf_event_paranoid` is above 2.

use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::time::{Duration, Instant};

use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, SampleFlag, Sampler};

use super::recording::Whereabouts;
use crate::gpu::monitor;

const PERIOD_NANOSECONDS: u64 = 20_000_000;
const REREAD_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Code {
    Mpi,
    Cuda,
    Libc,
    Own,
}

impl Code {
    fn of(path: &str) -> Code {
        const MPI: [&str; 15] = [
            "libmpi",
            "libopen-pal",
            "libopen-rte",
            "libmca_",
            "mca_",
            "libpmi",
            "libevent",
            "libucp",
            "libuct",
            "libucs",
            "libucc",
            "libfabric",
            "libpsm",
            "libmlx",
            "libibverbs",
        ];
        const LIBC: [&str; 5] = ["libc.", "libc-", "libpthread", "ld-", "[vdso]"];
        let name = path.rsplit('/').next().unwrap_or(path);
        let is = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let kinds =
            [(&MPI[..], Code::Mpi), (&monitor::LIBRARY_PREFIXES, Code::Cuda), (&LIBC, Code::Libc)];
        kinds.into_iter().find(|(prefixes, _)| is(prefixes)).map_or(Code::Own, |(_, code)| code)
    }
}

/// Samples one thread.
pub struct ThreadProbe {
    pub thread: u32,
    pid: u32,
    /// `None` if the kernel refuses.
    sampler: Option<Sampler>,
    /// The process's code by address, and when that was read.
    map: Vec<(Range<u64>, Code)>,
    mapped: Option<Instant>,
}

impl ThreadProbe {
    pub fn attach(pid: u32, thread: u32) -> ThreadProbe {
        let mut builder = Builder::new(Software::CPU_CLOCK);
        builder.observe_pid(thread as i32).sample_period(PERIOD_NANOSECONDS).sample(SampleFlag::IP);
        let sampler = builder.enabled(true).build().and_then(|counter| counter.sampled(4096)).ok();
        ThreadProbe { thread, pid, sampler, map: Vec::new(), mapped: None }
    }

    /// Counts the samples since the last call.
    pub fn count(&mut self, counts: &mut Whereabouts) {
        while let Some(address) = self.next_address() {
            match self.code_at(address) {
                Some(Code::Mpi) => counts.mpi += 1,
                Some(Code::Cuda) => counts.cuda += 1,
                Some(Code::Libc) => counts.libc += 1,
                Some(Code::Own) => counts.own += 1,
                None => {}
            }
        }
    }

    fn next_address(&mut self) -> Option<u64> {
        loop {
            if let Ok(Record::Sample(sample)) = self.sampler.as_mut()?.next_record()?.parse_record()
            {
                return sample.ip();
            }
        }
    }

    fn code_at(&mut self, address: u64) -> Option<Code> {
        let find = |map: &[(Range<u64>, Code)]| {
            map.iter().find(|(range, _)| range.contains(&address)).map(|(_, code)| *code)
        };
        if find(&self.map).is_none()
            && self.mapped.is_none_or(|time| time.elapsed() > REREAD_INTERVAL)
        {
            (self.map, self.mapped) = (read_map(self.pid), Some(Instant::now()));
        }
        find(&self.map)
    }
}

fn read_map(pid: u32) -> Vec<(Range<u64>, Code)> {
    let Ok(file) = std::fs::File::open(format!("/proc/{pid}/maps")) else { return Vec::new() };
    let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
    lines.filter_map(|line| parse_mapping(&String::from_utf8_lossy(&line))).collect()
}

fn parse_mapping(line: &str) -> Option<(Range<u64>, Code)> {
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    fields.next().filter(|rights| rights.contains('x'))?;
    let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    Some((range, Code::of(fields.nth(3).unwrap_or_default().trim())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_known_by_its_files_name_and_not_its_folders() {
        let code =
            |path: &str| parse_mapping(&format!("1000-2000 r-xp 0 08:01 77    {path}")).unwrap().1;
        assert_eq!(code("/opt/my mpi/lib/libmpich.so.12"), Code::Mpi);
        assert_eq!(code("/usr/lib/libcuda.so.570.172.08"), Code::Cuda);
        assert_eq!(code("/opt/libmpi/solver"), Code::Own);
        assert_eq!(code("/usr/lib/libcublas.so.12"), Code::Own);
        assert_eq!(code(""), Code::Own);
        assert_eq!(parse_mapping("1000-2000 rw-p 0 08:01 77    /usr/lib/libmpi.so"), None);
    }
}
