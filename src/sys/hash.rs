//! A hash for names that other processes must arrive at too.

/// SipHash-1-3 with a key of zeroes. Unlike the standard library's hasher, it is the same whichever
/// compiler built the program.
pub fn stable_hash(bytes: &[u8]) -> u64 {
    siphasher::sip::SipHasher13::new().hash(bytes)
}
