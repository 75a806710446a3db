//! Carrying arguments through a launcher unharmed.
//!
//! mpirun splits its command line at `:`, picks its own options out of the program's, and sends
//! the rest through a remote shell. So any word that is not plain travels as `%` and percent codes.
//!
//! That can triple its length, and Linux limits one argument to 128 KiB, as it does the variable in
//! which Open MPI repeats them all. So in a long command line only those words are marked that
//! mpirun would take for its own, with `%:` before the unchanged word.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

fn is_plain(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+,-./=@_".contains(byte)
}

const HEX: &[u8; 16] = b"0123456789abcdef";

/// The length in percent codes from which a command line counts as long.
const LONG: usize = 32 << 10;

/// For each component's words, words that reach its ranks unchanged.
pub fn encode_all(components: &[Vec<OsString>]) -> Vec<Vec<OsString>> {
    let with = |code: fn(&OsStr) -> OsString| -> Vec<Vec<OsString>> {
        components.iter().map(|words| words.iter().map(|word| code(word)).collect()).collect()
    };
    let coded = with(encode);
    if coded.iter().flatten().map(|word| word.len() + 1).sum::<usize>() < LONG {
        coded
    } else {
        with(mark)
    }
}

fn mark(word: &OsStr) -> OsString {
    match word.as_bytes() {
        [] | [b':'] | [b'-' | b'%', ..] => OsString::from_vec([b"%:", word.as_bytes()].concat()),
        _ => word.to_owned(),
    }
}

/// A word that no launcher will touch.
fn encode(word: &OsStr) -> OsString {
    let bytes = word.as_bytes();
    if bytes.first().is_some_and(|&first| first != b'-') && bytes.iter().all(is_plain) {
        return word.to_owned();
    }
    let mut coded = vec![b'%'];
    for byte in bytes {
        if is_plain(byte) {
            coded.push(*byte);
        } else {
            coded.extend([b'%', HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]);
        }
    }
    OsString::from_vec(coded)
}

/// The word that [`encode_all`] was given.
pub fn decode(word: OsString) -> OsString {
    if let Some(marked) = word.as_bytes().strip_prefix(b"%:") {
        return OsStr::from_bytes(marked).to_owned();
    }
    let Some(coded) = word.to_str().and_then(|word| word.strip_prefix('%')) else { return word };
    let mut pieces = coded.split('%');
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for (code, rest) in pieces.filter_map(|piece| piece.split_at_checked(2)) {
        bytes.extend(u8::from_str_radix(code, 16));
        bytes.extend(rest.as_bytes());
    }
    OsString::from_vec(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_comes_back() {
        for word in [&b""[..], b":", b"%", b"%41", b"--mca", b"a b\n'c'", b"\xff\x01", b"./solver"]
        {
            let coded = encode(OsStr::from_bytes(word));
            assert!(coded.as_bytes().iter().all(|byte| is_plain(byte) || *byte == b'%'));
            assert_eq!(decode(coded).as_bytes(), word);
            assert_eq!(decode(mark(OsStr::from_bytes(word))).as_bytes(), word);
        }
    }
}
