//! The variables with which OpenMP runtimes pin threads, and what they do to a rank's binding.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::sys::{CpuSet, Env, MAX_CPUS};

/// The variable that holds the number of threads.
pub const THREADS: &str = "OMP_NUM_THREADS";

/// Holds the number that gpurun set, so that a nested gpurun can tell it from the user's.
pub const THREADS_SET: &str = "GPURUN_THREADS";

const PROC_BIND: &str = "OMP_PROC_BIND";
const PLACES: &str = "OMP_PLACES";
const GCC_CPUS: &str = "GOMP_CPU_AFFINITY";
const INTEL: &str = "KMP_AFFINITY";

/// Other runtimes' variables, each with the words in its value that make it ignore the CPU mask.
const FOREIGN: [(&str, &[&str]); 5] = [
    (INTEL, &["norespect", "proclist"]),
    ("MP_BIND", &["y"]),
    ("MP_BLIST", &[""]),
    ("XLSMPOPTS", &["procs", "startproc"]),
    ("SUNW_MP_PROCBIND", &["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]),
];

/// Those of the variables that a process has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pinning(BTreeMap<String, String>);

impl Pinning {
    /// Reads the environment.
    pub fn of(env: &Env) -> Pinning {
        let names = [PROC_BIND, PLACES, GCC_CPUS].into_iter().chain(FOREIGN.map(|(name, _)| name));
        Pinning(
            names.filter_map(|name| Some((name.to_owned(), env.text(name)?.to_owned()))).collect(),
        )
    }

    /// Forgets a variable that the program will not get.
    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).map(|value| value.trim().to_ascii_lowercase())
    }

    fn is_off(&self) -> bool {
        self.get(PROC_BIND).is_some_and(|value| value == "false")
    }

    /// A variable that makes the runtime pin each thread.
    pub fn cause(&self) -> Option<&'static str> {
        [GCC_CPUS, PROC_BIND, PLACES]
            .into_iter()
            .find(|name| self.get(name).is_some() && !self.is_off())
    }

    /// The variables, each with its value, that can put threads outside `cpus`.
    pub fn escaping(&self, cpus: &CpuSet) -> Vec<(&str, &str)> {
        let is_outside = |listed: Option<CpuSet>| {
            !self.is_off()
                && listed.is_none_or(|listed| listed.iter().any(|cpu| !cpus.contains(cpu)))
        };
        let escapes = |name: &str| {
            let value = self.get(name).unwrap_or_default();
            match FOREIGN.iter().find(|(own, _)| *own == name) {
                Some((_, words)) => words.iter().any(|word| value.contains(word)),
                None if name == GCC_CPUS => is_outside(parse_cpu_list(&value)),
                None if name == PLACES && !value.starts_with(char::is_alphabetic) => {
                    is_outside(parse_places(&value))
                }
                None => false,
            }
        };
        let all = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        all.filter(|(name, _)| escapes(name)).collect()
    }

    /// Whether a variable has this value.
    pub fn has(&self, name: &str, value: &str) -> bool {
        self.0.get(name).is_some_and(|own| own == value)
    }

    /// Without places, a runtime that pins fills both hardware threads of a core before the next.
    /// Returns the variable that gives each thread a core.
    pub fn missing_places(&self) -> Option<(&'static str, &'static str)> {
        let has_places = [PLACES, GCC_CPUS, INTEL].iter().any(|name| self.get(name).is_some());
        if has_places || self.cause().is_none() { None } else { Some((PLACES, "cores")) }
    }

    /// Whether the user asked for threads on every hardware thread in turn. One thread per core
    /// would then leave cores empty.
    pub fn fills_hardware_threads(&self) -> bool {
        let spreads = self.get(PROC_BIND).is_some_and(|value| value.starts_with("spread"));
        let by_thread = self.get(PLACES).is_some_and(|places| places.starts_with("threads"));
        let is_compact = self
            .get(INTEL)
            .is_some_and(|how| how.contains("compact") && !how.contains("compact,1"));
        is_compact || (by_thread && !spreads && !self.is_off())
    }
}

/// `OMP_NUM_THREADS`, unless an outer gpurun set it.
pub fn users_threads(env: &Env) -> Option<&str> {
    env.text(THREADS).filter(|&threads| env.text(THREADS_SET) != Some(threads))
}

/// The outermost level of that.
pub fn users_thread_count(env: &Env) -> Option<usize> {
    users_threads(env)?.split(',').next()?.trim().parse().ok()
}

/// The value that keeps a variable's threads on `cores`, for the variables that gpurun corrects.
pub fn correction(name: &str, cores: &[CpuSet]) -> Option<String> {
    match name {
        PLACES => Some("cores".into()),
        GCC_CPUS => {
            // Each core's first hardware thread comes before any core's second.
            let mut cpus: Vec<_> = cores.iter().flat_map(|core| core.iter().enumerate()).collect();
            cpus.sort_unstable();
            Some(cpus.iter().map(|(_, cpu)| cpu.to_string()).collect::<Vec<_>>().join(" "))
        }
        _ => None,
    }
}

fn to_cpu(number: i64) -> Option<u32> {
    u32::try_from(number).ok().filter(|&cpu| cpu < MAX_CPUS)
}

/// Reads `0 3 4-15:2`.
fn parse_cpu_list(text: &str) -> Option<CpuSet> {
    let mut cpus = Vec::new();
    for item in text.split([' ', ',']).filter(|item| !item.is_empty()) {
        let (range, stride) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let stride = stride.parse().ok().filter(|&stride| stride > 0)?;
        cpus.extend((to_cpu(first.parse().ok()?)?..=to_cpu(last.parse().ok()?)?).step_by(stride));
    }
    Some(cpus.into_iter().collect())
}

/// Repeats `cpus` as the `:COUNT:STRIDE` after a CPU or a place says.
fn repeat(cpus: &CpuSet, suffix: &str) -> Option<CpuSet> {
    let mut numbers = suffix.split(':').skip(1).map(|number| number.parse::<i16>().ok());
    let (count, stride) = (numbers.next().unwrap_or(Some(1))?, numbers.next().unwrap_or(Some(1))?);
    let shifts = (0..i64::from(count)).map(|turn| turn * i64::from(stride));
    let shifted = shifts.flat_map(|shift| cpus.iter().map(move |cpu| i64::from(cpu) + shift));
    shifted.map(to_cpu).collect()
}

/// Reads the CPUs of `{0,1},{4:2}:3:4`, or of `0:4,8`.
fn parse_places(text: &str) -> Option<CpuSet> {
    let text = text.replace(' ', "");
    let (mut rest, mut places) = (text.as_str(), Vec::new());
    while !rest.is_empty() {
        let (cpus, after) = match rest.strip_prefix('{') {
            Some(inner) => {
                let (place, after) = inner.split_once('}')?;
                (parse_places(place)?, after)
            }
            None => {
                let (cpu, after) = rest.split_at(rest.find([':', ',']).unwrap_or(rest.len()));
                (CpuSet::from_iter([to_cpu(cpu.parse().ok()?)?]), after)
            }
        };
        let (suffix, next) = after.split_once(',').unwrap_or((after, ""));
        places.push(repeat(&cpus, suffix)?);
        rest = next;
    }
    Some(CpuSet::union(&places))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_of_cpus_are_read_as_the_runtimes_do() {
        let read = |parsed: Option<CpuSet>| parsed.map(|cpus| cpus.to_string());
        assert_eq!(read(parse_cpu_list("0 3,4-9:2")).unwrap(), "0,3-4,6,8");
        assert_eq!(read(parse_places("{0,1}, {4:2}:3:4")).unwrap(), "0-1,4-5,8-9,12-13");
        assert_eq!(read(parse_places("7:3:-2,9")).unwrap(), "3,5,7,9");
        for text in ["{0", "0-99999999", "1:0:x", "{0}:4:-1", "!{1}"] {
            assert_eq!((parse_cpu_list(text), parse_places(text)), (None, None), "{text}");
        }
    }
}
