//! A rank's threads as they are recorded, and packed into a third of the room for its summary.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThreadRecord {
    pub id: u32,
    pub name: String,
    pub cpu_s: f64,
    pub queued_s: f64,
}

/// For each thread its id, its two times, and its name if that differs from the one before.
#[derive(Clone, Debug, Default)]
pub struct PackedThreads(Box<[u8]>);

/// No UTF-8 text has these bytes.
const END_OF_NAME: u8 = 0xff;
const SAME_NAME: u8 = 0xfe;

impl PackedThreads {
    pub fn of(threads: &[ThreadRecord]) -> PackedThreads {
        let (mut bytes, mut name) = (Vec::new(), "");
        for thread in threads {
            bytes.extend(thread.id.to_ne_bytes());
            bytes.extend(thread.cpu_s.to_ne_bytes());
            bytes.extend(thread.queued_s.to_ne_bytes());
            if thread.name == name {
                bytes.push(SAME_NAME);
            } else {
                bytes.extend(thread.name.bytes().chain([END_OF_NAME]));
            }
            name = &thread.name;
        }
        PackedThreads(bytes.into())
    }

    pub fn unpack(&self) -> Vec<ThreadRecord> {
        let (mut rest, mut name) = (&self.0[..], String::new());
        let next = || {
            let (id, after) = rest.split_first_chunk()?;
            let (cpu_s, after) = after.split_first_chunk()?;
            let (queued_s, after) = after.split_first_chunk()?;
            let end = after.iter().position(|&byte| byte >= SAME_NAME)?;
            if after[end] == END_OF_NAME {
                name = String::from_utf8_lossy(&after[..end]).into_owned();
            }
            rest = &after[end + 1..];
            Some(ThreadRecord {
                id: u32::from_ne_bytes(*id),
                name: name.clone(),
                cpu_s: f64::from_ne_bytes(*cpu_s),
                queued_s: f64::from_ne_bytes(*queued_s),
            })
        };
        std::iter::from_fn(next).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_come_back_as_they_were() {
        let thread = |(i, name): (usize, &str)| ThreadRecord {
            id: u32::MAX - i as u32,
            name: name.into(),
            cpu_s: 0.1 * i as f64,
            queued_s: 1e300,
        };
        let names = ["", "solver", "solver", "", "\u{fffd}þÿ"];
        let threads: Vec<ThreadRecord> = names.into_iter().enumerate().map(thread).collect();
        assert_eq!(format!("{:?}", PackedThreads::of(&threads).unpack()), format!("{threads:?}"));
    }
}
