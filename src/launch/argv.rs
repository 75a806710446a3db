//! Carrying arguments through a launcher unharmed.
//!
//! mpirun splits its command line at `:`, picks its own options out of the program's, and sends
//! the rest through a remote shell. So any word that is not plain travels as `%` and percent codes.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

fn is_plain(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+,-./=@_".contains(byte)
}

/// A word that no launcher will touch.
pub fn encode(word: &OsStr) -> OsString {
    let bytes = word.as_bytes();
    if bytes.first().is_some_and(|&first| first != b'-') && bytes.iter().all(is_plain) {
        return word.to_owned();
    }
    let code = |byte: &u8| {
        if is_plain(byte) { char::from(*byte).to_string() } else { format!("%{byte:02x}") }
    };
    format!("%{}", bytes.iter().map(code).collect::<String>()).into()
}

/// The word that [`encode`] was given.
pub fn decode(word: OsString) -> OsString {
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
        }
    }
}
